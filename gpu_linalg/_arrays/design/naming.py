"""The names of a design's columns. Each is made when it is asked for, since a factor may have millions."""

import bisect
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

# A variable and its labels, as in `region[north]`. With no variable the labels stand alone.
Axis = tuple[str | None, Any]
# Neighbouring columns: every combination of some axes, the last varying fastest.
Axes = tuple[Axis, ...]
# A number counts columns without a name, which are called after their positions.
Naming = Axes | int

_SHOWN = 20


def named(*names: str | None) -> Axes:
    return ((None, names),)


class Columns(Sequence[str]):
    """It equals, and is pickled as, a list of the names."""

    def __init__(self, namings: Sequence[Naming]) -> None:
        self._namings = namings
        self._starts = [0, *itertools.accumulate(map(_count, namings))]

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self._name_at(position) for position in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"the design has {len(self):,} columns, so none is at {index}")
        return self._name_at(operator.index(index) % len(self))

    def __iter__(self) -> Iterator[str]:
        return map(self._name_at, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Columns | list | tuple):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        if len(self) <= _SHOWN:
            return repr(list(self))
        return f"{repr(self[: _SHOWN - 1])[:-1]}, ..., {self[-1]!r}]"

    def _name_at(self, position: int) -> str:
        which = bisect.bisect_right(self._starts, position) - 1
        naming, rest = self._namings[which], position - self._starts[which]
        if isinstance(naming, int):
            return f"x{position}"
        words = []
        for variable, labels in reversed(naming):
            rest, own = divmod(rest, len(labels))
            label = f"x{position}" if labels[own] is None else _text_of(labels[own])
            words.append(label if variable is None else f"{variable}[{label}]")
        return ":".join(reversed(words))


def _text_of(label: object) -> str:
    """A date is shown without the zeros of its unit."""
    return str(np.datetime_as_string(label, "auto") if isinstance(label, np.datetime64) else label)


def _count(naming: Naming) -> int:
    return naming if isinstance(naming, int) else math.prod([len(labels) for _, labels in naming])
