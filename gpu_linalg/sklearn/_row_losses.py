"""Each row's loss, and its derivatives by the linear predictor η, in steps that an `Array` does where its rows lie.

The losses drop the same constants as scikit-learn's, since its solvers stop on relative changes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

# Up to here the exponential is finite, and so is a sum of many.
_LARGEST_EXPONENT = 600.0


class Terms(NamedTuple):
    """`curvature` computes the second derivative, which only Newton's method needs."""

    loss: Any
    slope: Any
    curvature: Callable[[], Any]


Loss = Callable[[Any], Terms]


def binomial(sign: Any) -> Loss:
    """`sign` is −1 in the second class and 1 in the first, so that no term is a difference."""

    def terms(eta: Any) -> Terms:
        against = sign * eta
        odds = np.exp(np.minimum(against, _LARGEST_EXPONENT))
        total = 1 + odds
        wrong = odds / total
        return Terms(np.maximum(np.log1p(odds), against), sign * wrong, lambda: wrong / total)

    return terms


def multinomial(member: Any) -> Loss:
    """`member` marks each row's class. In place of a curvature come the probabilities, which determine it."""
    ones = np.ones(member.shape[1])  # a product sums short rows faster than a reduction does

    def terms(eta: Any) -> Terms:
        if not max(-eta.min(), eta.max()) < _LARGEST_EXPONENT:
            eta = eta - eta.max(axis=1, keepdims=True)
        odds = np.exp(eta)
        total = odds @ ones
        probabilities = odds / total[:, None]
        return Terms(np.log(total) - (member * eta) @ ones, probabilities - member, lambda: probabilities)

    return terms


def tweedie_with_log_link(y: Any, power: float) -> Loss:
    def normal(eta: Any) -> Terms:
        mean = np.exp(eta)
        residual = mean - y
        return Terms(0.5 * np.square(residual), mean * residual, lambda: mean * (mean + residual))

    def poisson(eta: Any) -> Terms:
        mean = np.exp(eta)
        return Terms(mean - y * eta, mean - y, lambda: mean)

    def gamma(eta: Any) -> Terms:
        ratio = y * np.exp(-eta)
        return Terms(eta + ratio, 1 - ratio, lambda: ratio)

    def other(eta: Any) -> Terms:
        a, b = 2 - power, 1 - power
        fitted, seen = np.exp(a * eta), y * np.exp(b * eta)
        return Terms(fitted / a - seen / b, fitted - seen, lambda: a * fitted - b * seen)

    return {0.0: normal, 1.0: poisson, 2.0: gamma}.get(power, other)


def tweedie_with_identity_link(y: Any, power: float) -> Loss:
    def normal(mean: Any) -> Terms:
        residual = mean - y
        return Terms(0.5 * np.square(residual), residual, lambda: np.ones_like(residual))

    def other(mean: Any) -> Terms:
        precision = np.power(mean, -power)
        loss = _half_deviance(y, mean, power)
        return Terms(loss, precision * (mean - y), lambda: precision * (1 - power + power * y / mean))

    return normal if power == 0 else other


def _half_deviance(y: Any, mean: Any, power: float) -> Any:
    if power == 1:
        return np.where(y > 0, y * np.log(y / mean), 0.0) + mean - y
    if power == 2:
        return np.log(mean / y) + y / mean - 1
    a, b = 2 - power, 1 - power
    saturated = np.where(y > 0, np.power(y, a), 0.0) / (a * b)
    return np.power(mean, b) * (mean / a - y / b) + saturated
