"""The passes over the rows. Each depends on its arguments alone, so it can be repeated, or made for each chunk."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._fit.glm.families import Response
from gpu_linalg._fit.glm.lazy import lazy, times
from gpu_linalg._fit.glm.model import Model
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.cross import gram
from gpu_linalg._ops.matmul import matmul

# The least weights of a step by `wls`, as shares of the expected weight and of the score. They keep the working
# response finite, and change the steps but not where they lead.
_LEAST_OF_EXPECTED, _LEAST_OF_SCORE = 1e-3, 1e-12
# A mean this near to a response of 0 or 1 no longer holds the coefficients back.
_AT_ITS_LIMIT = 1e-9


class Guess(NamedTuple):
    """In place of coefficients: means halfway between each response and `centre`. The step from it gives the first."""

    centre: float
    target: float | None = None  # if given, that step aims Xβ at this constant instead of at the responses


Place = Array | Guess
GREATEST = ("offset_extremes", "runaway", "reach", "margin")


class Terms:
    """Each row's part at one place, times its prior weight."""

    def __init__(self, model: Model, response: Response, prior: Any, eta: Any) -> None:
        self.family, self.response, self.prior, self.means = model.family, response, prior, model.link(eta)
        self.score, self.weight = (times(each, prior) for each in self.family.score_and_weight(response, self.means))

    def total(self, values: Any) -> float:
        return float(times(values, self.prior).sum())

    @lazy
    def observed(self) -> Any:
        """The curvature of half the deviance, of which `weight` is the expected value."""
        return self.weight - self.score * (self.means.bend - self.family.variance_rate(self.means))


class Rows:
    """The vectors are float64, and `Array`s if Xβ is one. `weights` and `offset` may be None.

    The results of several chunks are added, except those of the passes in `GREATEST`.
    """

    def __init__(self, model: Model, x: Any, y: Any, weights: Any, offset: Any) -> None:
        self.model, self.x, self.offset = model, x, offset
        self._response, self._prior = Response(y), 1.0 if weights is None else weights
        self._last: tuple[Place, Terms | None] | None = None

    def survey(self) -> tuple[float, float, float]:
        """Checks the vectors. Gives the number of rows that count, their weight, and their weighted responses."""
        y, model = self._response.y, self.model
        least, greatest = _finite_range(y, "y")
        if not model.family.admits(least, greatest):
            raise ValueError(f"glm: y is out of range: the {model.name} family needs values {model.family.responses}")
        if self.offset is not None:
            _finite_range(self.offset, "offset")
        if isinstance(self._prior, float):
            return len(y), len(y), float(self._within_range(y).sum())
        if _finite_range(self._prior, "weights")[0] < 0:
            raise ValueError("glm: weights must not be negative")
        return (
            float((self._prior > 0).sum()),
            float(self._prior.sum()),
            float((self._within_range(y) * self._prior).sum()),
        )

    def offset_extremes(self) -> tuple[float, float]:
        """The greatest offset, and the greatest of their negatives."""
        return (0.0, 0.0) if self.offset is None else (float(self.offset.max()), -float(self.offset.min()))

    def descent(self, place: Place) -> tuple[float, Array]:
        """The deviance, which is infinite for means out of range, and minus half its gradient."""
        if (terms := self._terms(place)) is None:
            return math.inf, np.zeros(self.x.shape[1])
        if isinstance(place, Guess):
            return 0.0, matmul(self.x.T, self._pull(place, terms, terms.weight))
        return self._deviance(terms), matmul(self.x.T, terms.score)

    def information(self, place: Place, observed: bool) -> tuple[Array]:
        terms = self._valid_terms(place)
        return (gram(self.x, self._as_vector(terms.observed if observed else terms.weight)),)

    def working(self, place: Place, observed: bool) -> tuple[Any, Any]:
        """The response and the weights whose least-squares fit is the next coefficients."""
        terms = self._valid_terms(place)
        weights = self._working_weights(terms, observed)
        return self._pull(place, terms, weights) / (weights + (weights == 0)), weights

    def curvature(self, beta: Array, observed: bool, step: Array) -> tuple[float]:
        """Along `step`, with digits that XᵀWX may lack."""
        weights = self._working_weights(self._valid_terms(beta), observed)
        return (float((weights * np.square(matmul(self.x, step))).sum()),)

    def rounding(self, beta: Array) -> tuple[float]:
        """The weighted sum of squares of what is rounded in η besides Xβ."""
        size = self.model.link.grain + (0.0 if self.offset is None else np.abs(self.offset))
        return (float((self._as_vector(self._valid_terms(beta).weight) * (size * size)).sum()),)

    def runaway(self, beta: Array, step: Array) -> tuple[float, float]:
        """The most that `step` changes an η, and the most that it does so other than towards an infinite best value."""
        y, change = self._response.y, self._where_counted(matmul(self.x, step), 0.0)
        best = self.model.link.of(self._within_range(y))
        arrived = np.abs(self._valid_terms(beta).means.mu - y) < _AT_ITS_LIMIT
        against = np.where(np.isinf(best), np.where(arrived, 0.0, -np.sign(best) * change), np.abs(change))
        return float(np.abs(change).max()), float(against.max())

    def reach(self, beta: Array, step: Array) -> tuple[float]:
        """The most that `step` changes an η, as a share of 1 + |η|."""
        shares = np.abs(matmul(self.x, step)) / (1 + np.abs(self._valid_terms(beta).means.eta))
        return (float(self._where_counted(shares, 0.0).max()),)

    def margin(self, beta: Array, any_row: bool) -> tuple[float, float]:
        """The greatest |η|, and minus its least gap to the edge of its range: in any row, or where y is on it."""
        least, greatest, eta = self.model.least_eta, self.model.greatest_eta, self._valid_terms(beta).means.eta
        gaps = np.minimum(eta - least, greatest - eta)
        if not any_row:
            best = self.model.link.of(self._within_range(self._response.y))
            gaps = np.where((best == least) | (best == greatest), gaps, math.inf)
        return float(np.abs(eta).max()), -float(self._where_counted(gaps, math.inf).min())

    def totals(self, beta: Array) -> tuple[float, float]:
        """The deviance, and Pearson's statistic if the dispersion is wanted."""
        if (terms := self._terms(beta)) is None:
            return math.inf, math.inf
        if not self.model.has_dispersion:
            return self._deviance(terms), 0.0
        return self._deviance(terms), terms.total(self.model.family.pearson(self._response, terms.means))

    def forget(self) -> None:
        """Drop all that was computed, which may have been lost with a device."""
        self._response, self._last = Response(self._response.y), None
        vars(self).pop("_counted", None)

    @lazy
    def _counted(self) -> Any:
        """Which rows have a weight, or None if all have."""
        return None if isinstance(self._prior, float) or self._prior.min() > 0 else self._prior > 0

    def _where_counted(self, values: Any, otherwise: float) -> Any:
        return values if self._counted is None else np.where(self._counted, values, otherwise)

    def _within_range(self, y: Any) -> Any:
        """A link may have fewer means than its family has responses."""
        return np.clip(y, self.model.low, self.model.high)

    def _terms(self, place: Place) -> Terms | None:
        """None if a mean is out of range."""
        if self._last is None or self._last[0] is not place:
            self._last = None  # its memory serves the next
            model, eta = self.model, self._eta(place)
            if self._counted is not None:  # the other rows' means may be anything
                eta = self._where_counted(eta, float(model.link.of(0.5)))
            too_low = model.least_eta > -math.inf and eta.min() <= model.least_eta
            too_high = model.greatest_eta < math.inf and eta.max() >= model.greatest_eta
            self._last = place, None if too_low or too_high else Terms(model, self._response, self._prior, eta)
        return self._last[1]

    def _valid_terms(self, place: Place) -> Terms:
        terms = self._terms(place)
        assert terms is not None
        return terms

    def _eta(self, place: Place) -> Any:
        if not isinstance(place, Guess):
            return matmul(self.x, place) if self.offset is None else matmul(self.x, place) + self.offset
        mu = 0.5 * self._within_range(self._response.y) + 0.5 * place.centre
        if self.model.link.name == "inverse":
            mu = np.where(mu == 0, place.centre, mu)
        return self.model.link.of(mu)

    def _deviance(self, terms: Terms) -> float:
        return 2 * terms.total(self.model.family.half_deviance(self._response, terms.means))

    def _pull(self, place: Place, terms: Terms, weights: Any) -> Any:
        """The working response times its weights."""
        if isinstance(place, Guess) and place.target is not None:
            return self._as_vector(weights) * place.target
        fitted = terms.means.eta if self.offset is None else terms.means.eta - self.offset
        return times(fitted, weights) + terms.score

    def _working_weights(self, terms: Terms, observed: bool) -> Any:
        weights = np.maximum(terms.observed, _LEAST_OF_EXPECTED * terms.weight) if observed else terms.weight
        if self.model.link.grain:  # elsewhere η has units, and no weight underflows
            weights = np.maximum(weights, _LEAST_OF_SCORE * np.abs(terms.score))
        return self._as_vector(weights)

    def _as_vector(self, weights: Any) -> Any:
        return np.full_like(self._response.y, weights) if isinstance(weights, float) else weights


def _finite_range(vector: Any, name: str) -> tuple[float, float]:
    least, greatest = float(vector.min()), float(vector.max())
    if not (math.isfinite(least) and math.isfinite(greatest)):
        raise ValueError(f"glm: {name} must not contain infs or NaNs")
    return least, greatest
