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


# Of the response and η, which have the same shape.
Loss = Callable[[Any, Any], Terms]


def binomial(sign: Any, eta: Any) -> Terms:
    """`sign` is −1 in the second class and 1 in the first, so that no term is a difference."""
    against = sign * eta
    odds = np.exp(np.minimum(against, _LARGEST_EXPONENT))
    total = 1 + odds
    wrong = odds / total
    return Terms(np.maximum(np.log1p(odds), against), sign * wrong, lambda: wrong / total)


def multinomial(member: Any, eta: Any) -> Terms:
    """`member` marks each row's class. In place of a curvature come the probabilities, which determine it."""
    if not max(-eta.min(), eta.max()) < _LARGEST_EXPONENT:
        eta = eta - eta.max(axis=1, keepdims=True)
    odds = np.exp(eta)
    total = row_sums(odds)
    probabilities = odds / total[:, None]
    return Terms(np.log(total) - row_sums(member * eta), probabilities - member, lambda: probabilities)


def row_sums(matrix: Any) -> Any:
    """A product sums short rows faster than a reduction does."""
    return matrix @ np.ones(matrix.shape[1])


def tweedie_with_log_link(y: Any, eta: Any, power: float) -> Terms:
    if power == 0:
        mean = np.exp(eta)
        residual = mean - y
        return Terms(0.5 * np.square(residual), mean * residual, lambda: mean * (mean + residual))
    if power == 1:
        mean = np.exp(eta)
        return Terms(mean - y * eta, mean - y, lambda: mean)
    if power == 2:
        ratio = y * np.exp(-eta)
        return Terms(eta + ratio, 1 - ratio, lambda: ratio)
    a, b = 2 - power, 1 - power
    fitted, seen = np.exp(a * eta), y * np.exp(b * eta)
    return Terms(fitted / a - seen / b, fitted - seen, lambda: a * fitted - b * seen)


def tweedie_with_identity_link(y: Any, mean: Any, power: float) -> Terms:
    residual = mean - y
    if power == 0:
        return Terms(0.5 * np.square(residual), residual, lambda: np.ones_like(residual))
    precision = np.power(mean, -power)
    loss = _half_deviance(y, mean, power)
    return Terms(loss, precision * residual, lambda: precision * (1 - power + power * y / mean))


def _half_deviance(y: Any, mean: Any, power: float) -> Any:
    if power == 1:
        return np.where(y > 0, y * np.log(y / mean), 0.0) + mean - y
    if power == 2:
        return np.log(mean / y) + y / mean - 1
    a, b = 2 - power, 1 - power
    saturated = np.where(y > 0, np.power(y, a), 0.0) / (a * b)
    return np.power(mean, b) * (mean / a - y / b) + saturated
