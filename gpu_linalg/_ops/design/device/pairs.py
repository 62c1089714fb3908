"""One block of XᵀWY: the table that it needs, and the folds that make it from a table."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from gpu_linalg._backends.device.array import ITEM_BYTES, DeviceArray
from gpu_linalg._ops.design.device.axes import Axis, Kind, Source, key_of
from gpu_linalg._ops.design.device.fold import Fold
from gpu_linalg._ops.design.device.queueing import Shelf
from gpu_linalg._ops.design.device.tabulate import Table

# What takes as long as one atomic addition: additions to adjoining cells, and the terms of a fold.
_LANES_AT_ONCE, _TERMS_AT_ONCE = 4, 8

# Names a dimension of a fold: a source's places, or the columns of the basis at this position among the axes.
Label = Source | int


class Pair(NamedTuple):
    axes: tuple[Axis, ...]  # those of both strips
    block: DeviceArray  # of the result, with a dimension for each axis
    late: tuple[int, ...] = ()  # the bases that are applied to the table. The others are gathered for each row.

    @property
    def sources(self) -> list[Source]:
        """Of its table. Strips that have the same codes share that axis."""
        sources = [key_of(axis.source) if i in self.late else axis.source for i, axis in enumerate(self.axes)]
        return list(dict.fromkeys(sources))

    @property
    def cells(self) -> int:
        return math.prod([source.size for source in self.sources])

    @property
    def interim_cells(self) -> int:
        """At most, between its folds."""
        return sum([math.prod(map(self._size_of, labels)) for labels in self.interim_labels()])

    def interim_labels(self) -> Iterator[list[Label]]:
        """The dimensions that are left after each basis but the last."""
        direct = [axis.source for position, axis in enumerate(self.axes) if position not in self.late]
        for done in range(1, len(self.late)):
            pending = [key_of(self.axes[position].source) for position in self.late[done:]]
            yield list(dict.fromkeys([*self.late[:done], *direct, *pending]))

    def _size_of(self, label: Label) -> int:
        return self.axes[label].size if isinstance(label, int) else label.size


def cheapest_pair(axes: tuple[Axis, ...], block: DeviceArray, rows: int, room: int) -> Pair:
    """If no way fits in `room` cells, every basis is gathered: such a table can be made a window at a time."""
    axes = _told_apart(axes)
    bases = [position for position, axis in enumerate(axes) if axis.source.kind == Kind.BASIS]
    if not bases:
        return Pair(axes, block)
    choices = [late for count in range(1, len(bases) + 1) for late in itertools.combinations(bases, count)]
    pairs = [Pair(axes, block, late) for late in choices]
    fitting = [pair for pair in pairs if max(pair.cells, pair.interim_cells) <= room]
    return min([Pair(axes, block), *fitting], key=lambda pair: _cost(pair, rows))


def _told_apart(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    sources = [axis.source for axis in axes]
    twins = [
        0 if source.kind == Kind.KEY else sources[:position].count(source) for position, source in enumerate(sources)
    ]
    return tuple(
        [
            axis._replace(source=axis.source._replace(twin=twin)) if twin else axis
            for axis, twin in zip(axes, twins, strict=True)
        ]
    )


def _cost(pair: Pair, rows: int) -> float:
    lanes = math.prod([source.size for source in pair.sources if source.kind >= Kind.BASIS])
    terms = (pair.cells + pair.interim_cells) * max([pair.axes[position].size for position in pair.late], default=1)
    return rows * (1 + lanes / _LANES_AT_ONCE) + terms / _TERMS_AT_ONCE


class _View(NamedTuple):
    address: int
    strides: dict[Label, int]

    def over(self, sizes: dict[Label, int]) -> DeviceArray:
        return DeviceArray(self.address, tuple(sizes.values()), tuple([self.strides.get(label, 0) for label in sizes]))


def folds_of(pair: Pair, table: Table, interim: Shelf) -> list[Fold]:
    """They add to the pair's block what the table has of it: one for each late basis, or else just one."""
    ranges = {source: range(first, first + size) for source, first, size in table.axes}
    for position, (source, first, size) in enumerate(pair.axes):
        if position not in pair.late:
            ranges[source] = range(max(ranges[source].start, first), min(ranges[source].stop, first + size))
    if not all(ranges.values()):
        return []
    sizes: dict[Label, int] = {source: len(places) for source, places in ranges.items()}
    sizes |= {position: pair.axes[position].size for position in pair.late}
    sums, block = _view_of_table(table, ranges), _view_of_block(pair, ranges)
    if not pair.late:
        return [Fold(sums.over(sizes), None, block.over(sizes), adds=True, of_sums=True)]

    targets = []
    for labels in pair.interim_labels():
        taken = interim.take([sizes[label] for label in labels])
        targets.append(_View(taken.address, dict(zip(labels, taken.strides, strict=True))))
    folds = []
    for position, target in zip(pair.late, [*targets, block], strict=True):
        key, values = key_of(pair.axes[position].source), pair.axes[position].source.arrays[1]
        down, across = values.strides
        basis = _View(values.address + ranges[key].start * down * ITEM_BYTES, {key: down, position: across})
        own = {label: sizes[label] for label in (*sums.strides, position)}
        folds.append(Fold(sums.over(own), basis.over(own), target.over(own), adds=target is block, of_sums=True))
        sums = target
    return folds


def _view_of_table(table: Table, ranges: dict[Source, range]) -> _View:
    window = table.sums.cut(
        [(ranges[source].start - first, ranges[source].stop - first) for source, first, _ in table.axes]
    )
    return _View(window.address, dict(zip(ranges, window.strides, strict=True)))


def _view_of_block(pair: Pair, ranges: dict[Source, range]) -> _View:
    """Two factors of the same codes reach only a diagonal, so their strides add up."""
    address = pair.block.address
    strides: dict[Label, int] = {}
    for position, ((source, first, _), stride) in enumerate(zip(pair.axes, pair.block.strides, strict=True)):
        if position in pair.late:
            strides[position] = stride
        else:
            address += (ranges[source].start - first) * stride * ITEM_BYTES
            strides[source] = strides.get(source, 0) + stride
    return _View(address, strides)
