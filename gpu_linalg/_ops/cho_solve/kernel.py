"""A solve with a Cholesky factor, on each route: one triangular solve forward, and one back."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray, DType
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.host.small_systems import potrs
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.checks import Finite, check_all, surely_finite
from gpu_linalg._ops.solve_triangular import device, host
from gpu_linalg._ops.spot_checks import is_solution
from gpu_linalg._ops.systems import Systems, as_columns, as_device_columns, dense, scipy_linalg
from gpu_linalg._plan.kernel import Kernel, Random


class FactoredSolve(Kernel):
    def __init__(self, systems: Systems, lower: bool, check_finite: bool) -> None:
        self._lower = lower
        self.checks = [Finite(0, "cho_solve", "c"), Finite(1, "cho_solve", "b")] if check_finite else []
        self.scratch, self.replayable = systems.scratch, systems.replayable
        self.plain = None if systems.stacked else functools.partial(self._small, systems.dtype)

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        c, (b, out) = operands[0], as_columns(operands[1], results[0])
        return host.solve_with_factor(c, b, out, lower=self._lower)

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        factor, (b, out) = operands[0] if self._lower else operands[0].mT, as_device_columns(operands[1], results[0])
        device.solve(blas, factor, b, out, lower=True, unit_diagonal=False)
        return device.solve(blas, factor.mT, out, out, lower=False, unit_diagonal=False)

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: Random) -> bool:
        c, (b, result) = operands[0], as_columns(operands[1], results[0])
        factor = np.tril(c if self._lower else c.mT).astype(np.float64, copy=False)
        return is_solution([(factor, True), (factor.mT, False)], b, result, 3 * c.shape[-1] + b.shape[-1], random)

    def sparse(self, c: Any, b: Any) -> Any:
        c, b = dense(c), dense(b)
        check_all(self.checks, c, b)
        return scipy_linalg().cho_solve((c, self._lower), b, check_finite=False)

    def _small(self, dtype: DType, c: Array, b: Array) -> Any:
        if self.checks and not (surely_finite(c) and surely_finite(b)):
            check_all(self.checks, c, b)
        if c.flags.f_contiguous or c.dtype.kind == "c":
            return potrs(dtype, c, b, self._lower)
        return potrs(dtype, c.T, b, not self._lower)
