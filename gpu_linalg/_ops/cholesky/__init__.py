"""Cholesky factors, as `scipy.linalg.cholesky` and `cho_factor`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from gpu_linalg._backends.blas import Blas
from gpu_linalg._backends.device.cholesky import scratch_bytes
from gpu_linalg._backends.device.protocol import SOLVER
from gpu_linalg._backends.host.cholesky import small_factor, wrapped_potrf
from gpu_linalg._operands.reading import Matrixlike, as_operand
from gpu_linalg._ops.spot_checks import factor_agrees
from gpu_linalg._ops.systems import dense, lapack_routine, require_finite, surely_finite
from gpu_linalg._plan.call import Array, Call
from gpu_linalg._plan.geometry import geometry_of
from gpu_linalg._run.entry import dispatch
from gpu_linalg._run.path import Operation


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


def as_pair(factor: Array, /, a: object, lower: object = False, *rest: object, **named: object) -> tuple[Array, bool]:
    """What `cho_factor` returns, given the factor and its own arguments."""
    return factor, bool(lower)


class _Factorisation(NamedTuple):
    """An upper factor is the transpose of the transpose's lower one, for complex matrices too."""

    lower: bool
    check_finite: bool

    def validate(self, a: Array) -> None:
        if self.check_finite:
            require_finite("cholesky", a=a)

    def kernel(self, blas: Blas[Any], operands: Sequence[Any], out: Any) -> str:
        return blas.cholesky(operands[0], out) if self.lower else blas.cholesky(operands[0].mT, out.mT)

    def agrees(self, operands: Sequence[Array], result: Array, random: np.random.Generator) -> bool:
        a, factor = (operands[0], result) if self.lower else (operands[0].mT, result.mT)
        return factor_agrees(a, factor, random)

    def plain(self, potrf: Any, a: Array) -> Array:
        if self.check_finite and not surely_finite(a):
            self.validate(a)
        return small_factor(potrf, a) if self.lower else small_factor(potrf, a.T).T

    def sparse(self, potrf: Any, a: Any) -> Array:
        return self.plain(potrf, dense(a))


def _bind(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Call:
    matrix = as_operand(a, "a")
    # SciPy takes a lone number for a matrix.
    if matrix.array.shape in ((), (1,)) and matrix.store is None and matrix.sparse is None:
        matrix = matrix._replace(array=matrix.array.reshape(1, 1))
    shape = matrix.array.shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(f"cholesky: a must be square, but has shape {shape}")
    n, geometry = shape[-1], geometry_of("nn->nn", "", (shape,))
    factorisation = _Factorisation(bool(lower), bool(check_finite))
    dtype = lapack_routine("potrf", matrix).dtype
    plain: Callable[..., Any] | None = None
    if matrix.sparse is not None:
        plain = functools.partial(factorisation.sparse, wrapped_potrf(dtype))
    elif len(shape) == 2:
        plain = functools.partial(factorisation.plain, wrapped_potrf(dtype))
    return Call(
        op="potrf",
        operands=(matrix,),
        shapes=(shape,),
        geometry=geometry,
        dtype=dtype,
        flops=max(geometry.batch * n**3 // 3, min(matrix.array.size, 1)),
        kernel=factorisation.kernel,
        agrees=factorisation.agrees,
        plain=plain,
        validate=factorisation.validate,
        # The lower factor then runs down its columns, which is cuSOLVER's fast case.
        order="F" if factorisation.lower else "C",
        scratch=scratch_bytes(n, geometry.batch),
        library=SOLVER,
    )


CHOLESKY = Operation("potrf", _bind, 1)
