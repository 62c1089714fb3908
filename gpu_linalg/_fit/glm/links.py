"""The links. An instance holds η, a NumPy array or an `Array`, and gives the functions of it that families ask for."""

import math
from typing import Any, ClassVar

import numpy as np

from gpu_linalg._fit.glm.lazy import lazy, times
from gpu_linalg._loading import load

# Below this, exp(η) has no reciprocal.
LEAST_EXPONENT = -700.0


class Link:
    """Logarithms and their slopes stay accurate where μ itself has rounded to 0 or 1."""

    name: ClassVar[str]
    low: ClassVar[float] = 0.0  # the range of the means that it can give
    high: ClassVar[float] = math.inf
    grain: ClassVar[float] = 1.0  # rounding μ is like changing η by this many ε, even where η is 0
    mu: Any
    rate: Any  # the slope of log μ
    bend: Any  # μ″ / μ′

    def __init__(self, eta: Any) -> None:
        self.eta = eta

    @staticmethod
    def of(mu: Any) -> Any:
        """The η that gives this mean."""
        raise NotImplementedError

    @lazy
    def slope(self) -> Any:
        return times(self.rate, self.mu)

    @lazy
    def log(self) -> Any:
        return np.log(self.mu)

    @lazy
    def log_rest(self) -> Any:
        """log(1 − μ)."""
        return np.log1p(-self.mu)

    @lazy
    def rest_rate(self) -> Any:
        """The slope of −log(1 − μ)."""
        return self.slope / (1 - self.mu)

    def surprise(self, y: Any, rest: Any) -> Any:
        """−y log μ − (1 − y) log(1 − μ)."""
        return -(y * self.log + rest * self.log_rest)


class Identity(Link):
    name, low, grain = "identity", -math.inf, 0.0
    slope: Any = 1.0
    bend = 0.0

    @staticmethod
    def of(mu: Any) -> Any:
        return mu

    @lazy
    def mu(self) -> Any:
        return self.eta

    @lazy
    def rate(self) -> Any:
        return 1 / self.eta


class Log(Link):
    name, rate, bend = "log", 1.0, 1.0

    @staticmethod
    def of(mu: Any) -> Any:
        return np.log(mu)

    @lazy
    def mu(self) -> Any:
        return np.exp(np.maximum(self.eta, LEAST_EXPONENT))

    @lazy
    def log(self) -> Any:
        return self.eta


class Inverse(Link):
    name, low, grain = "inverse", -math.inf, 0.0

    @staticmethod
    def of(mu: Any) -> Any:
        return np.divide(1.0, mu)

    @lazy
    def mu(self) -> Any:
        return 1 / self.eta

    @lazy
    def rate(self) -> Any:
        return -self.mu

    @lazy
    def bend(self) -> Any:
        return -2 * self.mu


class Sqrt(Link):
    name, grain = "sqrt", 0.0

    @staticmethod
    def of(mu: Any) -> Any:
        return np.sqrt(mu)

    @lazy
    def mu(self) -> Any:
        return np.square(self.eta)

    @lazy
    def rate(self) -> Any:
        return 2 / self.eta

    @lazy
    def bend(self) -> Any:
        return 1 / self.eta


class Logit(Link):
    name, high = "logit", 1.0

    @staticmethod
    def of(mu: Any) -> Any:
        return np.log(mu) - np.log1p(-mu)

    @lazy
    def _odds(self) -> Any:
        return np.exp(np.clip(self.eta, LEAST_EXPONENT, -LEAST_EXPONENT))

    @lazy
    def mu(self) -> Any:
        return self._odds / (1 + self._odds)

    @lazy
    def rate(self) -> Any:
        return self.mu / self._odds

    @lazy
    def rest_rate(self) -> Any:
        return self.mu

    @lazy
    def log(self) -> Any:
        return np.log(self.mu) + np.minimum(self.eta - LEAST_EXPONENT, 0.0)

    @lazy
    def bend(self) -> Any:
        return self.rate - self.mu

    def surprise(self, y: Any, rest: Any) -> Any:
        return np.maximum(self.eta, 0.0) - y * self.eta - np.log1p(-np.minimum(self.mu, self.rate))


class Probit(Link):
    name, high = "probit", 1.0

    @staticmethod
    def of(mu: Any) -> Any:
        return load("scipy.special").ndtri(mu)

    @lazy
    def _log_density(self) -> Any:
        return -0.5 * np.square(self.eta) - math.log(2 * math.pi) / 2

    @lazy
    def mu(self) -> Any:
        return load("scipy.special").ndtr(self.eta)

    @lazy
    def rate(self) -> Any:
        return np.exp(self._log_density - self.log)

    @lazy
    def rest_rate(self) -> Any:
        return np.exp(self._log_density - self.log_rest)

    @lazy
    def log(self) -> Any:
        return load("scipy.special").log_ndtr(self.eta)

    @lazy
    def log_rest(self) -> Any:
        return load("scipy.special").log_ndtr(self.bend)

    @lazy
    def bend(self) -> Any:
        return -self.eta


class Cloglog(Link):
    name, high = "cloglog", 1.0

    @staticmethod
    def of(mu: Any) -> Any:
        return np.log(-np.log1p(-mu))

    @lazy
    def mu(self) -> Any:
        return -np.expm1(self.log_rest)

    @lazy
    def rate(self) -> Any:
        return self.rest_rate / np.expm1(self.rest_rate)

    @lazy
    def rest_rate(self) -> Any:
        return np.exp(np.clip(self.eta, LEAST_EXPONENT, -LEAST_EXPONENT))

    @lazy
    def log(self) -> Any:
        return np.log(self.mu) + np.minimum(self.eta - LEAST_EXPONENT, 0.0)

    @lazy
    def log_rest(self) -> Any:
        return -self.rest_rate

    @lazy
    def bend(self) -> Any:
        return 1 - self.rest_rate


LINKS: dict[str, type[Link]] = {link.name: link for link in (Identity, Log, Logit, Probit, Cloglog, Inverse, Sqrt)}
