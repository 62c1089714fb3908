"""Newton's steps: by Cholesky where that has the digits, and by `wls` where not."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.linalg import LinAlgError

from gpu_linalg._fit.glm.model import Settings
from gpu_linalg._fit.glm.rows import Guess, Place
from gpu_linalg._fit.wls.errors import rank_deficient
from gpu_linalg._fit.wls.penalty import Penalty
from gpu_linalg._fit.wls.result import WlsFit
from gpu_linalg._fit.wls.trust import in_range
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.cho_inverse import cho_inverse
from gpu_linalg._ops.cho_solve import cho_solve
from gpu_linalg._ops.cholesky import cho_factor

# The inflation is the size of the inverse of XᵀWX + S, once that has a unit diagonal. Later steps correct a step's
# error, so it needs only a few digits. Nothing corrects the covariance.
_MOST_INFLATION_OF_STEPS = 1e10
_MOST_INFLATION_OF_COVARIANCE = 1e6
# Above this, the rounding of a long sum may be all that tells a dependent column from the others.
_MOST_INFLATION_WITHOUT_DOUBT = 1e8
# Above this, a plain product with S may be mostly rounding error.
_MOST_INFLATION_OF_PLAIN_PENALTY = 1e4
# Of the terms of a trace that is to have eight digits.
_GREATEST_TERMS = 1e5
_PROBES = 3
_FOR_FACTORS = ". For a table with factors, pass design(table, intercept=True, drop_first=True)"


class Passes(Protocol):
    """All the rows, in this process or in chunks."""

    def __call__(self, name: str, *arguments: Any) -> Any:
        """The result of that method of `Rows`."""

    def least_squares(self, place: Place, observed: bool, penalty: Array) -> WlsFit:
        """`wls` of the working response, with zeros for dependent columns."""


class Point(NamedTuple):
    place: Place
    objective: float  # the deviance plus βᵀSβ
    descent: Array  # minus half its gradient


class Step(NamedTuple):
    change: Array
    gain: float  # by how much it should lower the objective


class Factor(NamedTuple):
    """Of the kept columns of XᵀWX + S."""

    cholesky: tuple[Array, bool]
    place: Place
    observed: bool


class Stepper:
    """`kept` has the columns that are fitted, `sizes` their weighted lengths, and `inflation` their near-dependence."""

    def __init__(self, passes: Passes, columns: Sequence[str], settings: Settings, guess: Guess) -> None:
        self._passes, self._columns, self._settings, self._guess = passes, columns, settings, guess
        width = len(columns)
        self.penalty, self._is_matrix = Penalty(settings.penalty, width), settings.penalty.ndim == 2
        self.kept, self.sizes, self.inflation = np.ones(width, bool), np.zeros(width), 1.0
        self._surveyed: WlsFit | None = None
        self._factor: Factor | None = None

    def penalised(self, beta: Array) -> Array:
        """Sβ."""
        if self.inflation > _MOST_INFLATION_OF_PLAIN_PENALTY:
            return self.penalty.times(beta[:, None])[:, 0]
        product: Array = self.penalty.matrix() @ beta if self._is_matrix else self.penalty.diagonal * beta
        return product

    def find_dependent(self) -> WlsFit:
        """Under the guess's weights, since later ones may vanish in most rows. It also refuses an X with NaN."""
        if self._surveyed is None:
            self._surveyed = self._least_squares(self._guess, False)
            self.kept, self._factor = self._surveyed.kept, None
            if self._settings.dependent == "raise" and not self.kept.all():
                error = rank_deficient(np.flatnonzero(~self.kept).tolist(), self._columns)
                raise LinAlgError(_reworded(error) + _FOR_FACTORS * self._settings.from_table)
        return self._surveyed

    def by_last_factor(self, point: Point) -> Step | None:
        """A step that spares XᵀWX."""
        if self._factor is None:
            return None
        change = np.zeros(len(self.kept))
        change[self.kept] = cho_solve(self._factor.cholesky, point.descent[self.kept], check_finite=False)
        return Step(change, float(change @ point.descent))

    def by_cholesky(self, point: Point, observed: bool) -> Step | None:
        self._refresh(point.place, observed)
        return self.by_last_factor(point)

    def by_least_squares(self, point: Point, observed: bool) -> Step | None:
        """None if the weights have left too few rows to tell the columns apart."""
        place, first = point.place, self.find_dependent()
        if place is self._guess:
            return Step(first.coef, math.inf)
        fit = self._least_squares(place, observed)
        if isinstance(place, Guess):
            return Step(fit.coef, math.inf)
        if (fit.kept != self.kept).any():
            return None
        change = fit.coef - place
        return Step(change, self._passes("curvature", place, observed, change)[0] + change @ self.penalised(change))

    def inverse(self, beta: Array) -> Array:
        """Of the expected XᵀWX + S, with zeros for the dropped columns. NaN if it is singular."""
        self._refresh(beta, False)
        if self._factor is not None:
            inverse = cho_inverse(self._factor.cholesky)
            if inverse.diagonal() @ self.sizes[self.kept] ** 2 <= _MOST_INFLATION_OF_COVARIANCE:
                return self._spread(inverse)
        fit = self._least_squares(beta, False)
        return fit.inverse if (fit.kept == self.kept).all() else np.full_like(fit.inverse, np.nan)

    def edf(self, beta: Array, inverse: Array) -> float:
        """The trace of that inverse times XᵀWX: from S, which needs no pass, unless a large S would cancel."""
        terms = inverse * self.penalty.matrix() if self._is_matrix else inverse.diagonal() * self.penalty.diagonal
        if (size := np.abs(terms).sum()) > _GREATEST_TERMS:
            direct = inverse * self._passes("information", beta, False)[0]
            if np.abs(direct).sum() < size:
                return float(direct.sum())
        return float(self.kept.sum() - (terms.sum() if self.penalty else 0.0))

    def _least_squares(self, place: Place, observed: bool) -> WlsFit:
        try:
            fit = self._passes.least_squares(place, observed, self._settings.penalty)
        except ValueError as error:
            if str(error).startswith("wls: "):
                error.args = (_reworded(error),)
            raise
        self.inflation = float(np.nansum(fit.inverse.diagonal() * self.sizes**2))
        return fit

    def _refresh(self, place: Place, observed: bool) -> None:
        if self._factor is not None and self._factor.observed == observed:  # noqa: SIM102
            if self._factor.place is place or (self._settings.model.steady and not observed):
                return
        self._factor = None
        (matrix,) = self._passes("information", place, observed)
        if self._is_matrix:
            matrix += self.penalty.matrix()
        elif self.penalty:
            matrix[np.diag_indices(len(matrix))] += self.penalty.diagonal
        self.sizes = np.sqrt(np.abs(matrix.diagonal()))
        cholesky = self._factored(matrix)
        in_doubt = cholesky is None or self.inflation > _MOST_INFLATION_WITHOUT_DOUBT
        if in_doubt and not observed and self._surveyed is None and not self.find_dependent().kept.all():
            cholesky = self._factored(matrix)
        self._factor = None if cholesky is None else Factor(cholesky, place, observed)

    def _factored(self, matrix: Array) -> tuple[Array, bool] | None:
        sizes = self.sizes[self.kept]
        if not in_range(sizes):
            return None
        try:
            cholesky = cho_factor(
                matrix if self.kept.all() else matrix[np.ix_(self.kept, self.kept)], check_finite=False
            )
        except LinAlgError:
            return None
        self.inflation = _inflation(cholesky, sizes)
        return cholesky if self.inflation <= _MOST_INFLATION_OF_STEPS else None

    def _spread(self, inverse: Array) -> Array:
        if self.kept.all():
            return inverse
        whole = np.zeros((len(self.kept), len(self.kept)))
        whole[np.ix_(self.kept, self.kept)] = inverse
        return whole


def _inflation(cholesky: tuple[Array, bool], sizes: Array) -> float:
    """Roughly. With a unit diagonal, the least eigenvalue is at least the determinant over e, which often suffices."""
    root_of_determinant = float((cholesky[0].diagonal() / sizes).prod())
    if root_of_determinant > 0.1:
        return 1 / root_of_determinant**2
    probes = np.sin(np.arange(1.0, len(sizes) * _PROBES + 1) ** 2).reshape(-1, _PROBES)  # as good as random
    return float(np.abs(sizes[:, None] * cho_solve(cholesky, sizes[:, None] * probes, check_finite=False)).max())


def _reworded(error: Exception) -> str:
    return f"glm: {str(error).removeprefix('wls: ')}"
