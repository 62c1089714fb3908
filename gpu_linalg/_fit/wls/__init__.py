"""Penalised weighted least squares: the public function and its checks."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal, NamedTuple, cast, overload

import numpy as np

from gpu_linalg._arrays.design import building
from gpu_linalg._arrays.design.matrix import Design
from gpu_linalg._arrays.residency import placed
from gpu_linalg._arrays.resident import Resident
from gpu_linalg._arrays.transfer_events import Upload
from gpu_linalg._fit.wls.errors import Labels
from gpu_linalg._fit.wls.handles import keeping_rows
from gpu_linalg._fit.wls.passes import Rows
from gpu_linalg._fit.wls.result import WlsFit
from gpu_linalg._fit.wls.rows import LocalRows, gram_weights
from gpu_linalg._loading import load
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.store import Store
from gpu_linalg._operands.alignment import warn_if_misaligned
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.labels import column_labels, origin_of
from gpu_linalg._operands.protocol import Array, Operand
from gpu_linalg._operands.reading import Matrixlike, as_operand
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._ops.cross import GRAM
from gpu_linalg._ops.products import as_design, fitting_dtype
from gpu_linalg._ops.sparse_products import as_rows
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.op import Op, register
from gpu_linalg._plan.plan import plan_for
from gpu_linalg._plan.router import count_forgone_saving
from gpu_linalg._run.recording import refusal_recorded
from gpu_linalg._signals import in_own_context
from gpu_linalg.policy import get_policy

Dependent = Literal["raise", "zero"]

_LATER_PASSES = 3  # after XᵀWX: one for XᵀWy, and two for a step of refinement


@overload
def wls(
    x: Matrixlike,
    y: Matrixlike,
    weights: Matrixlike | None = None,
    *,
    penalty: Matrixlike | None = None,
    dependent: Dependent = "raise",
    full: Literal[False] = False,
) -> Array: ...


@overload
def wls(
    x: Matrixlike,
    y: Matrixlike,
    weights: Matrixlike | None = None,
    *,
    penalty: Matrixlike | None = None,
    dependent: Dependent = "raise",
    full: Literal[True],
) -> WlsFit: ...


@overload
def wls(
    x: Matrixlike,
    y: Matrixlike,
    weights: Matrixlike | None = None,
    *,
    penalty: Matrixlike | None = None,
    dependent: Dependent = "raise",
    full: bool,
) -> Array | WlsFit: ...


def wls(
    x: Matrixlike,
    y: Matrixlike,
    weights: Matrixlike | None = None,
    *,
    penalty: Matrixlike | None = None,
    dependent: Dependent = "raise",
    full: bool = False,
) -> Array | WlsFit:
    """Penalised weighted least squares: the β that minimises Σ wᵢ(yᵢ − xᵢβ)² + βᵀSβ.

    The data and the penalty may have any scale that float64 can hold. The passes over `x` run on the GPUs or on the
    CPU, as the policy decides, and `x` is uploaded at most once.

    Parameters
    ----------
    x : (n, p) array_like, sparse matrix, Design or Resident
        The design. No intercept is added.
    y : (n,) or (n, q) array_like
        The response, or a column for each of q fits.
    weights : (n,) array_like, optional
        The wᵢ, by default 1. Some may be negative, as long as the sum keeps a minimum.
    penalty : float, (p,) or (p, p) array_like, optional
        S, as a multiple of the identity (ridge regression), a diagonal or a matrix, which may be singular.
    dependent : {"raise", "zero"}, default "raise"
        What to do with a column that is zero or a combination of earlier ones, where the penalty does not tell them
        apart either. "zero" gives it the coefficient 0 and fits the others without it.
    full : bool, default False
        Whether to return what standard errors and likelihoods need as well.

    Returns
    -------
    (p,) or (p, q) numpy.ndarray, or WlsFit
        The coefficients: float32 if every array given is, and otherwise float64. With `full`, a `WlsFit` that has them
        as `coef`, beside `rank`, `kept`, `inverse`, `logdet` and `rss`.

    Raises
    ------
    TypeError
        If `full` is not a bool.
    ValueError
        If the shapes do not fit, an entry is complex, missing or infinite, or a coefficient is beyond the range of the
        result's type.
    numpy.linalg.LinAlgError
        If columns are dependent and `dependent` is "raise"; the message names them. Also if negative weights or a
        negative penalty leave the sum without a minimum.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> t = np.arange(4.0)
    >>> gl.wls(np.column_stack([np.ones(4), t]), 1 + 2 * t).round(6)
    array([1., 2.])

    Of two equal columns, drop the second, or let a small ridge penalty share the effect between them:

    >>> twins = np.column_stack([t, t])
    >>> gl.wls(twins, 2 * t, dependent="zero").round(6)
    array([2., 0.])
    >>> gl.wls(twins, 2 * t, penalty=1e-20).round(6)
    array([1., 1.])
    >>> gl.wls(twins, 2 * t, dependent="zero", full=True).kept
    array([ True, False])
    """
    fit = _fit(x, y, weights, penalty, dependent, full, only_gpu=False)
    assert fit is not None
    return fit


def wls_if_gpu(
    x: Any, y: Any, weights: Any = None, *, penalty: Any = None, dependent: Dependent = "raise", full: bool = False
) -> Array | WlsFit | None:
    """`try_gpu(wls, ...)`: XᵀWX decides for the whole fit."""
    return _fit(x, y, weights, penalty, dependent, full, only_gpu=True)


class Problem(NamedTuple):
    """The arguments, checked as far as shapes and types go."""

    x: Operand | Design
    y: Operand
    weights: Operand | None
    penalty: Operand | None
    dtype: np.dtype[Any]  # of the coefficients
    zero_dependent: bool
    full: bool

    def penalty_values(self) -> Array:
        return np.zeros(()) if self.penalty is None else finite_values(self.penalty, "penalty")

    def solved(self, rows: Rows, penalty: Array, labels: Labels) -> Array | WlsFit:
        load("gpu_linalg._fit.wls.solver")  # a program that makes no fit need not import it
        from gpu_linalg._fit.wls.penalty import Penalty
        from gpu_linalg._fit.wls.solver import solve, solve_fully

        arguments = rows, Penalty(penalty, rows.shape[1]), self.dtype, self.zero_dependent, labels
        if not self.full:
            return self._shaped(solve(*arguments))
        fit = solve_fully(*arguments)
        return replace(
            fit, coef=self._shaped(fit.coef), rss=fit.rss if self.y.ndim == 2 else np.asarray(fit.rss).item()
        )

    def _shaped(self, beta: Array) -> Array:
        """The solver's matrix, in the shape that the caller gets."""
        return np.ascontiguousarray(beta if self.y.ndim == 2 else beta[:, 0])


def bind_problem(x: Any, y: Any, weights: Any, penalty: Any, dependent: str, full: Any) -> Problem:
    if not isinstance(dependent, str) or dependent not in ("raise", "zero"):
        raise ValueError(f"wls: dependent must be 'raise' or 'zero', not {dependent!r}")
    if not isinstance(full, bool | np.bool_):
        raise TypeError(f"wls: full must be True or False, not of type {type(full).__name__}")
    design, response = x if isinstance(x, Design) else as_design(x, "wls"), as_operand(y, "y")
    if isinstance(design, Design) and design._transposed:
        raise ValueError("wls: x is the transpose of a design, which has no blocks of columns; pass its toarray()")
    vector = None if weights is None else as_operand(weights, "weights")
    square = None if penalty is None else as_operand(penalty, "penalty")
    (n, p), y_shape = design.shape, response.shape
    if len(y_shape) not in (1, 2) or y_shape[0] != n:
        raise ValueError(f"wls: y of shape {y_shape} must be a vector or matrix with the rows of x, {(n, p)}")
    if vector is not None and vector.shape not in ((n,), (n, 1)):
        raise ValueError(f"wls: weights of shape {vector.shape} must have one entry for each row of x, {(n, p)}")
    if square is not None and square.shape not in ((), (p,), (p, p)):
        allowed = f"a number, or of shape {(p,)} or {(p, p)}"
        raise ValueError(f"wls: penalty of shape {square.shape} must be {allowed} for x, {(n, p)}")
    named = {"x": design, "y": response, "weights": vector, "penalty": square}
    for name, operand in named.items():
        if operand is not None and operand.dtype.kind == "c":
            raise ValueError(f"wls: {name} is complex, and only real least squares is supported")
    origins = [None if operand is None else operand.origin for operand in (response, vector, square)]
    own = origin_of(design._row_labels, "x") if isinstance(design, Design) else design.origin
    warn_if_misaligned([own, *origins], ["np", "nq", "n1", "pp"])
    # As in NumPy, a Python number does not widen the result.
    others = [
        each for each in (response, vector, None if type(penalty) in (int, float, bool) else square) if each is not None
    ]
    narrow = not isinstance(design, Design) and fitting_dtype([design, *others]).itemsize <= 4
    dtype = np.dtype(np.float32 if narrow else np.float64)
    return Problem(design, response, vector, square, dtype, dependent == "zero", bool(full))


def finite_values(operand: Operand, name: str) -> Array:
    """A small operand as a dense float64 array on the host."""
    if operand.store is not None:
        array = Resident(operand.store, operand.transposed, operand.view).numpy()
    else:
        array = operand.values.toarray() if isinstance(operand, Sparse) else operand.values
    with np.errstate(over="ignore"):
        array = np.asarray(array, np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"wls: {name} must not contain infs or NaNs")
    return array


def _stays(operand: Operand | Design) -> bool:
    """Whether it is an `Array`, or a design of them, whose rows are on the devices."""
    if isinstance(operand, Design):
        return (part := operand._held_rows()) is not None and _stays(part._operand())
    store = operand.device_store
    return operand.keeper is not None and not operand.transposed and store is not None and bool(store.shards)


def _keeping_rows(x: Operand | Design) -> Operand | Design:
    """Beside vectors that stay on the devices, a plain resident X keeps its products there too."""
    if isinstance(x, Design):
        return cast(Design, keeping_rows(x))
    if x.store is None or x.keeper is not None:
        return x
    return as_operand(keeping_rows(Resident(x.store, x.transposed, x.view)), "x")


def _finite_in_place(operand: Operand, name: str) -> Any:
    """As `finite_values`, which is left to word the error, but an `Array` stays one."""
    if _stays(operand):
        array = operand.keeper.astype(np.float64, copy=False)
        if np.isfinite(array).all():
            return array
    return finite_values(operand, name)


@in_own_context
def _fit(
    x: Any, y: Any, weights: Any, penalty: Any, dependent: Dependent, full: bool, *, only_gpu: bool
) -> Array | WlsFit | None:
    load("gpu_linalg._fit.wls.design_rows")
    from gpu_linalg._fit.wls.design_rows import DesignRows

    with refusal_recorded(WLS.logged_as, x, y, weights):
        problem = bind_problem(x, y, weights, penalty, dependent, full)
        if any(vector is not None and _stays(vector) for vector in (problem.y, problem.weights)):
            problem = problem._replace(x=_keeping_rows(problem.x))
        checked = _finite_in_place if _stays(problem.x) else finite_values
        response = checked(problem.y, "y")
        vector = None if problem.weights is None else checked(problem.weights, "weights").reshape(-1)
        values = problem.penalty_values()
    with ExitStack() as stack:
        if isinstance(problem.x, Design):
            held = _sent_up_as_design(problem, stack)
            rows: LocalRows = DesignRows(problem.x if held is None else held, response, vector)
        elif isinstance(problem.x, Sparse):
            rows = LocalRows(as_rows(problem.x.values), response, vector, _sent_up_as_design(problem, stack))
        else:
            rows = LocalRows(_held(problem.x, problem.weights, stack, only_gpu=only_gpu), response, vector)
        if only_gpu and not rows.gram_if_gpu():
            return None
        return problem.solved(rows, values, x.columns if isinstance(x, Design) else column_labels(x))


def _sent_up_as_design(problem: Problem, stack: ExitStack) -> Design | None:
    """A design or a sparse X, resident for the fit. None if it is so already, or if the fit stays on the CPU."""
    x = problem.x
    if isinstance(x, Design) and x._held_rows() is not None:
        return None
    call, upload = _first_step(x, problem.weights), Upload()
    routing = plan_for(call, get_policy()).routing
    count_forgone_saving(call, routing)
    if not routing.workers:
        return None
    design = x if isinstance(x, Design) else building.design(x.values)
    return stack.enter_context(design._held_as(Resident, False, None, lend=False, upload=upload))


def _held(design: Operand, weights: Operand | None, stack: ExitStack, *, only_gpu: bool) -> Any:
    """A dense X in the form that is cheapest to pass over again and again."""
    if _stays(design):
        return design.keeper
    if design.store is not None:
        handle = Resident(design.store, design.transposed, design.view)
        if design.device_store is not None:
            return handle  # the caller's, so it stays open
        design = Dense(handle._current_values())
    store, mode = _LentForOneFit(design.values), get_policy().mode
    if mode == "cpu" or (mode == "gpu" and only_gpu):  # there is no upload to weigh, and XᵀWX words any refusal
        return stack.enter_context(Resident(store))
    return stack.enter_context(placed(store, _first_step(Dense(store.array, store), weights)))


class _LentForOneFit(Store):
    """The loan lasts only as long as the call, so the caller's array keeps its flags, and its upload counts."""

    def __init__(self, array: Array) -> None:
        """Every step of a fit computes in float64, to which a device widens small integers itself."""
        super().__init__(array, owned=False, dtype=None if array.dtype.kind in "biu" else np.dtype(np.float64))

    def bytes_to_upload(self, workers: Sequence[Worker]) -> int:
        return (
            super().bytes_to_upload(workers) if self.is_placed_for(workers) else self.array.size * self.dtype.itemsize
        )


def _first_step(design: Operand | Design, weights: Operand | None) -> Call:
    """XᵀWX as a fit calls it, priced with the other passes that an upload of X would serve."""
    vector = None if weights is None else Dense(np.broadcast_to(0.0, design.shape[0]), bare=True)
    return GRAM.bind(design, gram_weights(design, vector))._replace(later_passes=_LATER_PASSES)


def _bind_first_step(
    x: Any, y: Any, weights: Any = None, *, penalty: Any = None, dependent: str = "raise", full: bool = False
) -> Call:
    problem = bind_problem(x, y, weights, penalty, dependent, full)
    design = problem.x
    if isinstance(design, Dense) and design.device_store is None:
        design = design._replace(store=_LentForOneFit(design.array), transposed=False)
    return _first_step(design, problem.weights)


WLS = register(wls, Op("xtwx", _bind_first_step, 3, if_gpu=wls_if_gpu))
