"""The functions that a device can apply to each entry, and what they cost."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpu_linalg._operands.protocol import Array

Function = Callable[..., Any]

_OF_ANY_NUMBERS = """
    cast where clip add subtract multiply negative positive absolute square sign maximum minimum fmax fmin
    equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor logical_not
    isfinite isinf isnan floor ceil trunc
"""
_OF_INTEGERS = "bitwise_and bitwise_or bitwise_xor invert"
_SHORT = "divide reciprocal sqrt fabs rint copysign signbit heaviside deg2rad rad2deg"
_COMMON = "exp log"
_LONG = """
    power float_power floor_divide remainder fmod exp2 expm1 log2 log10 log1p logaddexp logaddexp2 cbrt hypot
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh
"""
_SPECIAL = "expit logit log_expit xlogy xlog1py gammaln psi erf erfc ndtr log_ndtr ndtri"
_SYNONYMS = {"radians": "deg2rad", "degrees": "rad2deg", "conjugate": "positive"}

# By the function of map.cu that has them.
INTEGER = frozenset(f"{_OF_ANY_NUMBERS} {_OF_INTEGERS}".split())
LIGHT = frozenset(f"{_OF_ANY_NUMBERS} {_SHORT} {_COMMON}".split())
HEAVY = frozenset(f"{_LONG} {_SPECIAL}".split())

_MOST_FLOPS = 100
_FLOPS = {
    **dict.fromkeys(INTEGER | LIGHT, 1),
    **dict.fromkeys(f"{_COMMON} {_LONG}".split(), 20),
    **dict.fromkeys(_SPECIAL.split(), _MOST_FLOPS),
}


@dataclass(frozen=True, slots=True)
class Cast:
    """A copy in this type, made as assignment makes it."""

    dtype: DTypeLike

    def __call__(self, x: Any, out: Array | None = None) -> Array:
        if out is None:
            return np.array(x, self.dtype)
        out[...] = x
        return out


def name_of(function: Function) -> str:
    """For the record."""
    name = "cast" if isinstance(function, Cast) else function.__name__
    return "digamma" if name == "psi" else name


def device_name(function: Function) -> str:
    """Its name in the sets above, or "" if it is not one of theirs. Other libraries' ufuncs may have the same names."""
    if isinstance(function, Cast):
        return "cast"
    name = getattr(function, "__name__", "")
    # A library that is not imported yet cannot have made the function.
    owner = sys.modules.get("scipy.special") if name in _SPECIAL.split() else np
    if getattr(owner, name, None) is not function:
        return ""
    name = _SYNONYMS.get(name, name)
    return name if name in _FLOPS else ""


@functools.lru_cache(maxsize=256)
def knows(function: Function) -> bool:
    """Whether a device can apply it."""
    return bool(device_name(function))


def flops_of(function: Function) -> int:
    """For each entry, roughly."""
    return _FLOPS.get(device_name(function), _MOST_FLOPS)
