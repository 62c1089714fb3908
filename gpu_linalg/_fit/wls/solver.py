"""Solving least squares through passes over the rows: Cholesky where it can give the digits, otherwise QR."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from gpu_linalg._fit.wls.penalty import EPSILON, Penalty, Roots, power_of_two_above
from gpu_linalg._fit.wls.qr import Triangles, dependent_columns
from gpu_linalg._fit.wls.rows import NormalEquations, Rows
from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.cho_solve import cho_solve
from gpu_linalg._ops.cholesky import cho_factor
from gpu_linalg.diagnostics._emit import Emitter
from gpu_linalg.diagnostics._record import Record
from gpu_linalg.policy import get_policy

# Up to this condition each refinement gains digits, and rounding cannot have made a singular matrix look regular.
_WORST_CONDITION = 1e10
# Up to this one, the Cholesky factor of XᵀWX is as good as the R of a pass over the rows.
_MILD_CONDITION = 1e6
_MOST_REFINEMENTS = 12
# Sums of squares outside this range, or its inverse, may have lost terms to underflow or may yet overflow.
_LARGEST_SQUARE = 1e280
# An equilibrated matrix with an eigenvalue this far below zero is indefinite beyond doubt.
_CLEARLY_NEGATIVE = 1e-6
# Where weights of both signs cancel to less than this share, what is left is rounding error.
_LEAST_NET_WEIGHT = 1e-12
_MOST_NAMES = 20
_INDEFINITE = (
    "wls: XᵀWX + S is not positive definite, so the sum has no minimum: "
    "the negative weights, or the penalty's negative part, outweigh the rest"
)


class _Start(NamedTuple):
    """A first solution, and the means to correct it."""

    beta: Array
    step: Callable[[Array], Array]  # applies the inverse of XᵀWX + S, roughly
    condition: float  # of XᵀWX + S


@np.errstate(all="ignore")
def solve(rows: Rows, penalty: Penalty, *, zero_dependent: bool = False, labels: Sequence[Any] | None = None) -> Array:
    """The p × q coefficients. `labels` name the columns in an error."""
    equations = rows.normal_equations()
    if not len(equations.moments):
        return equations.moments
    if not np.isfinite(equations.squares).all() and not rows.is_finite():
        raise ValueError("wls: x must not contain infs or NaNs")
    squares = equations.squares + np.abs(penalty.diagonal)
    scale = power_of_two_above(np.sqrt(squares))[:, None]
    in_range = _in_range(squares) and _in_range(np.abs(equations.moments).max(axis=0))
    start = _by_cholesky(equations, penalty, scale) if in_range else None
    penalised: Callable[[Array], Array] = penalty.times
    if start is None:
        triangles = _from_gram(equations) if in_range and penalty else None
        p, q = equations.moments.shape
        with _recorded_qr(rows.shape[0] if triangles is None else p, p, q):
            triangles = triangles or rows.triangles()
            roots = penalty.roots()
            penalised = roots.times
            stack, signs = _with_penalty(triangles, roots, q)
            dependent = _dependent(triangles, stack, p, rows)
            start = None if dependent and not zero_dependent else _by_qr(stack, signs, p, dependent)
        if start is None:
            raise LinAlgError(_naming(dependent, labels))
        # A column whose squares all underflowed has no gradient to speak of.
        in_range = in_range and bool(squares[start.beta.any(axis=1)].all())
    return _refined(start, rows, penalised, scale) if in_range and start.beta.size else start.beta


def _in_range(sizes: Array) -> bool:
    return bool(np.all((sizes == 0) | ((sizes > 1 / _LARGEST_SQUARE) & (sizes < _LARGEST_SQUARE))))


def _factored(scaled: Array) -> tuple[Array, float]:
    """The upper Cholesky factor and the condition, which is infinite if there is no factor."""
    from scipy.linalg import lapack

    try:
        factor = np.triu(cho_factor(scaled, check_finite=False)[0])
    except LinAlgError:
        return scaled, math.inf
    # The terms were of size 1, even if they have cancelled.
    reciprocal = lapack.dpocon(factor, max(1.0, np.abs(scaled).sum(axis=0).max()))[0]
    return factor, 1 / reciprocal if reciprocal > 0 else math.inf


def _by_cholesky(equations: NormalEquations, penalty: Penalty, scale: Array) -> _Start | None:
    scaled = penalty.added_to(equations.gram) / scale / scale.T
    factor, condition = _factored(scaled)
    if condition > _WORST_CONDITION:
        if condition == math.inf and np.linalg.eigvalsh(scaled)[0] < -_CLEARLY_NEGATIVE:
            raise LinAlgError(_INDEFINITE)
        return None

    def step(gradient: Array) -> Array:
        return np.asarray(cho_solve((factor, False), gradient / scale, check_finite=False) / scale)

    return _Start(step(equations.moments), step, condition)


def _from_gram(equations: NormalEquations) -> Triangles | None:
    """Spares the pass over the rows where only the penalty is to blame."""
    from scipy.linalg import solve_triangular

    scale = power_of_two_above(np.sqrt(equations.squares))[:, None]
    factor, condition = _factored(equations.gram / scale / scale.T)
    if condition > _MILD_CONDITION or not _in_range(equations.squares):
        return None
    triangle = np.hstack([factor * scale.T, solve_triangular(factor, equations.moments / scale, trans="T")])
    return Triangles(triangle, triangle[:0])


def _with_penalty(triangles: Triangles, roots: Roots, responses: int) -> tuple[Array, Array]:
    """The whole problem as a few rows, the penalty's first since they may be far the heaviest, and their signs."""
    parts = [np.pad(root, ((0, 0), (0, responses))) for root in (roots.positive, roots.negative)] + list(triangles)
    stack = np.vstack(parts)
    if not np.isfinite(stack).all():
        raise ValueError("wls: the weighted data overflows float64; rescale x, y or the weights")
    return stack, np.repeat([1, -1, 1, -1], [len(part) for part in parts])


def _dependent(triangles: Triangles, stack: Array, p: int, rows: Rows) -> list[int]:
    """The columns that neither the data nor the penalty tells apart from earlier ones."""
    roots, data = np.split(stack[:, :p], [len(stack) - sum(map(len, triangles))])
    rounding = 8 * EPSILON * math.sqrt(max(64, *rows.shape))
    given = 2 * float(np.finfo(rows.dtype).eps) if rows.dtype.kind == "f" else 0.0
    noise = np.maximum(max(rounding, given) * _lengths(data), rounding * _lengths(roots))
    # S is known to within ε, so its root only to within √ε.
    evidence = np.vstack([data, roots * (rounding / math.sqrt(EPSILON))])
    return dependent_columns(evidence / np.where(noise > 0, noise, 1.0))


def _lengths(matrix: Array) -> Array:
    """Of the columns, without overflow."""
    return np.asarray(np.hypot.reduce(matrix, axis=0, initial=0.0))


def _by_qr(stack: Array, signs: Array, p: int, dependent: list[int]) -> _Start:
    """With the rows as QR, and J their signs, XᵀWX + S is Rᵀ(QᵀJQ)R."""
    from scipy.linalg import qr, solve_triangular

    kept = np.delete(np.arange(p), dependent)
    sides = stack[:, p:]
    if not len(kept):
        return _Start(np.zeros((p, sides.shape[1])), np.zeros_like, 1.0)
    q, r = qr(stack[:, kept], mode="economic", check_finite=False)
    middle = None
    if (signs < 0).any():
        values, vectors = np.linalg.eigh(q.T @ (signs[:, None] * q))
        if values[0] <= _LEAST_NET_WEIGHT:
            raise LinAlgError(_INDEFINITE)
        middle = vectors / values @ vectors.T

    def back(projected: Array) -> Array:
        beta = np.zeros((p, projected.shape[1]))
        beta[kept] = solve_triangular(r, projected if middle is None else middle @ projected, check_finite=False)
        return beta

    def step(gradient: Array) -> Array:
        return back(solve_triangular(r, gradient[kept], trans="T", check_finite=False))

    return _Start(back(q.T @ (signs[:, None] * sides)), step, 1 / EPSILON)


def _refined(start: _Start, rows: Rows, penalised: Callable[[Array], Array], scale: Array) -> Array:
    """Correct each column of β while that helps. A correction is trusted only if the next one is smaller."""
    beta = best = start.beta
    least = np.full(beta.shape[1], np.inf)
    active = np.ones(beta.shape[1], bool)
    for _ in range(_MOST_REFINEMENTS):
        step = start.step(rows.gradient(beta) - penalised(beta))
        size, whole = (np.abs(part * scale).max(axis=0) for part in (step, beta))
        # What such a step leaves is about condition × ε of it, which is below β's own rounding.
        last = active & (size <= whole * max(EPSILON, 0.01 / start.condition))
        best = np.where(last, beta + step, np.where(active & (size < least), beta, best))
        active &= ~last & (size < least / 2)
        if not active.any():
            break
        least, beta = size, np.where(active, beta + step, best)
    return best


def _naming(dependent: list[int], labels: Sequence[Any] | None) -> str:
    known = None if labels is None else list(labels)
    names = ", ".join(repr(column if known is None else known[column]) for column in dependent[:_MOST_NAMES])
    if len(dependent) > _MOST_NAMES:
        names += f" and {len(dependent) - _MOST_NAMES} more"
    subject = f"columns {names} are" if len(dependent) > 1 else f"column {names} is"
    return (
        f"wls: x is rank-deficient: {subject} zero or linearly dependent on earlier columns. "
        "Drop or penalise such columns, or pass dependent='zero' to set their coefficients to zero"
    )


@contextmanager
def _recorded_qr(n: int, p: int, q: int) -> Iterator[None]:
    """QR has no GPU route and so no decision, but its time must show."""
    began, policy, fleet, error = perf_counter(), get_policy(), current_fleet(), None
    try:
        yield
    except BaseException as failure:
        error = f"{type(failure).__name__}: {failure}".removesuffix(": ")
        raise
    finally:
        record = Record(
            op="qr",
            shape=((n, p), (n, q)),
            dtype="float64",
            route="cpu",
            reason="ill_conditioned",
            flops=2 * n * p * (p + 2 * q),
            simulated=fleet.simulated,
            error=error,
            kernel="LAPACK Householder QR",
            mode=policy.mode,
            deterministic=policy.deterministic,
            cuda_started=fleet.started,
        )
        Emitter(record, policy.log).emit(perf_counter() - began)
