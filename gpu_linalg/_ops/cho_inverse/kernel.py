"""The inverse from one Cholesky factor, or from each of a stack."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.host import all_finite, team
from gpu_linalg._backends.host.drivers import Lapack
from gpu_linalg._backends.host.layout import DType, Index
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._ops import stacks
from gpu_linalg._ops.checks import Finite, NonzeroDiagonal
from gpu_linalg._ops.cho_inverse import host
from gpu_linalg._plan.kernel import HostKernel

_FINITE = Finite(0, "cho_inverse", "c")


def flops_of(n: int) -> int:
    return max(2 * n**3 // 3, n)


class _FiniteTriangle(NamedTuple):
    lower: bool
    position: int = 0

    def on_host(self, values: Array) -> None:
        if not all_finite(values):
            _FINITE.on_host(np.tril(values) if self.lower else np.triu(values))

    def passes_on_device(self, blas: DeviceBlas, rows: DeviceArray, start: int) -> bool:
        return _FINITE.passes_on_device(blas, rows, start)


class Inversion(HostKernel):
    """The transpose of an upper factor is the lower factor of the transpose, for complex matrices too."""

    def __init__(self, shape: Shape, dtype: DType, lower: bool, check_finite: bool) -> None:
        self._batch, self._order, self._dtype, self._lower = shape[:-2], shape[-1], dtype, lower
        self._cost = flops_of(self._order) + 2 * team.ENTRY_COST * self._order**2
        self.checks = [_FiniteTriangle(lower), NonzeroDiagonal(0)] if check_finite else [NonzeroDiagonal(0)]

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        c, out = (operands[0], results[0]) if self._lower else (operands[0].mT, results[0].mT)

        def one(lapack: Lapack, index: Index) -> None:
            host.invert(lapack, c[index], out[index])

        stacks.one_by_one(one, self._batch, self._dtype, self._cost)
        return self.foreseen_on_host()

    def foreseen_on_host(self) -> str:
        return "potri over the stack" if self._batch else "potri"
