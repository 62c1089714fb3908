"""The inverse from one Cholesky factor, or from each of a stack."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.device.protocol import COMPILER
from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.drivers import Lapack
from gpu_linalg._backends.host.layout import DType, Index, ceil_div
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._ops import side_by_side, stacks
from gpu_linalg._ops.checks import Finite, FiniteTriangle, NonzeroDiagonal, check_all, surely_finite
from gpu_linalg._ops.cho_inverse import device, host, small
from gpu_linalg._ops.cho_inverse.spot_check import inverts
from gpu_linalg._plan.kernel import Kernel, Random

_FINITE = Finite(0, "cho_inverse", "c")
# The time that a small matrix takes for each entry, in flops.
_ENTRY_COST = 400
# For each row, or NumPy's steps cost more than LAPACK's calls.
_LEAST_SIDE_BY_SIDE = 8
# From this order on, LAPACK's own threads gain something.
_LEAST_LARGE_ORDER = 256
# More threads would queue for the GIL between LAPACK's calls for one matrix each.
_COST_FOR_EACH_THREAD = 250_000


def flops_of(n: int) -> int:
    return max(2 * n**3 // 3, n)


class Inversion(Kernel):
    """The transpose of an upper factor is the lower factor of the transpose, for complex matrices too."""

    plain_flops, plain_name = math.inf, "potri"
    libraries = (COMPILER,)

    def __init__(self, shape: Shape, dtype: DType, lower: bool, check_finite: bool) -> None:
        self._batch, self._order, self._dtype, self._lower = shape[:-2], shape[-1], dtype, lower
        self._check_finite, count, n = check_finite, math.prod(self._batch), self._order
        self._cost = flops_of(n) + _ENTRY_COST * n * n
        self._is_side_by_side = n <= small.LARGEST_SIDE_BY_SIDE and count >= _LEAST_SIDE_BY_SIDE * n
        finite = [FiniteTriangle(0, lower, _FINITE.error)] if check_finite else []
        self.checks = [*finite, NonzeroDiagonal(0)]
        self.scratch = device.scratch_bytes(count)
        self.replayable = count == 1 or n <= device.LARGEST_SMALL_ORDER  # a batched solve waits for its addresses
        is_short = count == 1 or count * self._cost < 4 * team.THREAD_COST
        if is_short and count and 0 < n < _LEAST_LARGE_ORDER and not self._is_side_by_side:
            self.plain = self._few_small

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        c, out = (operands[0], results[0]) if self._lower else (operands[0].mT, results[0].mT)
        batch = out.shape[:-2]
        threads = team.threads_for(math.prod(batch) * self._cost)

        def many_tiny(part: Index) -> None:
            small.invert_side_by_side(c[part], out[part])

        def each_small(part: Index) -> None:
            out[part] = small.invert_each(c[part], self._dtype)

        def one(lapack: Lapack, index: Index) -> None:
            host.invert(lapack, c[index], out[index])

        if self._is_side_by_side:
            side_by_side.in_pieces(many_tiny, batch, self._order**2, threads)
        elif self._order < _LEAST_LARGE_ORDER:
            threads = min(threads, ceil_div(self._cost, _COST_FOR_EACH_THREAD))
            stacks.in_pieces(each_small, batch, stacks.PIECE_ENTRIES // self._order**2, threads, uses_blas=True)
        else:
            stacks.one_by_one(one, batch, self._dtype, self._cost)
        return self.foreseen_on_host()

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        return device.invert(blas, operands[0] if self._lower else operands[0].mT, results[0])

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: Random) -> bool:
        return inverts(operands[0] if self._lower else operands[0].mT, results[0], random)

    def foreseen_on_host(self) -> str:
        if self._is_side_by_side:
            return "substitution over the stack"
        return "potri over the stack" if self._batch else "potri"

    def _few_small(self, c: Array) -> Array:
        diagonal = c.diagonal(0, -2, -1)
        if (self._check_finite and not surely_finite(c)) or np.count_nonzero(diagonal) < diagonal.size:
            check_all(self.checks, c)
        inverse = small.invert_each(c if self._lower else c.mT, self._dtype)
        return inverse if self._lower or self._dtype.kind == "f" else inverse.conj()
