"""What is to be fitted: a family and a link, from the names that users give, and the other settings."""

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._fit.glm.families import Binomial, Family, Gaussian, NegativeBinomial, Tweedie
from gpu_linalg._fit.glm.links import LINKS
from gpu_linalg._operands.protocol import Array

FamilyName = str | tuple[str, float]

_PLAIN: dict[str, Family] = {
    "gaussian": Gaussian(),
    "binomial": Binomial(),
    "poisson": Tweedie(1.0),
    "gamma": Tweedie(2.0),
    "inverse_gaussian": Tweedie(3.0),
}
_DEFAULT_LINKS = {"gaussian": "identity", "binomial": "logit"}
_WITHOUT_DISPERSION = ("binomial", "poisson", "negative_binomial")
_CHOICES = f"{', '.join(map(repr, _PLAIN))}, ('tweedie', power) or ('negative_binomial', alpha)"


class Model:
    def __init__(self, family: Any, link: Any) -> None:
        self.name, self.family = _family_named(family)
        kind = self.name if isinstance(self.name, str) else self.name[0]
        link = _DEFAULT_LINKS.get(kind, "log") if link is None else link
        if not isinstance(link, str) or link not in LINKS:
            raise ValueError(f"glm: link must be one of {', '.join(map(repr, LINKS))}, not {_shown(link)}")
        self.link = LINKS[link]
        self.has_dispersion = kind not in _WITHOUT_DISPERSION
        self.canonical, self.steady = link == self.family.canonical, link == self.family.steady
        # The means that both can have, and the values of η that give them.
        self.low, self.high = max(self.family.low, self.link.low), min(self.family.high, self.link.high)
        self.least_eta, self.greatest_eta = -math.inf, math.inf
        if self.low > -math.inf:
            with np.errstate(divide="ignore"):
                self.least_eta, self.greatest_eta = sorted(map(float, self.link.of(np.array([self.low, self.high]))))
        self.bounded = math.isfinite(self.least_eta) or math.isfinite(self.greatest_eta)
        # Whether the best fit may give a row an infinite mean, whatever its response.
        self.reaches_infinity = link == "inverse" and self.family.power >= 3
        # Whether a row's deviance levels off at an infinite η, though its mean then misses its response.
        self.levels_off = self.link.high < self.family.high or (link == "log" and not 1 <= self.family.power <= 2)


class Settings(NamedTuple):
    model: Model
    penalty: Array
    start: Array | None
    tol: float
    max_iter: int
    dependent: str
    from_table: bool  # whether x is one, for advice


def _family_named(family: Any) -> tuple[FamilyName, Family]:
    match family:
        case str() if family in _PLAIN:
            return str(family), _PLAIN[family]
        case ["tweedie", numbers.Real() as number]:
            power = float(number)
            if not math.isfinite(power) or 0 < power < 1:
                raise ValueError(f"glm: no Tweedie family has the power {power}; it must be 1 or more, or 0 or less")
            return ("tweedie", power), Tweedie(power) if power else Gaussian()
        case ["negative_binomial", numbers.Real() as number]:
            alpha = float(number)
            if not 0 < alpha < math.inf:
                raise ValueError(f"glm: the negative binomial's alpha must be above 0 and finite, not {alpha}")
            return ("negative_binomial", alpha), NegativeBinomial(alpha)
    raise ValueError(f"glm: family must be {_CHOICES}, not {_shown(family)}")


def _shown(value: object) -> str:
    """An argument in the wrong place may be data."""
    return repr(value) if isinstance(value, str) else f"this {type(value).__name__}"
