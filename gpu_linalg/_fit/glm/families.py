"""The families: each row's part in the deviance and in its derivatives by η, for a prior weight of 1."""

import math
from typing import Any

import numpy as np

from gpu_linalg._fit.glm.lazy import lazy, times
from gpu_linalg._fit.glm.links import LEAST_EXPONENT, Link


class Response:
    """The responses, with the functions of them that no step changes."""

    def __init__(self, y: Any) -> None:
        self.y = y

    @lazy
    def nonpositive(self) -> Any:
        return (self.y <= 0).astype(np.float64)

    @lazy
    def positive_part(self) -> Any:
        return np.maximum(self.y, 0.0)

    @lazy
    def log(self) -> Any:
        """0 where y has no logarithm."""
        return np.log(self.positive_part + self.nonpositive)

    @lazy
    def rest(self) -> Any:
        return 1 - self.y

    @lazy
    def entropy(self) -> Any:
        """Of a proportion."""
        return -(self.y * self.log + self.rest * np.log(self.rest + (self.rest == 0)))


class Family:
    low, high = 0.0, math.inf  # the range of the mean
    responses = "0 or more"  # for the error
    canonical = ""  # the link that makes the observed information equal the expected one
    steady = ""  # the link under which the expected information does not depend on η
    power = 1.0  # of μ in V, near a mean of 0

    def admits(self, least: float, greatest: float) -> bool:
        return least >= self.low and greatest <= self.high

    def half_deviance(self, response: Response, means: Link) -> Any:
        raise NotImplementedError

    def score_and_weight(self, response: Response, means: Link) -> tuple[Any, Any]:
        """(y − μ)μ′/V, which is minus the slope of half the deviance, and μ′²/V, its expected curvature."""
        raise NotImplementedError

    def variance_rate(self, means: Link) -> Any:
        """The slope of log V."""
        raise NotImplementedError

    def pearson(self, response: Response, means: Link) -> Any:
        """(y − μ)²/V. Only the families with a dispersion have it."""
        raise NotImplementedError


class Gaussian(Family):
    low, canonical, steady, power = -math.inf, "identity", "identity", 0.0

    def half_deviance(self, response: Response, means: Link) -> Any:
        return 0.5 * self.pearson(response, means)

    def score_and_weight(self, response: Response, means: Link) -> tuple[Any, Any]:
        return times(response.y - means.mu, means.slope), times(means.slope, means.slope)

    def variance_rate(self, means: Link) -> Any:
        return 0.0

    def pearson(self, response: Response, means: Link) -> Any:
        return np.square(response.y - means.mu)


class Binomial(Family):
    high, responses, canonical = 1.0, "from 0 to 1 (pass proportions, with the numbers of trials as weights)", "logit"

    def half_deviance(self, response: Response, means: Link) -> Any:
        return means.surprise(response.y, response.rest) - response.entropy

    def score_and_weight(self, response: Response, means: Link) -> tuple[Any, Any]:
        score = times(response.y, means.rate) - response.rest * means.rest_rate
        return score, times(means.rate, means.rest_rate)

    def variance_rate(self, means: Link) -> Any:
        return means.rate - means.rest_rate


class Tweedie(Family):
    """V is a power of μ: 1 for Poisson, 2 for gamma and 3 for the inverse Gaussian."""

    def __init__(self, power: float) -> None:
        self.power = power
        self.responses = "above 0" if power >= 2 else "0 or more"
        self.canonical = {1.0: "log", 2.0: "inverse"}.get(power, "")
        self.steady = {1.0: "sqrt", 2.0: "log"}.get(power, "")

    def admits(self, least: float, greatest: float) -> bool:
        return least > 0 if self.power >= 2 else least >= 0 or self.power < 0

    def half_deviance(self, response: Response, means: Link) -> Any:
        """In terms of log(μ/y), so that it keeps its digits where μ is near y, or the power near 1 or 2."""
        upper, lower = 2 - self.power, 1 - self.power
        gap = means.log - response.log
        if upper <= 0:
            return times(_power(response.y, upper), _box_cox(gap, upper) - _box_cox(gap, lower))
        if lower:
            gap = gap * (1 - response.nonpositive)  # it could overflow below, where it is not needed
        at_zero = times(_power(means.mu, upper), 1 / upper)
        if lower > 0:
            at_zero = at_zero - response.y * _power(means.mu, lower) / lower
        elsewhere = _power(response.positive_part, upper) * (_box_cox(gap, upper) - _box_cox(gap, lower))
        return elsewhere + response.nonpositive * at_zero

    def score_and_weight(self, response: Response, means: Link) -> tuple[Any, Any]:
        gain = times(means.rate, _power(means.mu, 1 - self.power))
        return times(response.y - means.mu, gain), times(gain, means.slope)

    def variance_rate(self, means: Link) -> Any:
        return self.power * means.rate

    def pearson(self, response: Response, means: Link) -> Any:
        return np.square((response.y - means.mu) / _power(means.mu, self.power / 2))


class NegativeBinomial(Family):
    """V is μ + αμ²."""

    def __init__(self, alpha: float) -> None:
        self.alpha = alpha

    def half_deviance(self, response: Response, means: Link) -> Any:
        """From |y − μ|, since for large counts the usual form is a small difference of large terms."""
        y, mu, alpha = response.y, means.mu, self.alpha
        less, more = np.minimum(y, mu), np.maximum(y, mu)
        gap, underflow = more - less, np.maximum(LEAST_EXPONENT - means.log, 0.0)
        of_counts = np.log1p(gap / (1 + alpha * more) / (less + response.nonpositive)) + underflow
        return np.sign(y - mu) * (y * of_counts - np.log1p(alpha * gap / (1 + alpha * less)) / alpha)

    def score_and_weight(self, response: Response, means: Link) -> tuple[Any, Any]:
        gain = means.rate / (1 + self.alpha * means.mu)
        return (response.y - means.mu) * gain, gain * means.slope

    def variance_rate(self, means: Link) -> Any:
        return times(means.rate, 2 - 1 / (1 + self.alpha * means.mu))


def _power(base: Any, exponent: float) -> Any:
    if exponent in (0, 1):
        return base if exponent else 1.0
    return 1 / base if exponent == -1 else base**exponent


def _box_cox(log: Any, exponent: float) -> Any:
    """(xᵏ − 1)/k from log x, which is its limit at k = 0."""
    return times(np.expm1(times(log, exponent)), 1 / exponent) if exponent else log
