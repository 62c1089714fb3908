"""The function `cho_solve`, its binding and its probes."""

from typing import Any, overload

from gpu_linalg._operands.handle import Out
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._operands.sparse import any_sparse
from gpu_linalg._ops.cho_solve.kernel import FactoredSolve
from gpu_linalg._ops.systems import as_pair, as_systems, one_flag
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.kernel import HostOnly
from gpu_linalg._plan.op import Op, Probe, register, rows, side
from gpu_linalg._run.entry import dispatch
from gpu_linalg._run.path import run

Factor = tuple[Matrixlike, bool | Array]


@overload
def cho_solve(
    c_and_lower: Factor,
    b: Matrixlike,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    out: Array | None = None,
) -> Array: ...
@overload
def cho_solve(
    c_and_lower: Factor, b: Matrixlike, overwrite_b: bool = False, check_finite: bool = True, *, out: Out
) -> Out: ...
def cho_solve(
    c_and_lower: Factor, b: Matrixlike, overwrite_b: bool = False, check_finite: bool = True, *, out: Any = None
) -> Any:
    """Solve AX = B from A's Cholesky factor, with the arguments, stacks and types of SciPy's function.

    Parameters
    ----------
    c_and_lower : tuple
        The factor, of shape (..., n, n), and whether it is a lower one: what `cho_factor` or SciPy's function of that
        name returned. The factor may be a `Resident`. As in SciPy, a zero on its diagonal gives infinity or NaN.
    b : array_like or Resident, shape (n,) or (..., n, m)
        A right-hand side, or one in each column. Stacks broadcast.
    overwrite_b : bool, default False
        Accepted for SciPy's sake. `b` is never changed, unless it is `out`.
    check_finite : bool, default True
        Whether to refuse NaN and infinity. A resident operand is checked where it lies.
    out : numpy.ndarray or Resident, optional
        Where to put the result. It may have any strides, and may overlap an input.

    Returns
    -------
    numpy.ndarray or Resident, shape (..., n) or (..., n, m)
        X, which is `out` if that is given.

    Raises
    ------
    ValueError
        If `c_and_lower` is no pair, the shapes do not fit, or `check_finite` finds NaN or infinity.
    TypeError
        If `out` cannot hold the result's type.
    DeviceError
        If the policy's mode is "gpu" and no device can do the work.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> x, y = np.array([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]]), np.array([1.0, 3.0, 5.0])
    >>> gl.cho_solve(gl.cho_factor(gl.gram(x)), gl.crossprod(x, y)).round(6)
    array([1., 2.])
    """
    if type(c_and_lower) is tuple and len(c_and_lower) == 2:
        c, lower = c_and_lower
        if c is not None and b is not None:
            return dispatch(_UNPACKED, (c, b), (lower, overwrite_b, check_finite), out)
    return run(CHO_SOLVE, (c_and_lower, b, overwrite_b, check_finite), {"out": out})


def _bind(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True, *, out: Any = None) -> Call:
    c, lower = as_pair(c_and_lower, "cho_solve")
    return _bind_unpacked(c, b, lower, overwrite_b, check_finite, out=out)


def _bind_unpacked(c: Any, b: Any, lower: Any, overwrite_b: Any, check_finite: Any, *, out: Any = None) -> Call:
    systems = as_systems(c, b, "cho_solve", "c")
    solve = FactoredSolve(systems, one_flag(lower, "cho_solve"), bool(check_finite))
    kernel = HostOnly(solve.sparse) if any_sparse(systems.operands) else solve
    return systems.call("potrs", kernel, 2 * systems.flops, out)


_PROBES = (
    Probe("square", cho_solve, lambda e: ((side(e / 5),) * 2,) * 2, dominant_diagonal=True),
    Probe("one side", cho_solve, lambda e: ((side(e / 2),) * 2, (side(e / 2),)), dominant_diagonal=True),
    Probe("64 unknowns", cho_solve, lambda e: ((64, 64), (64, rows(e, 192))), dominant_diagonal=True),
)
CHO_SOLVE = register(cho_solve, Op("potrs", _bind, 2, probes=_PROBES, arguments=lambda c, b: ((c, False), b)))
# A repeated call is known by its operands, so the factor has to be one of its own.
_UNPACKED = Op("potrs", _bind_unpacked, 2)
