"""Gaussian elimination with row pivoting, for one system or a stack. As in NumPy, it is always in double precision."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.drivers import Lapack
from gpu_linalg._backends.host.layout import DType, Index
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._ops import stacks
from gpu_linalg._ops.solve import host
from gpu_linalg._ops.systems import as_columns
from gpu_linalg._plan.kernel import HostKernel


def flops_of(n: int, m: int) -> int:
    return 2 * n**3 // 3 + 2 * n * n * m


class Elimination(HostKernel):
    plain_flops = math.inf

    def __init__(self, batch: Shape, n: int, m: int, dtype: DType) -> None:
        self._batch, self._order, self._entries = batch, n, n * (n + m)
        self._working_type = np.promote_types(dtype, np.float64)
        self._cost = flops_of(n, m) + 10 * team.ENTRY_COST * self._entries
        is_small = m > 0 and 0 < math.prod(batch) * self._cost < 4 * team.THREAD_COST
        self.plain = np.linalg.solve if is_small else None
        self._is_looped = bool(batch) and max(n, m) < stacks.LOOPED_ORDER

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        b, out = as_columns(operands[1], results[0])
        a, b = np.broadcast_to(operands[0], (*out.shape[:-1], self._order)), np.broadcast_to(b, out.shape)

        def run_of_small(part: Index) -> None:
            out[part] = np.linalg.solve(a[part], b[part])

        def one(lapack: Lapack, index: Index) -> None:
            host.solve(lapack, a[index], b[index], out[index])

        if self._is_looped:
            stacks.in_pieces(run_of_small, self._batch, self._entries, self._cost)
        else:
            stacks.one_by_one(one, self._batch, self._working_type, self._cost)
        return self.foreseen_on_host()

    def foreseen_on_host(self) -> str:
        routine = "numpy.linalg.solve" if self._is_looped else "gesv"
        return f"{routine} over the stack" if self._batch else routine

    def locate_failure(self, operands: Sequence[Any]) -> None:
        a, side = operands[0], np.zeros(self._order, self._working_type)

        def fails(part: Index) -> bool:
            try:
                np.linalg.solve(a[part], side)
            except np.linalg.LinAlgError:
                return True
            return False

        if a.ndim > 2 and (index := stacks.first_failure(fails, a.shape[:-2], self._order**2)):
            where = index[0] if len(index) == 1 else index
            raise np.linalg.LinAlgError(f"Singular matrix: the first of the stack is at index {where}") from None
