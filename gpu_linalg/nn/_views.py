"""Other shapes for the same device memory."""

import math
from collections.abc import Sequence

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._operands.protocol import Shape


def broadcast(array: DeviceArray, shape: Shape) -> DeviceArray:
    own = [0 if size == 1 else stride for size, stride in zip(array.shape, array.strides, strict=True)]
    return DeviceArray(array.address, shape, (*[0] * (len(shape) - len(own)), *own), array.dtype)


def sliced(array: DeviceArray, index: Sequence[slice]) -> DeviceArray:
    """The slices, which may be fewer than the dimensions, have both their ends."""
    return array.cut([(part.start, part.stop) for part in index] + [(0, size) for size in array.shape[len(index) :]])


def swapped(array: DeviceArray) -> DeviceArray:
    """With its first two dimensions exchanged."""
    (a, b, *shape), (c, d, *strides) = array.shape, array.strides
    return DeviceArray(array.address, (b, a, *shape), (d, c, *strides), array.dtype)


def flipped(w: DeviceArray) -> DeviceArray:
    """With every dimension after the first two reversed."""
    last = w.cut([(0, size) if axis < 2 else (size - 1, size) for axis, size in enumerate(w.shape)])
    return DeviceArray(last.address, w.shape, (*w.strides[:2], *[-stride for stride in w.strides[2:]]), w.dtype)


def split(array: DeviceArray, axis: int, sizes: Shape) -> DeviceArray:
    """With one dimension replaced by several, whose product it is."""
    shape, strides = array.shape, array.strides
    steps = [strides[axis] * math.prod(sizes[index + 1 :]) for index in range(len(sizes))]
    shape, strides = (*shape[:axis], *sizes, *shape[axis + 1 :]), (*strides[:axis], *steps, *strides[axis + 1 :])
    return DeviceArray(array.address, shape, strides, array.dtype)


def merged(array: DeviceArray, start: int, stop: int) -> DeviceArray | None:
    """With a range of dimensions as one, if their entries are evenly spaced."""
    shape, strides = array.shape, array.strides
    size, stride = 1, 1
    for length, step in zip(reversed(shape[start:stop]), reversed(strides[start:stop]), strict=True):
        if size == 1:
            stride = step if length > 1 else 1
        elif length > 1 and step != size * stride:
            return None
        size *= length
    shape, strides = (*shape[:start], size, *shape[stop:]), (*strides[:start], stride, *strides[stop:])
    return DeviceArray(array.address, shape, strides, array.dtype)


def suits_blas(array: DeviceArray) -> bool:
    """Whether each matrix in its last two dimensions runs without gaps along its rows or its columns."""
    (rows, columns), (down, across) = array.shape[-2:], array.strides[-2:]
    if min(down, across) < 1:
        return False
    return rows == 1 or columns == 1 or (down == 1 and across >= rows) or (across == 1 and down >= columns)


def is_c_contiguous(array: DeviceArray) -> bool:
    flat = merged(array, 0, array.ndim)
    return flat is not None and flat.strides == (1,)
