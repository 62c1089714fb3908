"""Part of a resident array, as NumPy's basic indexing picks it, in terms that fit its host copy and its shards."""

import functools
import operator
from typing import Any, NamedTuple

from numpy.typing import NDArray

from gpu_linalg._backends.device.array import DeviceArray


class Dimension(NamedTuple):
    stored: int | None  # the array's dimension that it runs along; None for a new one
    step: int
    length: int


class View(NamedTuple):
    starts: tuple[int, ...]  # its first entry's index in the array
    dimensions: tuple[Dimension, ...]

    @staticmethod
    @functools.lru_cache(maxsize=64)
    def whole(shape: tuple[int, ...]) -> "View":
        return View((0,) * len(shape), tuple([Dimension(axis, 1, length) for axis, length in enumerate(shape)]))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([dimension.length for dimension in self.dimensions])

    @property
    def T(self) -> "View":
        return View(self.starts, self.dimensions[::-1])

    @property
    def begins_with_rows(self) -> bool:
        return bool(self.dimensions) and self.dimensions[0].stored == 0

    @property
    def suits_shards(self) -> bool:
        """Whether a range of its rows is a range of the array's."""
        return self.dimensions[0].step == 1 and all(self.shape)

    @property
    def suits_blas(self) -> bool:
        return max(len(self.starts), len(self.dimensions)) <= 2 and all(each.step == 1 for each in self.dimensions)

    def indexed(self, index: tuple[Any, ...]) -> "View":
        """By slices, integers, None and at most one Ellipsis, which NumPy has accepted for this shape."""
        used = sum([each is not None and each is not Ellipsis for each in index])
        at = next((position for position, each in enumerate(index) if each is Ellipsis), len(index))
        starts, dimensions, old = list(self.starts), [], iter(self.dimensions)
        for each in (*index[:at], *[slice(None)] * (len(self.dimensions) - used), *index[at + 1 :]):
            if each is None:
                dimensions.append(Dimension(None, 1, 1))
                continue
            stored, step, length = next(old)
            if isinstance(each, slice):
                picked = range(length)[each]
                first = picked.start if picked else 0
                dimensions.append(Dimension(stored, step * picked.step if len(picked) > 1 else 1, len(picked)))
            else:
                first = range(length)[operator.index(each)]
            if stored is not None:
                starts[stored] += first * step
        return View(tuple(starts), tuple(dimensions))

    def of(self, array: NDArray[Any]) -> NDArray[Any]:
        index: list[int | slice] = list(self.starts)
        kept = []
        for stored, step, length in self.dimensions:
            if stored is not None:
                stop = self.starts[stored] + step * length
                index[stored] = slice(self.starts[stored], stop if stop >= 0 else None, step)
                kept.append(stored)
        picked: NDArray[Any] = array[tuple(index)].transpose([sorted(kept).index(stored) for stored in kept])
        expanded = picked[tuple([None if each.stored is None else slice(None) for each in self.dimensions])]
        return expanded[tuple([slice(length) for length in self.shape])]

    def in_shard(self, rows: DeviceArray, first: int) -> DeviceArray:
        """The whole view, if a shard that starts at row `first` had all rows. Only a cut within its own may be read."""
        offset = sum([start * stride for start, stride in zip(self.starts, rows.strides, strict=True)])
        strides = tuple([1 if stored is None else step * rows.strides[stored] for stored, step, _ in self.dimensions])
        address = rows.address + (offset - first * rows.strides[0]) * rows.dtype.itemsize
        return DeviceArray(address, self.shape, strides, rows.dtype)
