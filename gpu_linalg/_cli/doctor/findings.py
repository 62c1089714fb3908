"""What the doctor reports."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    name: str
    text: str
    level: Literal["ok", "note", "problem"] = "ok"  # only a problem fails the command
    fix: str = ""


def cause_of(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
