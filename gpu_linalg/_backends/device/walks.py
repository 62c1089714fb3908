"""Arguments for kernels that visit each entry of strided arrays: the structs of elements.cuh."""

import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpu_linalg._backends.device.array import DeviceArray, DType

# As in elements.cuh.
MOST_DIMENSIONS, THREADS, ENTRIES_PER_THREAD = 5, 256, 4
# A launch numbers its entries in 31 bits, and rounds their count up.
MOST_ENTRIES = 1 << 30
# Enough to fill any card a few times over.
_AMPLE_BLOCKS = 8192

_FLOAT_NAMES = {"d": "double", "f": "float", "e": "half"}
_STRIDED = struct.Struct(f"Q{MOST_DIMENSIONS}q")
NO_ARRAY = bytes(_STRIDED.size)


class Walk(NamedTuple):
    """One launch."""

    dimensions: int
    blocks: int
    extents: bytes
    arrays: list[bytes]


def type_name(dtype: DType) -> str:
    """In a kernel's source. Integers and booleans go by NumPy's names."""
    return _FLOAT_NAMES.get(dtype.char) or dtype.name


def grid_for(entries: int, shared: int = 1) -> tuple[int, int]:
    """A thread for each entry, and several for a loop of `shared` turns if that leaves the card idle."""
    blocks = -(-entries // THREADS)
    return blocks, max(min(shared, _AMPLE_BLOCKS // blocks), 1)


def walks_over(arrays: Sequence[DeviceArray]) -> Iterator[Walk]:
    """Launches that cover arrays of one shape, in the order of the first one's memory."""
    for parts in merged_parts(arrays):
        blocks, shape = -(-parts[0].size // (THREADS * ENTRIES_PER_THREAD)), parts[0].shape
        yield Walk(len(shape), blocks, packed_extents(shape), [packed_array(part) for part in parts])


def merged_parts(arrays: Sequence[DeviceArray]) -> Iterator[list[DeviceArray]]:
    """What each of those launches takes of the arrays, in as few dimensions as their strides allow."""
    first = arrays[0]
    axes: list[tuple[int, list[int]]] = []
    for axis in sorted(range(first.ndim), key=lambda axis: -abs(first.strides[axis])):
        size, strides = first.shape[axis], [array.strides[axis] for array in arrays]
        if size > 1:
            if axes and axes[-1][1] == [stride * size for stride in strides]:
                size *= axes.pop()[0]
            axes.append((size, strides))
    axes = axes or [(1, [0] * len(arrays))]
    shape = tuple([size for size, _ in axes])
    merged = [array._replace(shape=shape, strides=tuple([s[i] for _, s in axes])) for i, array in enumerate(arrays)]
    for box in boxes_of(shape, MOST_ENTRIES, MOST_DIMENSIONS):
        parts = [array.cut(box) for array in merged]
        inner = slice(-MOST_DIMENSIONS, None)
        yield [part._replace(shape=part.shape[inner], strides=part.strides[inner]) for part in parts]


def boxes_of(shape: tuple[int, ...], most: int, dimensions: int) -> Iterator[tuple[tuple[int, int], ...]]:
    """Boxes of at most `most` entries that cover a shape, and extend along only its last `dimensions`."""
    ranges = []
    for depth, size in enumerate(reversed(shape)):
        step = max(min(size, most), 1) if depth < dimensions else 1
        ranges.append([(start, min(start + step, size)) for start in range(0, size, step)])
        most //= size
    return itertools.product(*reversed(ranges))


def packed_extents(shape: Sequence[int]) -> bytes:
    """Each size comes with the multiplier and shift that divide a 31-bit number by it."""
    numbers = [math.prod(shape)]
    for size in (*reversed(shape), *[1] * (MOST_DIMENSIONS - len(shape))):
        shift = (size - 1).bit_length()
        numbers += size, (1 << 32) * ((1 << shift) - size) // size + 1, shift
    return struct.pack(f"{len(numbers)}I", *numbers)


def packed_array(array: DeviceArray) -> bytes:
    """Its last dimensions, innermost first."""
    strides = (*reversed(array.strides), *[0] * MOST_DIMENSIONS)
    return _STRIDED.pack(array.address, *strides[:MOST_DIMENSIONS])
