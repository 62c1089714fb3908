"""The R of a design with dependent columns, from XᵀWX and a few products, where QR would take the time of a dense X.

XᵀWX has only half the digits that tell a dependent column from a nearly dependent one. So it only proposes a vector v
for each, and the product Xv shows whether that is zero in every row, and so under any weights.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpu_linalg._fit.wls.design_rows import DesignRows
from gpu_linalg._fit.wls.inverse import sharpened
from gpu_linalg._fit.wls.penalty import EPSILON, Penalty, power_of_two_above
from gpu_linalg._fit.wls.qr import Span, Triangles, lengths
from gpu_linalg._fit.wls.rows import NormalEquations
from gpu_linalg._loading import load
from gpu_linalg._operands.protocol import Array

# Of the equilibrated XᵀWX: pivots worth a closer look, and the vᵀXᵀWXv / vᵀv that may be its rounding error.
_SMALL_PIVOT, _ROUNDING = 1e-4, 1e-12
# Up to this condition of the other columns, corrections from the residuals converge quickly.
_WORST_CONDITION = 1e12
# A column with less of a share in a combination is taken to have none.
_FAINT = 1e-9
# Rounding to these gives the whole numbers that relate one factor's levels to another's.
_TIDY_BITS = 12
_CORRECTIONS = 6
_PANEL = 128
_MOST_ENTRIES = 1 << 22  # of one product, unless a single column has more


class Reduced(NamedTuple):
    triangles: Triangles
    cleaned: Callable[[Array], Array]  # takes a gradient of `Rows`
    sharpened: Callable[[], Triangles]  # with the digits of a QR of the rows, which may take a pass over them


class _Factor(NamedTuple):
    """The Cholesky factor of the equilibrated XᵀWX, with the identity's rows and columns for those left out."""

    upper: Array
    kept: Array  # a mask
    scale: Array
    condition: float

    def sharpened(self, rows: DesignRows) -> "_Factor":
        scale = np.where(self.kept[:, None], self.scale, np.inf)

        def times(vectors: Array) -> Array:
            return np.where(self.kept[:, None], rows.gram_times(vectors / scale) / scale, vectors)

        return self._replace(upper=sharpened(self.upper, self.condition, times))

    def combinations(self, sides: Array, columns: Array) -> Array:
        """For each of `columns`, the least-squares coefficients of the kept columns before it, from XᵀW times it."""
        from scipy.linalg import solve_triangular

        usable = self.kept[:, None] & (np.arange(len(self.kept))[:, None] < columns)
        half = solve_triangular(self.upper, sides / self.scale, trans="T", check_finite=False)
        return np.asarray(solve_triangular(self.upper, half * usable, check_finite=False) / self.scale)


def reduced_rank(rows: DesignRows, equations: NormalEquations, penalty: Penalty) -> Reduced | None:
    """None unless each column is either a combination of earlier ones or clearly none."""
    load("scipy.linalg")
    from scipy.linalg import solve_triangular

    factor, empty = _factor_of(equations), equations.squares == 0
    if factor is None or not _are_zero(rows, empty):
        return None
    columns = np.flatnonzero(~factor.kept & ~empty)
    vectors = -factor.combinations(equations.gram[:, columns], columns)
    vectors[columns, np.arange(len(columns))] = 1
    exact = np.zeros(len(columns), bool)
    step = max(1, _MOST_ENTRIES // max(1, rows.shape[0]))
    for some in (slice(start, start + step) for start in range(0, len(columns), step)):
        if (proven := _proven(rows, factor, vectors[:, some], columns[some])) is None:
            return None
        vectors[:, some], exact[some] = proven

    # Under such a penalty some columns are judged without the others, so none may be blurred by much larger terms.
    if penalty and not (penalty.ridge > 0).all():
        growths = lengths(vectors * factor.scale) / factor.scale[columns, 0]
        if (growths > 8 * math.sqrt(max(64, *rows.shape))).any():
            return None

    def triangles(factor: _Factor) -> Triangles:
        r = factor.upper * factor.kept * factor.scale.T
        r[:, columns] = -r @ vectors
        sides = solve_triangular(factor.upper, equations.moments / factor.scale, trans="T", check_finite=False)
        triangle = np.hstack([r, sides * factor.kept[:, None]])
        return Triangles(triangle, triangle[:0], Span())

    def cleaned(gradient: Array) -> Array:
        """Without its rounding error along the exact vectors, which a small penalty would magnify."""
        clean = gradient.copy()
        clean[columns[exact]] -= vectors[:, exact].T @ gradient
        return clean

    return Reduced(triangles(factor), cleaned, lambda: triangles(factor.sharpened(rows)))


def _factor_of(equations: NormalEquations) -> _Factor | None:
    from scipy.linalg import lapack, solve_triangular

    scale = power_of_two_above(np.sqrt(equations.squares))[:, None]
    scaled, p = equations.gram / scale / scale.T, len(scale)
    upper, kept = np.zeros((p, p)), equations.squares > 0
    for start in range(0, p, _PANEL):
        panel = slice(start, start + _PANEL)
        upper[panel, start:] = np.triu(scaled[panel, start:] - upper[:start, panel].T @ upper[:start, start:])
        for j in range(start, min(start + _PANEL, p)):
            upper[j, j:] -= upper[start:j, j] @ upper[start:j, j:]
            if kept[j] and upper[j, j] < _SMALL_PIVOT:
                others = solve_triangular(upper[:j, :j], upper[:j, j], check_finite=False) if j else np.zeros(0)
                kept[j] = upper[j, j] > _ROUNDING * (1 + others @ others)
            if kept[j]:
                upper[j, j:] /= math.sqrt(upper[j, j])
            else:
                upper[j], upper[:, j], upper[j, j] = 0, 0, 1
    reciprocal = lapack.dpocon(upper, max(1.0, np.abs(scaled).sum(axis=0).max()))[0]
    return _Factor(upper, kept, scale, 1 / reciprocal) if reciprocal * _WORST_CONDITION > 1 else None


def _are_zero(rows: DesignRows, empty: Array) -> bool:
    """Their squares may only have underflowed. Multiples that are huge and unrelated neither underflow nor cancel."""
    if not empty.any():
        return True
    multiples = 2.0**500 * load("numpy.random").default_rng(0).uniform(1, 2, len(empty))
    return not rows.times((empty * multiples)[:, None]).any()


def _proven(rows: DesignRows, factor: _Factor, vectors: Array, columns: Array) -> tuple[Array, Array] | None:
    """Vectors near these with Xv = 0 to within the rounding of each row's sum, and which of them give exactly 0."""
    rounding = EPSILON * math.sqrt(max(64, *rows.shape))
    for correction in range(_CORRECTIONS):
        shares = np.abs(vectors * factor.scale)
        vectors = np.where(shares > _FAINT * shares.max(axis=0), vectors, 0.0)
        fractions, exponents = np.frexp(vectors)
        tidy = np.ldexp(np.rint(fractions * 2**_TIDY_BITS), exponents - _TIDY_BITS)
        exact = np.asarray(~rows.times(tidy).any(axis=0))
        vectors = np.where(exact, tidy, vectors)
        if exact.all():
            return vectors, exact
        residuals, sizes = rows.times(vectors), rows.sizes_of_terms(vectors)
        if (np.abs(residuals) <= rounding * sizes).all() and np.isfinite(sizes).all():
            return vectors, exact
        if correction:  # by now, a large row's rounding error would drown what the small rows have to say
            residuals[np.abs(residuals) <= 2 * EPSILON * sizes] = 0
        vectors = vectors - factor.combinations(rows.weighted_cross(residuals), columns)
    return None
