"""Reads operands' shapes as people type them."""

import re
from collections.abc import Sequence
from decimal import Decimal

from gpu_linalg._operands.protocol import Shape

_TIMES = re.compile(r"\s*[xX×*]\s*")
_OPERAND = re.compile(r"\((?P<round>[^()]*)\)|\[(?P<square>[^\[\]]*)\]|(?P<bare>\S+)")
_LENGTH = re.compile(r"(?!0\d)(?P<number>\d+(?:_\d+)*(?:\.\d*)?(?:e\+?\d{1,3})?)(?P<unit>[kmg]?)", re.ASCII)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+")
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


def parse_shapes(words: Sequence[str]) -> list[Shape]:
    """The shell has cut `2000 x 256` into three words, so they are read as one text."""
    text = _TIMES.sub("x", " ".join(word.strip("\"'") for word in words))
    shapes = []
    for match in _OPERAND.finditer(text):
        if match["bare"] is None:
            lengths = re.split("[,x]", (match["round"] or match["square"] or "").strip().removesuffix(","))
        elif bare := match["bare"].strip(",@"):
            lengths = _bare_lengths(bare)
        else:
            continue
        shapes.append(tuple(_length(length.strip(), match[0]) for length in lengths))
    return shapes


def _bare_lengths(text: str) -> list[str]:
    if "x" in text:
        return [part.replace(",", "") if _THOUSANDS.fullmatch(part) else part for part in text.split("x")]
    if not _THOUSANDS.fullmatch(text):
        return text.split(",")
    if ",0" not in text:  # no length starts with a zero
        raise ValueError(f"the shape {text!r} is ambiguous: write {text.replace(',', 'x')} or {text.replace(',', '')}")
    return [text.replace(",", "")]


def _length(text: str, shape: str) -> int:
    if match := _LENGTH.fullmatch(text.lower()):
        value = Decimal(match["number"]) * _UNITS[match["unit"]]
        if value >= 2**63:
            raise ValueError(f"no array can have the shape {shape!r}: {text} is too long")
        if value == int(value):
            return int(value)
    raise ValueError(f"cannot read the shape {shape!r}: write whole lengths, as in 2000000x256, 2e6x256 or 2Mx256")
