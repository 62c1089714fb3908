"""Whether a fit in float64 has the digits. What does not is solved exactly instead."""

import numpy as np

from gpu_linalg._fit.wls.factors import Start
from gpu_linalg._fit.wls.penalty import EPSILON, Penalty
from gpu_linalg._fit.wls.qr import lengths
from gpu_linalg._fit.wls.rows import Rows
from gpu_linalg._operands.protocol import Array

# Lengths outside this range, or its inverse, have squares that may have lost terms to underflow or may yet overflow.
_LONGEST = 1e140
# The share of the fit below which a coefficient's part in it may be the rounding error of the others.
_FAINT = 1e-8
# A penalty makes sense of nearly dependent columns, so a fit that has one is held to more digits.
_TOLERATED = 1e-6
_TOLERATED_WITH_PENALTY = 1e-8
# An error below this share of the whole fit is no more than the rounding of an easy problem.
_ROUNDING = 1e-12
# Below this condition, corrections from the residuals leave no error of note.
_HARMLESS_CONDITION = 1e7
# What underflow takes from a sum is then too little to be a normal coefficient.
_LEAST_SCALE_OF_A_ZERO = 2.0**-20
# In bits: responses this far apart may be fitted by different coefficients, and the smaller drowned.
_UNEVEN_RESPONSES = 33


def in_range(sizes: Array) -> bool:
    """Of the lengths of columns."""
    return bool(np.all((sizes == 0) | ((sizes > 1 / _LONGEST) & (sizes < _LONGEST))))


def survives_range(beta: Array, scale: Array, rows: Rows) -> bool:
    """Whether every coefficient stands clear of overflow, underflow and the rounding of much larger rows.

    `scale` has the roots of the diagonal of XᵀWX + S. This reads y and the weights if some coefficient is faint.
    """
    parts = np.abs(beta) * scale
    whole = parts.max(axis=0)
    # A bound on what underflow can have taken from the normal equations, in the units of `parts`.
    lost = (1 + whole / min(1.0, scale.min())) / _LONGEST
    if (parts > np.maximum(_FAINT * whole, lost)).all():
        return True
    responses = rows.response_exponents()
    silent = responses.greatest == -np.inf  # zero throughout
    even = (responses.greatest - responses.least < _UNEVEN_RESPONSES) & ~responses.underflow
    true_zeros = (beta == 0) & (scale >= _LEAST_SCALE_OF_A_ZERO) & (whole > 0)
    return bool(((parts > lost) | true_zeros | silent).all() and (even | silent).all() and np.isfinite(whole).all())


def cholesky_sufficed(start: Start, beta: Array, doubt: Array, scale: Array, penalty: Penalty) -> bool:
    if start.condition < _HARMLESS_CONDITION:
        return True
    return bool((doubt * scale <= _tolerated(penalty) * np.abs(beta * scale).max(axis=0)).all())


def qr_sufficed(start: Start, beta: Array, doubt: Array, data: Array, scale: Array, penalty: Penalty) -> bool:
    """`data` has the triangles of the rows. The estimate is the first-order effect of rounding each column of those."""
    p = len(beta)
    x, y, sizes = data[:, :p], data[:, p:], lengths(data[:, :p])[:, None]
    inverse = scale * start.step(np.diagflat(scale))  # of XᵀWX + S, equilibrated
    # Corrections seem to have converged in a direction in which the factor is mostly rounding error.
    blur = max([1.0, *(term.condition for term in penalty.terms)]) * EPSILON**2
    if not np.abs(inverse).max() * blur < _TOLERATED:
        return False
    through_residuals = lengths(inverse * sizes / scale)[:, None] * lengths(y - x @ beta)
    through_fit = np.sqrt(np.abs(inverse.diagonal()))[:, None] * (lengths(y) + lengths(beta * sizes))
    errors = np.maximum(doubt, EPSILON * (through_residuals + through_fit) / scale)
    # A faint coefficient may be truly zero. If its penalty is what keeps it faint, its digits count all the same.
    excused = np.where(sizes > _FAINT * scale, _ROUNDING * np.abs(beta * sizes).max(axis=0) / sizes, 0.0)
    return bool((errors <= np.maximum(_tolerated(penalty) * np.abs(beta), excused))[:, y.any(axis=0)].all())


def _tolerated(penalty: Penalty) -> float:
    return _TOLERATED_WITH_PENALTY if penalty else _TOLERATED
