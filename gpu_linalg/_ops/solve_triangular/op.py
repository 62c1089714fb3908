"""The function `solve_triangular`, its binding and its probes."""

import numbers
from typing import Any, Literal, overload

import numpy as np

from gpu_linalg._operands.handle import Out
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._operands.sparse import any_sparse
from gpu_linalg._ops.solve_triangular.kernel import TriangularSolve
from gpu_linalg._ops.systems import as_systems
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.kernel import HostOnly
from gpu_linalg._plan.op import Op, Probe, register, rows, side
from gpu_linalg._run.entry import dispatch

Trans = Literal[0, 1, 2, "N", "T", "C"]
_TRANSPOSES: dict[object, int] = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}


@overload
def solve_triangular(
    a: Matrixlike,
    b: Matrixlike,
    trans: Trans = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    out: Array | None = None,
) -> Array: ...
@overload
def solve_triangular(
    a: Matrixlike,
    b: Matrixlike,
    trans: Trans = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    out: Out,
) -> Out: ...
def solve_triangular(
    a: Matrixlike,
    b: Matrixlike,
    trans: Trans = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    out: Any = None,
) -> Any:
    """Solve AX = B for a triangular A, with the arguments, stacks and types of SciPy's function.

    Parameters
    ----------
    a : array_like or Resident, shape (..., n, n)
        A matrix or a stack, of which only one triangle is used.
    b : array_like or Resident, shape (n,) or (..., n, m)
        A right-hand side, or one in each column. Stacks broadcast.
    trans : {0, 1, 2, "N", "T", "C"}, default 0
        Solve with A (0 or "N"), with its transpose (1 or "T"), or with its conjugate transpose (2 or "C").
    lower : bool, default False
        Whether the lower triangle of `a` is used, rather than the upper one.
    unit_diagonal : bool, default False
        Whether to take the diagonal for ones, whatever it holds.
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
    numpy.linalg.LinAlgError
        If the diagonal holds a zero.
    ValueError
        If the shapes do not fit, or `check_finite` finds NaN or infinity.
    TypeError
        If `out` cannot hold the result's type.
    DeviceError
        If the policy's mode is "gpu" and no device can do the work.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> upper = np.array([[2.0, 1.0], [0.0, 4.0]])
    >>> gl.solve_triangular(upper, [4.0, 8.0])
    array([1., 2.])
    """
    return dispatch(SOLVE_TRIANGULAR, (a, b), (trans, lower, unit_diagonal, overwrite_b, check_finite), out)


def _bind(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    *,
    out: Any = None,
) -> Call:
    systems = as_systems(a, b, "solve_triangular", "a")
    if not isinstance(trans, str | numbers.Number | np.bool_) or trans not in _TRANSPOSES:
        raise ValueError(f"solve_triangular: trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    transposition = min(_TRANSPOSES[trans], 2 if systems.operands[0].dtype.kind == "c" else 1)
    solve = TriangularSolve(systems, transposition, bool(lower), bool(unit_diagonal), bool(check_finite))
    kernel = HostOnly(solve.sparse) if any_sparse(systems.operands) else solve
    return systems.call("trsm", kernel, systems.flops, out)


_PROBES = (
    Probe("square", solve_triangular, lambda e: ((side(e / 3),) * 2,) * 2, dominant_diagonal=True),
    Probe("one side", solve_triangular, lambda e: ((side(e / 2),) * 2, (side(e / 2),)), dominant_diagonal=True),
    Probe("64 unknowns", solve_triangular, lambda e: ((64, 64), (64, rows(e, 128))), dominant_diagonal=True),
    Probe(
        "stack of 16 x 16",
        solve_triangular,
        lambda e: ((rows(e, 1024), 16, 16), (rows(e, 1024), 16, 4)),
        dominant_diagonal=True,
    ),
)
SOLVE_TRIANGULAR = register(solve_triangular, Op("trsm", _bind, 2, probes=_PROBES))
