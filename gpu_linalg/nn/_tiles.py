"""Boxes that cover an array, and the tiles of a convolution."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpu_linalg._backends.host.layout import ceil_div
from gpu_linalg._operands.protocol import Shape
from gpu_linalg.nn._window import Axis, Window


class Boxes:
    """Of at most `most` entries and about one size, in C order. A list of them could outgrow the workspace."""

    def __init__(self, shape: Shape, most: int) -> None:
        self._shape, self.steps = shape, [1] * len(shape)
        for axis, size in reversed(list(enumerate(shape))) if all(shape) else ():
            self.steps[axis] = ceil_div(size, ceil_div(size, max(most, 1)))
            most //= size
        self._counts = [ceil_div(size, step) for size, step in zip(shape, self.steps, strict=True)]

    def __len__(self) -> int:
        return math.prod(self._counts)

    def __getitem__(self, number: int) -> list[slice]:
        parts: list[slice] = []
        for size, step, count in zip(self._shape[::-1], self.steps[::-1], self._counts[::-1], strict=True):
            number, position = divmod(number, count)
            parts.insert(0, slice(position * step, min((position + 1) * step, size)))
        return parts

    def __iter__(self) -> Iterator[list[slice]]:
        return map(self.__getitem__, range(len(self)))


class Tile(NamedTuple):
    groups: slice
    batch: slice
    places: tuple[slice, ...]

    @classmethod
    def of(cls, box: list[slice]) -> "Tile":
        return cls(box[0], box[1], tuple(box[2:]))

    @property
    def group_count(self) -> int:
        return int(self.groups.stop - self.groups.start)

    @property
    def shape(self) -> Shape:
        """Without the groups."""
        return tuple([part.stop - part.start for part in (self.batch, *self.places)])

    def at(self, width: int) -> tuple[Any, ...]:
        """Its index in an array with `width` channels in each group."""
        return self.batch, slice(self.groups.start * width, self.groups.stop * width), *self.places

    def reads(self, window: Window) -> tuple[tuple[Any, ...], list[Axis]]:
        """As a tile of the outputs: the index of the images and channels that it reads, and how it reads them."""
        axes = [axis.part(places) for axis, places in zip(window.axes, self.places, strict=True)]
        return self.at(window.channels)[:2], axes

    def readers(self, window: Window) -> tuple["Tile", tuple[Axis, ...]]:
        """As a tile of the inputs: the outputs that read it, and the axes of just those two."""
        pairs = [axis.readers(places) for axis, places in zip(window.axes, self.places, strict=True)]
        return self._replace(places=tuple([places for places, _ in pairs])), tuple([axis for _, axis in pairs])
