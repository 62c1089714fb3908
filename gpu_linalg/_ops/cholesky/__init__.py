"""Cholesky factors, as `scipy.linalg.cholesky` and `cho_factor`."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.device.protocol import SOLVER
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike, as_operand
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._ops.cholesky import device, host
from gpu_linalg._ops.cholesky.device import scratch_bytes
from gpu_linalg._ops.cholesky.host import small_factor
from gpu_linalg._ops.spot_checks import factor_agrees
from gpu_linalg._ops.systems import Finite, check_all, dense, lapack_routine, surely_finite
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import geometry_of
from gpu_linalg._plan.kernel import HostOnly, Kernel
from gpu_linalg._plan.op import Op, register
from gpu_linalg._run.entry import dispatch
from gpu_linalg._run.path import run


def cholesky(a: Matrixlike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """U with A = UᴴU or, if `lower`, L with A = LLᴴ, with the arguments, stacks and types of SciPy's function.

    Only that triangle of A is used. Raises `numpy.linalg.LinAlgError` if A is not positive definite.
    """
    return cast(Array, dispatch(CHOLESKY, (a,), (lower, overwrite_a, check_finite), None))


def cho_factor(
    a: Matrixlike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """The factor of `cholesky` and `lower`, as the pair that `cho_solve` takes."""
    return dispatch(CHOLESKY, (a,), (lower, overwrite_a, check_finite), None), bool(lower)


def _pair_if_gpu(a: Any, lower: Any = False, *rest: Any, **named: Any) -> tuple[Array, bool] | None:
    factor = run(CHOLESKY, (a, lower, *rest), named, only_gpu=True).result
    return None if factor is None else (factor, bool(lower))


class _Factorisation(Kernel):
    """An upper factor is the transpose of the transpose's lower one, for complex matrices too."""

    library = SOLVER

    def __init__(self, lower: bool, check_finite: bool) -> None:
        self.lower, self.checks = lower, [Finite(0, "cholesky", "a")] if check_finite else []

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        a, out = operands[0], results[0]
        return host.factorise(a, out) if self.lower else host.factorise(a.mT, out.mT)

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        a, out = operands[0], results[0]
        return device.factorise(blas, a, out) if self.lower else device.factorise(blas, a.mT, out.mT)

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: np.random.Generator) -> bool:
        (result,) = results
        a, factor = (operands[0], result) if self.lower else (operands[0].mT, result.mT)
        return factor_agrees(a, factor, random)

    def small(self, dtype: np.dtype[Any], a: Array) -> Array:
        if self.checks and not surely_finite(a):
            check_all(self.checks, a)
        return small_factor(dtype, a) if self.lower else small_factor(dtype, a.T).T

    def sparse(self, dtype: np.dtype[Any], a: Any) -> Array:
        return self.small(dtype, dense(a))


def _bind(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Call:
    matrix = as_operand(a, "a")
    # SciPy takes a lone number for a matrix.
    if matrix.shape in ((), (1,)) and isinstance(matrix, Dense) and matrix.store is None:
        matrix = matrix._replace(array=matrix.array.reshape(1, 1))
    shape = matrix.shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(f"cholesky: a must be square, but has shape {shape}")
    n, geometry = shape[-1], geometry_of("nn->nn", "", (shape,))
    factorisation = _Factorisation(bool(lower), bool(check_finite))
    dtype = lapack_routine("potrf", matrix).dtype
    factorisation.scratch = scratch_bytes(n, geometry.batch)
    kernel: Kernel = factorisation
    if isinstance(matrix, Sparse):
        kernel = HostOnly(functools.partial(factorisation.sparse, dtype))
    elif len(shape) == 2:
        kernel.plain = functools.partial(factorisation.small, dtype)
    return Call(
        op="potrf",
        operands=(matrix,),
        shapes=(shape,),
        geometry=geometry,
        # The lower factor then runs down its columns, which is cuSOLVER's fast case.
        results=(Result(dtype, "F" if factorisation.lower else "C"),),
        flops=max(geometry.batch * n**3 // 3, min(matrix.size, 1)),
        kernel=kernel,
    )


CHOLESKY = register(cholesky, Op("potrf", _bind, 1))
register(cho_factor, Op("potrf", _bind, 1, if_gpu=_pair_if_gpu))
