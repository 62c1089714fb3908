"""The functions `cholesky` and `cho_factor`, their binding and their probes."""

from typing import Any, overload

from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.handle import Out
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike, as_operand, as_out
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._ops.cholesky.kernel import Factorisation
from gpu_linalg._ops.systems import lapack_type
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import geometry_of
from gpu_linalg._plan.kernel import HostOnly
from gpu_linalg._plan.op import Op, Probe, register, rows, side
from gpu_linalg._run.entry import dispatch
from gpu_linalg._run.path import run


@overload
def cholesky(
    a: Matrixlike,
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out: Array | None = None,
) -> Array: ...
@overload
def cholesky(
    a: Matrixlike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True, *, out: Out
) -> Out: ...
def cholesky(
    a: Matrixlike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True, *, out: Any = None
) -> Any:
    """Compute a Cholesky factor, with the arguments, stacks and types of SciPy's function.

    Parameters
    ----------
    a : array_like or Resident, shape (..., n, n)
        A positive definite matrix, or a stack of them. Only the triangle that `lower` names is used.
    lower : bool, default False
        Whether the factor is L with A = LLᴴ, rather than U with A = UᴴU.
    overwrite_a : bool, default False
        Accepted for SciPy's sake. `a` is never changed, unless it is `out`.
    check_finite : bool, default True
        Whether to refuse NaN and infinity. A resident operand is checked where it lies.
    out : numpy.ndarray or Resident, optional
        Where to put the factor. It may have any strides, and may overlap an input.
        A resident one keeps the factor on its device, for `cho_solve`.

    Returns
    -------
    numpy.ndarray or Resident, shape (..., n, n)
        The factor, with zeros in its other triangle. It is `out` if that is given.

    Raises
    ------
    numpy.linalg.LinAlgError
        If a matrix is not positive definite. For a stack, the message has the index of the first such matrix. An `out`
        that overlaps no input may have been written to.
    ValueError
        If `a` is not square, `out` has another shape, or `check_finite` finds NaN or infinity.
    TypeError
        If `out` cannot hold the result's type.
    DeviceError
        If the policy's mode is "gpu" and no device can do the work.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> a = np.array([[4.0, 2.0], [2.0, 5.0]])
    >>> gl.cholesky(a, lower=True)
    array([[2., 0.],
           [1., 2.]])
    """
    return dispatch(CHOLESKY, (a,), (lower, overwrite_a, check_finite), out)


@overload
def cho_factor(
    a: Matrixlike,
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    out: Array | None = None,
) -> tuple[Array, bool]: ...
@overload
def cho_factor(
    a: Matrixlike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True, *, out: Out
) -> tuple[Out, bool]: ...
def cho_factor(
    a: Matrixlike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True, *, out: Any = None
) -> tuple[Any, bool]:
    """Compute a Cholesky factor, as the pair that `cho_solve` takes.

    Parameters
    ----------
    a : array_like or Resident, shape (..., n, n)
        A positive definite matrix, or a stack of them. Only the triangle that `lower` names is used.
    lower : bool, default False
        Whether the factor is L with A = LLᴴ, rather than U with A = UᴴU.
    overwrite_a : bool, default False
        Accepted for SciPy's sake. `a` is never changed, unless it is `out`.
    check_finite : bool, default True
        Whether to refuse NaN and infinity. A resident operand is checked where it lies.
    out : numpy.ndarray or Resident, optional
        Where to put the factor. It may have any strides, and may overlap an input.
        A resident one keeps the factor on its device, for `cho_solve`.

    Returns
    -------
    c : numpy.ndarray or Resident, shape (..., n, n)
        The factor that `cholesky` gives. It is `out` if that is given.
    lower : bool
        Whether it is a lower one.

    Raises
    ------
    numpy.linalg.LinAlgError
        If a matrix is not positive definite. For a stack, the message has the index of the first such matrix. An `out`
        that overlaps no input may have been written to.
    ValueError
        If `a` is not square, `out` has another shape, or `check_finite` finds NaN or infinity.
    TypeError
        If `out` cannot hold the result's type.
    DeviceError
        If the policy's mode is "gpu" and no device can do the work.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> a = np.array([[4.0, 2.0], [2.0, 5.0]])
    >>> gl.cho_solve(gl.cho_factor(a), [8.0, 12.0])
    array([1., 2.])
    """
    return dispatch(CHOLESKY, (a,), (lower, overwrite_a, check_finite), out), bool(lower)


def _pair_if_gpu(a: Any, lower: Any = False, *rest: Any, **named: Any) -> tuple[Array, bool] | None:
    factor = run(CHOLESKY, (a, lower, *rest), named, only_gpu=True)
    return None if factor is None else (factor, bool(lower))


def _bind(a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True, *, out: Any = None) -> Call:
    matrix = as_operand(a, "a")
    # SciPy takes a lone number for a matrix.
    if matrix.shape in ((), (1,)) and isinstance(matrix, Dense) and matrix.store is None:
        matrix = matrix._replace(array=matrix.array.reshape(1, 1))
    shape = matrix.shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(f"cholesky: a must be square, but has shape {shape}")
    n, geometry = shape[-1], geometry_of("nn->nn", "", (shape,))
    dtype = lapack_type(matrix)
    is_direct = out is None and (matrix.dtype, matrix.form) == (dtype, "C")
    factorisation = Factorisation(shape, dtype, bool(lower), bool(check_finite), is_direct)
    return Call(
        op="potrf",
        operands=(matrix,),
        shapes=(shape,),
        geometry=geometry,
        # The lower factor then runs down its columns, which is the fast case of LAPACK and cuSOLVER.
        results=(Result(dtype, "F" if lower else "C"),),
        flops=max(geometry.batch * n**3 // 3, min(matrix.size, 1)),
        kernel=HostOnly(factorisation.sparse) if isinstance(matrix, Sparse) else factorisation,
        out=as_out(out, shape, dtype),
    )


_PROBES = (
    Probe("square", cholesky, lambda e: ((side(e / 3),) * 2,), dominant_diagonal=True),
    Probe("stack of 12 x 12", cholesky, lambda e: ((rows(e, 576), 12, 12),), dominant_diagonal=True),
    Probe("stack of 96 x 96", cholesky, lambda e: ((rows(e, 4 * 96**2), 96, 96),), dominant_diagonal=True),
)
CHOLESKY = register(cholesky, Op("potrf", _bind, 1, probes=_PROBES))
register(cho_factor, Op("potrf", _bind, 1, if_gpu=_pair_if_gpu))
