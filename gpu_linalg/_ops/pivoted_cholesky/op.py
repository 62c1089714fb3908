"""The function `pivoted_cholesky`, and its binding."""

import math
from numbers import Real
from typing import Any

import numpy as np

from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._ops.pivoted_cholesky.kernel import PivotedFactorisation
from gpu_linalg._ops.squares import as_square, for_operands, geometry_with_new_axis
from gpu_linalg._ops.systems import lapack_type
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.op import Op, register
from gpu_linalg._run.entry import dispatch

_POSITION = np.dtype(np.intp)


def pivoted_cholesky(a: Matrixlike, *, tol: float | None = None) -> tuple[Array, Array, int]:
    """Compute the rank and a Cholesky factor of a matrix that may be singular.

    Each step takes the column with the largest *pivot*: its diagonal entry, less what the columns already taken explain
    of it. It runs on the CPU in every mode.

    Parameters
    ----------
    a : array_like or Resident, shape (p, p)
        A positive semidefinite matrix. Only its upper triangle is used.
    tol : float, optional
        The factorisation stops when no pivot is above this, which is in the units of `a`. The default is p times the
        machine precision times the largest diagonal entry.

    Returns
    -------
    r : numpy.ndarray, shape (rank, p)
        Upper triangular, with a positive diagonal that does not rise, and `a[order][:, order] ≈ r.conj().T @ r`.
    order : numpy.ndarray, shape (p,)
        The columns of `a`, counted from 0. The first `rank` are independent, and the others depend on them.
    rank : int
        The number of pivots above `tol`. It is 0 for a matrix of zeros.

    Raises
    ------
    numpy.linalg.LinAlgError
        If `a` is not positive semidefinite: the factor would miss an entry by more than `tol`, plus the square root of
        the machine precision times the largest diagonal entry.
    ValueError
        If `a` is not one square matrix or holds NaN or infinity, or `tol` is negative or not finite.
    TypeError
        If `tol` is not a real number.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> a = np.array([[1.0, 2.0, 0.0], [2.0, 4.0, 0.0], [0.0, 0.0, 9.0]])
    >>> r, order, rank = gl.pivoted_cholesky(a)
    >>> rank, order
    (2, array([2, 1, 0]))
    >>> r
    array([[3., 0., 0.],
           [0., 2., 1.]])
    """
    padded, order, count = dispatch(_POSITIONAL, (a,), (tol,), None)
    rank = int(count)
    return padded if rank == len(padded) else padded[:rank].copy(), order, rank


def _bind(a: Any, *, tol: Any = None) -> Call:
    return _bind_positional(a, tol)


def _bind_positional(a: Any, tol: Any) -> Call:
    """The factor has a row for every column until its rank is known."""
    matrix = as_square(a, "pivoted_cholesky", "a")
    shape, dtype = matrix.shape, lapack_type(matrix)
    if len(shape) > 2:
        raise ValueError(
            f"pivoted_cholesky: a must be one matrix, since ranks differ in a stack, but has shape {shape}"
        )
    return Call(
        op="pstrf",
        operands=(matrix,),
        shapes=(shape,),
        geometry=geometry_with_new_axis("kn,k,", shape),
        results=(Result(dtype), Result(_POSITION), Result(_POSITION)),
        flops=max(shape[0] ** 3 // 3, min(matrix.size, 1)),
        kernel=for_operands(PivotedFactorisation(shape[0], dtype, _as_tolerance(tol)), [matrix]),
    )


def _as_tolerance(tol: Any) -> float | None:
    if tol is None:
        return None
    number = tol[()] if isinstance(tol, np.ndarray) else tol
    if not isinstance(number, Real):
        raise TypeError(f"pivoted_cholesky: tol must be a real number or None, not {type(tol).__name__}")
    if not 0 <= float(number) < math.inf:
        raise ValueError("pivoted_cholesky: tol must be finite and not negative; leave it out for the default")
    return float(number)


register(pivoted_cholesky, Op("pstrf", _bind, 1))
_POSITIONAL = Op("pstrf", _bind_positional, 1)
