"""The fit where float64 arithmetic cannot give it: exact normal equations, solved in as many digits as they need."""

from decimal import Decimal

import numpy as np

from gpu_linalg._fit.wls.decimals import Step, as_decimals, precision, solve_positive
from gpu_linalg._fit.wls.exact_sums import exact_sums
from gpu_linalg._fit.wls.penalty import Penalty, Term
from gpu_linalg._fit.wls.rows import Rows
from gpu_linalg._loading import load
from gpu_linalg._operands.protocol import Array

_DIGITS = 20
# Far below the least subnormal, so that what is truly zero rounds to zero.
_NEGLIGIBLE = Decimal("1e-340")
# A null space is that of the penalty as given to this many digits.
_NULL_SPACE_DIGITS = 60


def exact_fit(rows: Rows, penalty: Penalty, kept: Array, guess: Step | None) -> tuple[Array, Array, Array]:
    """The coefficients of the `kept` columns, with the base-2 logarithms of their sizes and of the columns' lengths."""
    p = rows.shape[1]
    parts = rows.on_host(exact_sums)
    with precision():
        sums = sum(parts[1:], parts[0])[kept]
        matrix = sums[:, kept] + _exact_penalty(penalty)[np.ix_(kept, kept)]
        beta = solve_positive(matrix, sums[:, p:], _DIGITS, _NEGLIGIBLE, guess)
    return beta.astype(float) + 0.0, _log2(beta), _log2(sums[:, kept].diagonal()) / 2


def _log2(numbers: Array) -> Array:
    """To within 4."""
    orders = np.frompyfunc(lambda number: number.adjusted() if number else -np.inf, 1, 1)(numbers)
    return np.asarray(orders.astype(float) * np.log2(10))


def _exact_penalty(penalty: Penalty) -> Array:
    matrix = as_decimals(penalty.matrix())
    for term in penalty.terms:
        if term.null.any() and (term.values[~term.null] > 0).all():
            block = np.ix_(term.columns, term.columns)
            matrix[block] = _singular(matrix[block], term)
    return matrix


def _singular(block: Array, term: Term) -> Array:
    """The block without the rounding error in its null space: its `free` columns become combinations of the others."""
    load("scipy.linalg")
    from scipy.linalg import qr

    order = qr(term.vectors.T[term.null], mode="r", pivoting=True)[1]
    free, bound = np.split(order, [np.count_nonzero(term.null)])
    regular = block[np.ix_(bound, bound)]
    negligible = _NEGLIGIBLE**2
    combinations = solve_positive(regular, block[np.ix_(bound, free)], _NULL_SPACE_DIGITS + 5, negligible)
    remainder = block[np.ix_(free, free)] - block[np.ix_(free, bound)] @ combinations
    if (np.abs(remainder) <= block.diagonal()[free] * Decimal(1).scaleb(10 - _NULL_SPACE_DIGITS)).all():
        return block  # singular as it stands
    with precision(_NULL_SPACE_DIGITS):
        combinations = combinations * (np.abs(combinations) > negligible)
    image = regular @ combinations
    block[np.ix_(bound, free)], block[np.ix_(free, bound)] = image, image.T
    block[np.ix_(free, free)] = combinations.T @ image
    return block
