"""XᵀW[X, Y] without rounding: the entries are cut into digits so short that BLAS multiplies and adds them exactly."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._fit.wls.blocks import BAND_ROWS, blocks
from gpu_linalg._fit.wls.decimals import as_decimals, powers, precision
from gpu_linalg._fit.wls.rows import counted_rows
from gpu_linalg._operands.protocol import Array

# A block's sum of products of two digits stays below 2⁵³.
_DIGIT_BITS = (53 - BAND_ROWS.bit_length()) // 2
_NO_EXPONENT = -(1 << 12)


class _Digits(NamedTuple):
    """A matrix as the sum of `places[k] * 2 ** (tops - (k + 1) * _DIGIT_BITS)`."""

    places: dict[int, Array]
    tops: Array  # for each column


@np.errstate(all="ignore")
def exact_sums(x: Any, y: Array, weights: Array | None) -> Array:
    """A `HostPass`. The result holds `Decimal`s."""
    p, width = x.shape[1], x.shape[1] + y.shape[1]
    rows = counted_rows(len(y), weights)
    if weights is not None:  # a block of like weights has fewer digits
        rows = rows[np.argsort(np.frexp(weights[rows])[1], kind="stable")]
    total = np.full((p, width), Decimal(0))
    for some, columns, values in blocks(x, rows, y.shape[1]):
        right = _digits([np.frexp(np.hstack([values, y[some]]))])
        if weights is None:
            left = _digits([np.frexp(values)])
        else:
            left = _digits(_exact_products(np.frexp(values), np.frexp(weights[some, None])))
        if left.places:
            with precision():
                i, j, terms = _cross(left, right)
                total[columns[i], np.r_[columns, p:width][j]] += terms
    return total


def exact_squares(x: Any, y: Array, weights: Array | None) -> Array:
    """A `HostPass` for the diagonal of YᵀWY."""
    return np.array([exact_sums(column[:, None], y[:, :0], weights)[0, 0] for column in y.T], object)


def _exact_products(a: tuple[Array, Array], b: tuple[Array, Array]) -> list[tuple[Array, Array]]:
    """The rounded products and their errors, by Dekker's method. Each number is a fraction and an exponent."""
    (a_high, a_low), (b_high, b_low) = _halves(a[0]), _halves(b[0])
    rounded = a[0] * b[0]
    errors = a_high * b_high - rounded + a_high * b_low + a_low * b_high + a_low * b_low
    return [(fractions, exponents + a[1] + b[1]) for fractions, exponents in map(np.frexp, (rounded, errors))]


def _halves(fractions: Array) -> tuple[Array, Array]:
    high = np.rint(fractions * 2**26) / 2**26
    return high, fractions - high


def _digits(terms: Sequence[tuple[Array, Array]]) -> _Digits:
    """Of the sum of matrices given as fractions and exponents, each below the last bit of the one before."""
    tops = np.where(terms[0][0] != 0, terms[0][1], _NO_EXPONENT).max(axis=0)
    tops[tops == _NO_EXPONENT] = 0
    places: dict[int, Array] = {}
    for fractions, exponents in terms:
        # A float has at most four digits, from the place of its first bit.
        depths = tops - exponents
        firsts = depths // _DIGIT_BITS
        rest = np.ldexp(fractions, firsts * _DIGIT_BITS - depths)
        starts = {int(k): firsts == k for k in np.flatnonzero(np.bincount(firsts[fractions != 0]))}
        for offset in range(4):
            if not rest.any():
                break
            rest *= 2**_DIGIT_BITS
            digit = np.trunc(rest)
            rest -= digit
            for first, chosen in starts.items():
                places[first + offset] = places.get(first + offset, 0) + digit * chosen
    return _Digits({place: digit for place, digit in places.items() if digit.any()}, tops)


def _cross(left: _Digits, right: _Digits) -> tuple[Array, Array, Array]:
    """The rows, columns and values of the entries of LᵀR that are not zero."""
    sums: dict[int, Array] = {}
    for i, a in left.places.items():
        for j, b in right.places.items():
            sums[i + j] = sums.get(i + j, 0) + (a.T @ b).astype(np.int64)
    rows, columns = np.nonzero(np.any(list(sums.values()), axis=0))
    last = max(sums)
    shifted = (part[rows, columns].astype(object) << _DIGIT_BITS * (last - place) for place, part in sums.items())
    units = powers(2, left.tops - _DIGIT_BITS * (last + 2))[rows] * powers(2, right.tops)[columns]
    return rows, columns, as_decimals(sum(shifted, np.zeros(len(rows), object))) * units
