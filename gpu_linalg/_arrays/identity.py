"""Comparing a handle whose entries are elsewhere."""

import numbers
from typing import ClassVar


class ComparedByIdentity:
    """Python's defaults would answer `handle == 0` and `if handle` without looking at any entry.

    Against None, text or another handle, identity still answers, so that lists and dicts can find a handle.
    """

    __slots__ = ()
    _noun: ClassVar[str] = "a resident array"
    _how_to_read: ClassVar[str]  # ends the messages

    def __eq__(self, other: object) -> bool:
        holds_numbers = isinstance(other, numbers.Number | list | tuple | range) or hasattr(other, "shape")
        if isinstance(other, ComparedByIdentity) or not (holds_numbers or hasattr(type(other), "__array__")):
            return NotImplemented
        raise TypeError(f"{self._noun} cannot be compared with {type(other).__name__}; {self._how_to_read}")

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise TypeError(f"{self._noun} has no truth value; write `x is not None`, or {self._how_to_read}")
