"""A design's blocks as axes, and the parts of a matrix that belong to them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpu_linalg._backends.device.array import ITEM_BYTES, DeviceArray
from gpu_linalg._operands.design.blocks import Block, Margin, SparseRows, Term, column_ranges
from gpu_linalg._ops.design.device.axes import Axis, Kind, Source

# Blocks of fewer numbers than this are read together, up to so many of them.
NARROW_COLUMNS = 8
_PANEL_ARRAYS = 24


class Strip(NamedTuple):
    """The columns from `start` on, which are the row-wise Kronecker product of the axes."""

    start: int
    axes: tuple[Axis, ...]

    @property
    def width(self) -> int:
        return math.prod([axis.size for axis in self.axes])

    @property
    def numbers(self) -> DeviceArray | None:
        """The matrix that it is, if it is just one."""
        if len(self.axes) != 1 or self.axes[0].source.kind != Kind.NUMBERS or len(self.axes[0].source.arrays) > 1:
            return None
        matrix: DeviceArray = self.axes[0].source.arrays[0]
        return matrix


def strips_of(blocks: Sequence[Block[DeviceArray]]) -> list[Strip]:
    placed = zip(blocks, column_ranges(blocks), strict=True)
    return [Strip(columns.start, _axes_of(block)) for block, columns in placed if block.width]


def rows_in(strips: Sequence[Strip]) -> int:
    """No design is only intercepts by the time that it gets here."""
    return int(next(axis.source.arrays[0].shape[0] for strip in strips for axis in strip.axes))


def in_panels(strips: Sequence[Strip]) -> list[Strip]:
    """Narrow blocks of numbers become parts of one source, so that a table takes them all in one pass over the rows."""
    narrow = {strip.start: strip.numbers for strip in strips if strip.numbers and strip.width < NARROW_COLUMNS}
    starts, joined = list(narrow), [strip for strip in strips if strip.start not in narrow]
    for position in range(0, len(starts), _PANEL_ARRAYS):
        members = {start: narrow[start] for start in starts[position : position + _PANEL_ARRAYS]}
        panel = Source(Kind.NUMBERS, sum([matrix.shape[1] for matrix in members.values()]), tuple(members.values()))
        first = 0
        for start, matrix in members.items():
            run = Strip(start, (Axis(panel, first, 0),))
            if first and joined[-1].start + joined[-1].width == start:
                run = joined.pop()
            joined.append(Strip(run.start, (run.axes[0]._replace(size=run.width + matrix.shape[1]),)))
            first += matrix.shape[1]
    return sorted(joined, key=lambda strip: strip.start)


def part_of(matrix: DeviceArray, *strips: Strip) -> DeviceArray:
    """Where its first dimensions meet the strips' columns, with each of those split into its strip's axes."""
    address, shape, strides = matrix.address, [], []
    for strip, stride in zip(strips, matrix.strides, strict=False):
        address += strip.start * stride * ITEM_BYTES
        step = strip.width * stride
        for axis in strip.axes:
            step //= axis.size
            shape.append(axis.size)
            strides.append(step)
    return DeviceArray(address, (*shape, *matrix.shape[len(strips) :]), (*strides, *matrix.strides[len(strips) :]))


def _axes_of(block: Block[DeviceArray]) -> tuple[Axis, ...]:
    if isinstance(block, SparseRows):
        return (Source(Kind.ENTRIES, block.width, (block.starts, block.stops, block.columns, block.values)).whole,)
    return (*map(_axis_of, block.margins), *_axes_of_numbers(block))


def _axis_of(margin: Margin[DeviceArray]) -> Axis:
    if margin.basis is not None:
        return Source(Kind.BASIS, margin.width, (margin.codes, margin.basis)).whole
    return Axis(Source(Kind.KEY, margin.levels, (margin.codes,)), margin.levels - margin.width, margin.width)


def _axes_of_numbers(term: Term[DeviceArray]) -> tuple[Axis, ...]:
    return () if term.numbers is None else (Source(Kind.NUMBERS, term.columns, (term.numbers,)).whole,)
