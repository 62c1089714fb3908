"""The spectrum of one symmetric matrix, or of each in a stack."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from gpu_linalg._backends.device.array import FLOAT64, DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.drivers import Lapack
from gpu_linalg._backends.host.layout import DType, Index
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._ops import stacks
from gpu_linalg._ops.checks import Finite, FiniteTriangle, check_all, surely_finite
from gpu_linalg._ops.eigh import device, host, small
from gpu_linalg._ops.eigh.spot_check import is_spectrum
from gpu_linalg._plan.kernel import Kernel, Random

# The time that LAPACK's iterations take for each entry of a small matrix, in flops.
_ITERATION_COST = 4000
# From this order on, NumPy's copies cost more than setting up a call to LAPACK.
_LEAST_LARGE_ORDER = 512
# From this order on, eigenvectors make NumPy's OpenBLAS start threads of its own, which would fight with the team.
_LEAST_THREADED_ORDER = 26
# Up to this order, LAPACK's many short calls to BLAS are bound by OpenBLAS's lock.
_LARGEST_LOCKED = 40


def flops_of(n: int, with_vectors: bool) -> int:
    """Reducing to a tridiagonal matrix takes 4n³/3, its eigenvectors at most as many, and taking those back 2n³."""
    return (14 if with_vectors else 4) * n**3 // 3


class Spectrum(Kernel):
    plain_flops = math.inf

    def __init__(self, shape: Shape, dtype: DType, lower: bool, with_vectors: bool, check_finite: bool) -> None:
        self._dtype, self._with_vectors = dtype, with_vectors
        self._triangle: Literal["L", "U"] = "L" if lower else "U"
        self._batch, self._order = shape[:-2], shape[-1]
        self._cost = flops_of(self._order, with_vectors) + _ITERATION_COST * self._order**2
        self._in_numpys_loop = self._order < (_LEAST_THREADED_ORDER if with_vectors else stacks.LOOPED_ORDER)
        self.checks = [Finite(0, "eigh", "a") if check_finite else FiniteTriangle(0, lower, host.not_converged)]
        count, n = math.prod(self._batch), self._order
        self.device_types = () if dtype.kind == "c" else (FLOAT64,)  # the eigenvalues are real either way
        self.libraries, self.scratch = device.libraries_for(n), device.scratch_bytes(n, count, with_vectors)
        self.replayable = n <= small.LARGEST_ORDER
        is_short = n < stacks.LOOPED_ORDER and count * self._cost < 4 * team.THREAD_COST
        # NumPy works in double precision, which is the slower for a single-precision matrix of some size.
        is_middling = count == 1 and n < _LEAST_LARGE_ORDER and dtype.char in "dD"
        self.plain = self._small if count * n and (is_short or is_middling) else None

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        a, batch = operands[0], operands[0].shape[:-2]

        def run_of_small(part: Index) -> None:
            found = self._by_numpy(a[part])
            for result, values in zip(results, found if self._with_vectors else [found], strict=True):
                result[part] = values

        def one(lapack: Lapack, index: Index) -> None:
            host.decompose(lapack, a[index], self._triangle == "L", *[result[index] for result in results])

        if self._in_numpys_loop:
            threads = stacks.looping_threads(team.threads_for(math.prod(batch) * self._cost), self._order)
            stacks.in_pieces(run_of_small, batch, stacks.PIECE_ENTRIES // self._order**2, threads)
        else:
            stacks.one_by_one(one, batch, self._dtype, self._cost, locked=self._order <= _LARGEST_LOCKED)
        return self.foreseen_on_host()

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        return device.decompose(blas, operands[0] if self._triangle == "L" else operands[0].mT, *results)

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: Random) -> bool:
        return is_spectrum(operands[0] if self._triangle == "L" else operands[0].mT, random, *results)

    def foreseen_on_host(self) -> str:
        routine = "numpy.linalg.eigh" if self._in_numpys_loop else "syevd"
        return f"{routine} over the stack" if self._batch else routine

    def _small(self, a: Array) -> Any:
        if not surely_finite(a):
            check_all(self.checks, a)
        return self._by_numpy(a)

    def _by_numpy(self, a: Array) -> Any:
        a = np.asarray(a, self._dtype)
        return np.linalg.eigh(a, self._triangle)[:] if self._with_vectors else np.linalg.eigvalsh(a, self._triangle)
