"""A design's blocks as axes, and the parts of a matrix that belong to them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpu_linalg._backends.device.array import ITEM_BYTES, DeviceArray
from gpu_linalg._operands.design.blocks import Block, Margin, SparseRows, Term, column_ranges
from gpu_linalg._ops.design.device.axes import Axis, Kind, Source
from gpu_linalg._ops.design.device.tabulate import NARROW_PAIR

# Blocks of fewer numbers than this are read together, in panels.
NARROW_COLUMNS = 8
_PANEL_COLUMNS = NARROW_PAIR // 2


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
    panels: list[dict[int, DeviceArray]] = []
    joined, free = [], 0
    for strip in strips:
        if not strip.numbers or strip.width >= NARROW_COLUMNS:
            joined.append(strip)
            continue
        if strip.width > free:
            panels.append({})
            free = _PANEL_COLUMNS
        panels[-1][strip.start] = strip.numbers
        free -= strip.width
    joined += [run for panel in panels for run in _runs_in(panel)]
    return sorted(joined, key=lambda strip: strip.start)


def _runs_in(panel: dict[int, DeviceArray]) -> list[Strip]:
    """Its matrices are listed under their first columns. Those that adjoin in the design make one strip."""
    source = Source(Kind.NUMBERS, sum([matrix.shape[1] for matrix in panel.values()]), tuple(panel.values()))
    runs: list[Strip] = []
    taken = 0
    for start, matrix in panel.items():
        before = runs.pop().width if runs and runs[-1].start + runs[-1].width == start else 0
        runs.append(Strip(start - before, (Axis(source, taken - before, before + matrix.shape[1]),)))
        taken += matrix.shape[1]
    return runs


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
