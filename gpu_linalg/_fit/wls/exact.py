"""The fit where float64 arithmetic cannot give it: exact normal equations, solved in as many digits as they need."""

from decimal import Decimal

import numpy as np

from gpu_linalg._fit.wls.decimals import Step, as_decimals, inverse_of_positive, precision, solve_positive
from gpu_linalg._fit.wls.exact_sums import exact_squares, exact_sums
from gpu_linalg._fit.wls.inverse import Inverse
from gpu_linalg._fit.wls.passes import Rows
from gpu_linalg._fit.wls.penalty import EPSILON, Penalty, Term
from gpu_linalg._loading import load
from gpu_linalg._operands.protocol import Array

_DIGITS = 20
# Far below the least subnormal, so that what is truly zero rounds to zero.
_NEGLIGIBLE = Decimal("1e-340")
# A null space is that of the penalty as given to this many digits.
_NULL_SPACE_DIGITS = 60


class ExactFit:
    """Of the `kept` columns."""

    def __init__(self, rows: Rows, penalty: Penalty, kept: Array, guess: Step | None) -> None:
        self._rows, self._guess = rows, guess
        parts = rows.on_host(exact_sums)
        with precision():
            sums = sum(parts[1:], parts[0])[kept]
            self._gram, self._moments = sums[:, kept], sums[:, rows.shape[1] :]
            self._matrix = self._gram + _exact_penalty(penalty)[np.ix_(kept, kept)]
        self._beta = self._solved(_DIGITS)

    def coefficients(self) -> tuple[Array, Array, Array]:
        """With the base-2 logarithms of their sizes and of the columns' lengths."""
        return self._beta.astype(float) + 0.0, _log2(self._beta), _log2(self._gram.diagonal()) / 2

    def inverse(self) -> Inverse:
        return inverse_of_positive(self._matrix)

    def rss(self) -> Array:
        """That of the minimiser itself: a heavy row would magnify even the rounding of its coefficients."""
        beta, digits = self._beta, _DIGITS
        with precision():
            totals = sum(self._rows.on_host(exact_squares))
            while True:
                gradient, error = self._moments - self._gram @ beta, np.abs(beta) * Decimal(1).scaleb(-digits)
                rss = totals - (beta * (self._moments + gradient)).sum(axis=0)
                doubt = (error * (2 * np.abs(gradient) + np.abs(self._gram) @ error)).sum(axis=0)
                if (doubt <= np.abs(rss) * Decimal(EPSILON) + _NEGLIGIBLE).all():
                    return np.asarray(rss.astype(float) + 0.0)
                digits *= 2
                beta = self._solved(digits)

    def _solved(self, digits: int) -> Array:
        with precision():
            negligible = _NEGLIGIBLE.scaleb(_DIGITS - digits)
        return solve_positive(self._matrix, self._moments, digits, negligible, self._guess)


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
