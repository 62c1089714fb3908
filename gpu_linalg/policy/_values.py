"""Turns a setting, as someone typed it in a variable, a file or code, into its one normal form."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from numbers import Integral, Real
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from gpu_linalg._signals import reraise_if_from_handler
from gpu_linalg.policy._errors import PolicyError
from gpu_linalg.policy._ops import OPS, Threshold

Mode = Literal["auto", "cpu", "gpu"]

_QUOTES = {'""', "''", "“”", "‘’"}
_ON = {"on", "true", "yes", "1"}
_OFF = {"off", "false", "no", "0"}
# Whoever types one of these after LOG= hardly wants a file of that name.
_NOT_FILE_NAMES = {"-", "all", "auto", "console", "debug", "error", "file", "info", "json", "stdout", "verbose", "warn"}
_NOT_FILE_NAMES |= {"critical", "trace", "warning"}

# A comma or a space only groups thousands: "1,5" and "0,850" may hold a decimal comma, and do not match.
_QUANTITY = re.compile(
    r"""\+?(?P<number>
        (?: (?: [1-9]\d{0,2}(?:,\d{3})+ | [1-9]\d{0,2}(?:\ \d{3})+ | \d+(?:_\d+)* ) (?:\.\d*)? | \.\d+ )
        (?: e[+-]?\d{1,3} )?
    )\ *(?P<unit>[a-z%]*)""",
    re.VERBOSE | re.ASCII,
)
_COUNT_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_SIZE_UNITS = {"b": 1, "bytes": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for ending, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
_LARGEST_PERCENTAGE = 100
_LEAST_BARE_BYTES = 2**20  # a smaller number with no unit may well be meant as MB or GB


def unquoted(text: str) -> str:
    """The text without the spaces and quotes that a shell or an env file left around it."""
    text = text.strip().lstrip("\ufeff")
    while len(text) >= 2 and text[0] + text[-1] in _QUOTES:
        text = text[1:-1].strip()
    return text


def is_unset(value: object) -> bool:
    return isinstance(value, str) and not unquoted(value)


def _word(value: object) -> str:
    """A scalar as lower-case text, so that code, files and variables share one grammar."""
    if not isinstance(value, str | Real | Decimal | np.bool_):
        raise ValueError
    return " ".join(unquoted(str(value)).lower().split())


def _quantity(word: str) -> tuple[Decimal, str]:
    match = _QUANTITY.fullmatch(word)
    if match is None:
        raise ValueError("it is ambiguous, as a comma may only group thousands" if "," in word else "")
    return Decimal(re.sub("[, _]", "", match["number"])), match["unit"]


def _mode(value: object) -> str:
    if (word := _word(value)) not in ("auto", "cpu", "gpu"):
        raise ValueError
    return word


def _devices(value: object) -> str | tuple[int, ...]:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        words = [_word(item) for item in value]
    else:
        words = re.split(" ?, ?| ", _word(value).strip("[]() ").removesuffix(",").strip())
    if words == ["all"]:
        return "all"
    if not words or not all(word.isascii() and word.isdigit() for word in words):
        raise ValueError
    return tuple(int(word) for word in words)


def _threshold(value: object) -> Threshold:
    word = _word(value)
    if word == "auto":
        return "auto"
    if word.removeprefix("+") in ("inf", "infinity"):
        return math.inf
    if word in ("on", "off"):
        raise ValueError("it is ambiguous, as it could be said of the threshold or of the GPU")
    number, unit = _quantity(word)
    if unit not in _COUNT_UNITS:
        raise ValueError
    return float(number * _COUNT_UNITS[unit])


def _share(number: Decimal, unit: str) -> float:
    share = number / 100 if unit == "%" else number
    if unit not in ("", "%") or share > 1:
        raise ValueError
    return float(share)


def _memory_limit(value: object) -> float | int:
    if isinstance(value, Integral) and int(value) > _LARGEST_PERCENTAGE:
        return int(value)
    number, unit = _quantity(_word(value))
    if unit in _SIZE_UNITS:
        if (size := int(number * _SIZE_UNITS[unit])) <= _LARGEST_PERCENTAGE:
            raise ValueError("no work fits in so little")
        return size
    if not unit and number > 1:
        if number < _LEAST_BARE_BYTES:
            raise ValueError("it is ambiguous without a unit")
        return int(number)
    if (share := _share(number, unit)) == 0:
        raise ValueError("no work fits in so little")
    return share


def byte_count(text: str) -> int:
    """A size, where a number without a unit is bytes. Raises `ValueError`."""
    number, unit = _quantity(_word(text))
    if (unit or "b") not in _SIZE_UNITS or (not unit and number != int(number)):
        raise ValueError
    return int(number * _SIZE_UNITS[unit or "b"])


def _switch(value: object) -> bool:
    if (word := _word(value)) not in _ON | _OFF:
        raise ValueError
    return word in _ON


def _verify(value: object) -> float:
    word = _word(value)
    return float(word in _ON) if word in _ON | _OFF else _share(*_quantity(word))


def absolute_path(path: str | os.PathLike[str]) -> Path:
    """Fixed now, so that a later change of directory does not move it."""
    if "\0" in os.fsdecode(path):
        raise ValueError("a path cannot hold a NUL character")
    try:
        return Path(os.fsdecode(path)).expanduser().absolute()
    except (RuntimeError, OSError) as error:  # no such home, or the working directory is gone
        reraise_if_from_handler(error)
        raise ValueError(f"the path cannot be resolved ({error})") from None


def _log(value: object) -> str:
    if isinstance(value, os.PathLike):
        return str(absolute_path(value))
    word = "off" if value is None else _word(value)
    if word in _OFF or word == "none":
        return "off"
    if word in _ON or word == "stderr":
        return "stderr"
    if not isinstance(value, str):
        raise ValueError
    if word in _NOT_FILE_NAMES or word.isdigit():
        raise ValueError(f"it is ambiguous (for a file of that name, write ./{unquoted(value)})")
    return str(absolute_path(unquoted(value)))


class _Grammar(NamedTuple):
    parse: Callable[[object], object]  # raises ValueError, with the cause if "not allowed" does not say enough
    allowed: str


_THRESHOLD = _Grammar(_threshold, "auto, or a number from 0 (always the GPU) to inf (never), such as 1e8 or 100M")

SETTINGS: dict[str, _Grammar] = {
    "mode": _Grammar(_mode, "auto, cpu or gpu"),
    "devices": _Grammar(_devices, "all, or ordinals such as 0 or 0,2 (for no device, set the mode to cpu)"),
    **{f"{op}_min_flops": _THRESHOLD for op in OPS},
    **{routing.min_rows: _THRESHOLD for routing in OPS.values() if routing.min_rows},
    "memory_limit": _Grammar(_memory_limit, "a share above 0 and up to 1, such as 0.85 or 85%, or a size such as 8GiB"),
    "deterministic": _Grammar(_switch, "on or off (also true or false, yes or no, 1 or 0)"),
    "verify": _Grammar(_verify, "off, on, or a share from 0 to 1, such as 0.01 or 1%"),
    "log": _Grammar(_log, "off, stderr, or the path of a file"),
}


def parse(field: str, value: object, label: str | None = None) -> object:
    """The normal form of a field's value. An error calls the setting `label`, the name its author knows it by."""
    grammar = SETTINGS[field]
    try:
        return grammar.parse(value)
    except ValueError as error:
        reraise_if_from_handler(error)
        cause = f": {error}" if str(error) else ""
        raise PolicyError(f"{label or field}={value!r} is not allowed{cause}. Use {grammar.allowed}.") from None
