"""The tiles of a convolution."""

from typing import Any, NamedTuple

from gpu_linalg._operands.protocol import Shape
from gpu_linalg.nn._conv.window import Axis, Window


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
