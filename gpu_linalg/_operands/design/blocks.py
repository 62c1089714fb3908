"""The blocks of a design.

A block's arrays are its *parts*. The same blocks describe a design whatever stands for those: NumPy arrays, resident
handles, a stripe's device arrays, or positions among a call's operands, which is the *form* that a kernel keeps.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

Part = TypeVar("Part")
Other = TypeVar("Other")

# What a part's first axis counts: the design's rows, a basis's levels, or a sparse block's stored entries.
Along = Literal["rows", "levels", "entries"]


class Margin(NamedTuple, Generic[Part]):
    """`basis[codes]`. A factor has no basis: its columns are the indicators of its last `width` levels."""

    codes: Part  # n unsigned integers below `levels`, of the fewest bytes that hold them
    levels: int
    width: int
    basis: Part | None = None  # levels × width, float64

    def with_parts(self, change: Callable[[Part, Along], Other]) -> "Margin[Other]":
        codes = change(self.codes, "rows")
        return Margin(codes, self.levels, self.width, None if self.basis is None else change(self.basis, "levels"))


class Term(NamedTuple, Generic[Part]):
    """The row-wise Kronecker product of up to two margins and some numbers. The last one's columns vary fastest.

    With neither it is the intercept, and with numbers alone it is dense columns. Beside a margin they are its `by`.
    """

    margins: tuple[Margin[Part], ...] = ()
    numbers: Part | None = None  # n × `columns`, of any real type and strides
    columns: int = 1

    @property
    def width(self) -> int:
        return math.prod([margin.width for margin in self.margins]) * self.columns

    def with_parts(self, change: Callable[[Part, Along], Other]) -> "Term[Other]":
        margins = tuple([margin.with_parts(change) for margin in self.margins])
        return Term(margins, None if self.numbers is None else change(self.numbers, "rows"), self.columns)


class SparseRows(NamedTuple, Generic[Part]):
    """Compressed rows, each with its columns in order and none twice.

    Row i has the entries from `starts[i] - starts[0]` to `stops[i] - starts[0]`, so any range of rows is one too.
    """

    starts: Part
    stops: Part
    columns: Part
    values: Part
    width: int

    def with_parts(self, change: Callable[[Part, Along], Other]) -> "SparseRows[Other]":
        starts, stops = change(self.starts, "rows"), change(self.stops, "rows")
        return SparseRows(starts, stops, change(self.columns, "entries"), change(self.values, "entries"), self.width)


Block: TypeAlias = Term[Part] | SparseRows[Part]
Form: TypeAlias = tuple[Block[int], ...]


def taken_apart(blocks: Sequence[Block[Part]]) -> tuple[Form, list[Part], list[Along]]:
    """Their form, and their parts with what each lies along. A part that several blocks share is listed once."""
    positions: dict[int, int] = {}
    parts: list[Part] = []
    alongs: list[Along] = []

    def position_of(part: Part, along: Along) -> int:
        if id(part) not in positions:
            positions[id(part)] = len(parts)
            parts.append(part)
            alongs.append(along)
        return positions[id(part)]

    return tuple([block.with_parts(position_of) for block in blocks]), parts, alongs


def put_together(form: Form, parts: Sequence[Part]) -> list[Block[Part]]:
    return [block.with_parts(lambda position, _: parts[position]) for block in form]


def column_ranges(blocks: Sequence[Block[Any]]) -> list[slice]:
    """Where each block's columns lie in the design."""
    ranges, start = [], 0
    for block in blocks:
        ranges.append(slice(start, start + block.width))
        start += block.width
    return ranges
