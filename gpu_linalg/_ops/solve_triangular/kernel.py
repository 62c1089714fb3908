"""A triangular solve, on each route."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray, DType
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.host.small_systems import trtrs
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.checks import Finite, NonzeroDiagonal, check_all, surely_finite
from gpu_linalg._ops.solve_triangular import device, host
from gpu_linalg._ops.spot_checks import is_solution
from gpu_linalg._ops.systems import Systems, as_columns, as_device_columns, dense, scipy_linalg
from gpu_linalg._plan.kernel import Kernel, Random


class TriangularSolve(Kernel):
    def __init__(self, systems: Systems, trans: int, lower: bool, unit_diagonal: bool, check_finite: bool) -> None:
        """`trans` is 2 only for a complex triangle."""
        self._trans, self._lower, self._unit, self._check_finite = trans, lower, unit_diagonal, check_finite
        self._forward = lower != bool(trans)  # whether the triangle is lower once it is transposed
        finite = [Finite(0, "solve_triangular", "a"), Finite(1, "solve_triangular", "b")] if check_finite else []
        divides = systems.operands[1].size and not unit_diagonal
        self.checks = [*finite, *([NonzeroDiagonal(0)] if divides else [])]
        self.scratch, self.replayable = systems.scratch, systems.replayable
        self.plain = None if systems.stacked else functools.partial(self._small, systems.dtype)

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        (a, b), (out,) = operands, results
        a = a.conj().mT if self._trans == 2 else a.mT if self._trans else a
        return host.solve(a, *as_columns(b, out), lower=self._forward, unit_diagonal=self._unit)

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        (a, b), (out,) = operands, results
        a = a.mT if self._trans else a
        return device.solve(blas, a, *as_device_columns(b, out), lower=self._forward, unit_diagonal=self._unit)

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: Random) -> bool:
        a, (b, result) = operands[0].mT if self._trans else operands[0], as_columns(operands[1], results[0])
        triangle = (np.tril(a, -self._unit) if self._forward else np.triu(a, self._unit)).astype(np.float64, copy=False)
        if self._unit:
            np.einsum("...ii->...i", triangle)[...] = 1.0
        return is_solution([(triangle, self._forward)], b, result, a.shape[-1] + b.shape[-1], random)

    def sparse(self, a: Any, b: Any) -> Any:
        return scipy_linalg().solve_triangular(
            dense(a), dense(b), self._trans, self._lower, self._unit, check_finite=self._check_finite
        )

    def _small(self, dtype: DType, a: Array, b: Array) -> Any:
        if self._check_finite and not (surely_finite(a) and surely_finite(b)):
            check_all(self.checks, a, b)
        if self._trans == 2 or a.flags.f_contiguous:
            solution, singular_at = trtrs(dtype, a, b, self._lower, self._trans, self._unit)
        else:
            solution, singular_at = trtrs(dtype, a.T, b, not self._lower, not self._trans, self._unit)
        if singular_at:
            raise np.linalg.LinAlgError(f"singular matrix: diagonal entry {singular_at - 1} is zero")
        return solution
