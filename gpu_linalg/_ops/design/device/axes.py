"""The axes of a table, as the kernels take them: the structs of axes.cuh, and what they mean in NumPy."""

import math
import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._operands.protocol import Array

MODULE = "design.cu"
_TABULATING = ("tabulate", "tabulate_small", "tabulate_narrow", "tabulate_any")
FUNCTIONS = (*_TABULATING, "clear", "collect", "fold", "look_up", "look_up_any")
# As in axes.cuh.
MOST_AXES, MOST_ARRAYS, TURNS = 56, 64, 4
_STORED = ("f8", "f4", "f2", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")
_ARRAY, _AXIS = struct.Struct("Q2qiI"), struct.Struct("q2I2i")
# Of the entries that the NumPy forms list at a time.
_MOST_LISTED = 1 << 20


class Kind(IntEnum):
    """What a row has along an axis, and the arrays that say so. The kernels take axes in this order."""

    KEY = 0  # a 1 at its code: (codes,)
    ENTRIES = 1  # some stored entries: (starts, stops, columns, values)
    BASIS = 2  # a row of a basis: (codes, basis)
    NUMBERS = 3  # a row of some matrices that stand side by side


class Source(NamedTuple):
    kind: Kind
    size: int
    arrays: tuple[Any, ...]  # device arrays, of which the NumPy forms get views
    twin: int = 0  # tells apart the axes of a source that is crossed with itself

    @property
    def whole(self) -> "Axis":
        return Axis(self, 0, self.size)


class Axis(NamedTuple):
    """Some of a source's places. What a row has at the others is left out."""

    source: Source
    first: int
    size: int


def key_of(basis: Source) -> Source:
    codes, values = basis.arrays
    return Source(Kind.KEY, values.shape[0], (codes,))


def kinds_in(axes: Sequence[Axis]) -> tuple[int, int, int]:
    """How many are keys, sparse, and factors, which are bases and numbers."""
    kinds = [axis.source.kind for axis in axes]
    keys, sparse = kinds.count(Kind.KEY), kinds.count(Kind.ENTRIES)
    return keys, sparse, len(kinds) - keys - sparse


def lanes_in(axes: Sequence[Axis]) -> int:
    """The combinations of the factors' columns."""
    return math.prod([axis.size for axis in axes if axis.source.kind >= Kind.BASIS])


def packed_array(array: DeviceArray | None) -> bytes:
    if array is None:
        return bytes(_ARRAY.size)
    matrix = array if array.ndim == 2 else array.with_axis(1)
    stored = _STORED.index(array.dtype.str[1:].replace("b", "u"))
    return _ARRAY.pack(matrix.address, *matrix.strides, stored, matrix.shape[1])


class PackedAxes:
    """`struct Axes`, as it fills."""

    def __init__(self) -> None:
        self.axes: list[bytes] = []
        self._arrays: list[bytes] = []
        self._positions: dict[Source, int] = {}

    def has_room(self, axes: Sequence[Axis]) -> bool:
        arrays = sum([len(axis.source.arrays) for axis in axes if axis.source not in self._positions])
        return len(self.axes) + len(axes) <= MOST_AXES and len(self._arrays) + arrays <= MOST_ARRAYS

    def add(self, axes: Sequence[Axis], strides: Sequence[int]) -> None:
        for (source, first, size), stride in sorted(zip(axes, strides, strict=True), key=lambda each: each[0][0].kind):
            if source not in self._positions:
                self._positions[source] = len(self._arrays)
                self._arrays += map(packed_array, source.arrays)
            self.axes.append(_AXIS.pack(stride, first, size, source.kind, self._positions[source]))

    def __bytes__(self) -> bytes:
        return padded(self.axes, MOST_AXES) + padded(self._arrays, MOST_ARRAYS, _ARRAY.size)


def padded(items: Sequence[bytes], count: int, item_bytes: int = _AXIS.size) -> bytes:
    """A C array of `count` structs."""
    return b"".join(items) + bytes((count - len(items)) * item_bytes)


def listed_entries(axes: Sequence[Axis], row_count: int) -> Iterator[tuple[Array, tuple[Array, ...], Array]]:
    """In pieces, each combination of a row's entries along the axes: its row, its places and its value."""
    step = max(_MOST_LISTED // lanes_in(axes), 1)
    for start in range(0, row_count, step):
        rows = np.arange(start, min(start + step, row_count))
        places: list[Array] = []
        values = np.ones(len(rows))
        for axis in axes:
            owners, own_places, own_values = _entries_along(axis, rows)
            inside = (own_places >= axis.first) & (own_places < axis.first + axis.size)
            owners = owners[inside]
            places = [*[place[owners] for place in places], own_places[inside] - axis.first]
            rows, values = rows[owners], values[owners] * own_values[inside]
        yield rows, tuple(places), values


def _entries_along(axis: Axis, rows: Array) -> tuple[Array, Array, Array]:
    """Which of the rows each belongs to, its place in the source, and its value."""
    kind, arrays, each = axis.source.kind, axis.source.arrays, np.arange(len(rows))
    if kind == Kind.KEY:
        return each, arrays[0][rows].astype(np.intp), np.ones(len(rows))
    if kind == Kind.ENTRIES:
        starts, stops = (ends[rows].astype(np.intp) - int(arrays[0][0]) for ends in arrays[:2])
        owners = np.repeat(each, stops - starts)
        entries = np.arange(len(owners)) + (stops - np.cumsum(stops - starts))[owners]
        return owners, arrays[2][entries].astype(np.intp), arrays[3][entries]
    lines = arrays[1][arrays[0][rows]] if kind == Kind.BASIS else np.hstack([array[rows] for array in arrays])
    places = np.arange(axis.first, axis.first + axis.size)
    return np.repeat(each, axis.size), np.tile(places, len(rows)), lines[:, places].ravel()
