"""Quantities and tables as plain text."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

Namer = Callable[[str, int], str]


def _scaled(value: float, units: Sequence[str]) -> str:
    for unit in units[:-1]:
        if abs(value) < 999.5:
            return f"{value:.3g} {unit}"
        value /= 1000
    return f"{value:.3g} {units[-1]}"


def duration(seconds: float) -> str:
    if seconds == 0:
        return "0 s"
    if not math.isfinite(seconds) or abs(seconds) >= 999.5:
        return f"{seconds:,.0f} s"
    # "us", since a console that is not UTF-8 may refuse the micro sign.
    return _scaled(seconds * 1e9, ("ns", "us", "ms", "s"))


def size(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB", "TB", "PB"))


def number(value: float, digits: int = 3) -> str:
    """Whole below a million, else in the exponent form that settings accept."""
    if not math.isfinite(value):
        return str(value)
    if abs(value) < 1e6 and value == int(value):
        return f"{int(value):,}"
    return f"{value:.{digits}g}".replace("e+0", "e").replace("e+", "e")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shapes(operands: Iterable[Iterable[int]]) -> str:
    return ", ".join("x".join(map(str, shape)) or "scalar" for shape in operands)


def printable(text: str) -> str:
    """Spell out control characters, so that foreign text cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def table(rows: Sequence[Sequence[str]], text_columns: int) -> list[str]:
    """Align the first `text_columns` to the left and the figures after them to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def site_namer(files: set[str]) -> Namer:
    """Names a site as "fit.py:41", with the whole path only where two files share a name."""

    def base(file: str) -> str:
        return file.replace("\\", "/").rpartition("/")[2]  # the log may come from another system

    uses = Counter(map(base, files))

    def name(file: str, line: int) -> str:
        shown = (file if uses[base(file)] > 1 else base(file)) or "(unknown)"
        return f"{shown}:{line}" if line else shown

    return name
