"""A Cholesky factorisation, on each route."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray, DType
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.device.protocol import SOLVER
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._ops.checks import Finite, check_all, surely_finite
from gpu_linalg._ops.cholesky import device, host
from gpu_linalg._ops.cholesky.pivots import failed_in_stack
from gpu_linalg._ops.spot_checks import TINY, largest, random_vector, times, within_rounding
from gpu_linalg._ops.squares import from_lower
from gpu_linalg._ops.systems import dense
from gpu_linalg._plan.kernel import Kernel, Random

Matrices = TypeVar("Matrices", Array, DeviceArray)


class Factorisation(Kernel):
    """An upper factor is the transpose of the transpose's lower one, for complex matrices too."""

    libraries = (SOLVER,)

    def __init__(self, shape: Shape, dtype: DType, lower: bool, check_finite: bool, is_direct: bool) -> None:
        """`is_direct` says that A is in C order and of the factors' type, and that there is no `out`."""
        self._dtype, self._lower = dtype, lower
        self.checks = [Finite(0, "cholesky", "a")] if check_finite else []
        count, n = math.prod(shape[:-2]), shape[-1]
        self.scratch = device.scratch_bytes(n, count)
        if len(shape) == 2:
            self.plain = self._small
        elif host.suits_one_call(count, n, dtype, copies=not is_direct):
            self.plain, self.plain_flops, self.plain_name = self._small, math.inf, host.BY_NUMPY

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        return host.factorise(self._as_lower(operands[0]), self._as_lower(results[0]))

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        return device.factorise(blas, self._as_lower(operands[0]), self._as_lower(results[0]))

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: Random) -> bool:
        """Whether LLᵀ is the symmetric matrix whose lower triangle is A's. A factor that was accepted is finite."""
        a, factor = self._as_lower(operands[0]), self._as_lower(results[0])
        n = a.shape[-1]
        probe = random_vector(n, random)
        expected = times(from_lower(a), probe, probe)[0]
        inner, inner_size = times(factor.mT, probe, np.abs(probe))
        actual, size = times(factor, inner, inner_size + n * TINY)
        return math.isfinite(largest(factor)) and within_rounding(actual, expected, size + n * n * TINY, 3 * n)

    def locate_failure(self, operands: Sequence[Any]) -> None:
        """A box knows neither where it lies in a stack, nor whether an earlier one fails too."""
        (a,) = operands
        if a.ndim > 2 and (index := host.first_failure(self._as_lower(a), self._dtype)):
            raise failed_in_stack(index) from None

    def sparse(self, a: Any) -> Array:
        return self._small(dense(a))

    def _small(self, a: Array) -> Array:
        if self.checks and not surely_finite(a):
            check_all(self.checks, a)
        factorise = host.small_factor if a.ndim == 2 else host.stack_of_factors
        return self._as_lower(factorise(self._dtype, self._as_lower(a)))

    def _as_lower(self, matrices: Matrices) -> Matrices:
        return matrices if self._lower else matrices.mT
