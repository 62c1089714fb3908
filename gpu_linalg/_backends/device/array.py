"""Strided views of device memory."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

DType = np.dtype[Any]

FLOAT64: DType = np.dtype(np.float64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT16: DType = np.dtype(np.float16)
FLOATS = (FLOAT64, FLOAT32, FLOAT16)
# Of float64, the widest type.
ITEM_BYTES = 8

Ranges = Sequence[tuple[int, int]]


class DeviceArray(NamedTuple):
    """A view that owns nothing. Strides count elements; for BLAS, one of the last two must be 1."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType = FLOAT64

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> "DeviceArray":
        return DeviceArray(self.address, self.shape[::-1], self.strides[::-1], self.dtype)

    @property
    def mT(self) -> "DeviceArray":
        """Each matrix of a stack transposed."""
        shape, strides = self.shape, self.strides
        return DeviceArray(self.address, (*shape[:-2], *shape[:-3:-1]), (*strides[:-2], *strides[:-3:-1]), self.dtype)

    def cut(self, ranges: Ranges) -> "DeviceArray":
        """The part inside one (start, stop) for each dimension."""
        offset = sum([start * stride for (start, _), stride in zip(ranges, self.strides, strict=True)])
        shape = tuple([stop - start for start, stop in ranges])
        return DeviceArray(self.address + offset * self.dtype.itemsize, shape, self.strides, self.dtype)

    def rows(self, start: int, stop: int) -> "DeviceArray":
        address = self.address + start * self.strides[0] * self.dtype.itemsize
        return DeviceArray(address, (stop - start, *self.shape[1:]), self.strides, self.dtype)

    def with_axis(self, position: int) -> "DeviceArray":
        """The same data with a dimension of size 1 put before `position`."""
        shape, strides = self.shape, self.strides
        shape, strides = (*shape[:position], 1, *shape[position:]), (*strides[:position], 1, *strides[position:])
        return DeviceArray(self.address, shape, strides, self.dtype)

    def as_column_major(self) -> tuple[bool, int]:
        """How BLAS sees a matrix: whether it is stored transposed, and its leading dimension."""
        (rows, columns), (down, across) = self.shape, self.strides
        if (down == 1 or rows == 1) and (columns == 1 or across >= rows):
            return False, across if columns > 1 else rows
        return True, down if rows > 1 else columns


def type_name(dtype: DType) -> str:
    """The key of a device type's rates and speeds. Integers and booleans have none of their own."""
    return f"float{8 * dtype.itemsize}" if dtype.kind == "f" else "float64"


def device_type(dtype: DType) -> DType:
    """The type in which a device computes with such values. Integers and booleans become float64."""
    return FLOAT32 if dtype.char == "f" else FLOAT16 if dtype.char == "e" else FLOAT64


def is_narrower(own: DType, wide: DType) -> bool:
    """Whether these are integers or booleans that take fewer bytes as they are."""
    return own.kind in "biu" and own.itemsize < wide.itemsize


def sum_type(dtype: DType) -> DType:
    """The type that sums are kept in until they are whole."""
    return FLOAT32 if dtype.char == "e" else dtype


def is_column_major(array: NDArray[Any]) -> bool:
    """Whether a host array's matrices run down their columns, so that copying them in that order is faster."""
    return array.ndim > 1 and 0 < abs(array.strides[-2]) < abs(array.strides[-1])


def dense(address: int, shape: tuple[int, ...], column_major: bool, dtype: DType = FLOAT64) -> DeviceArray:
    """A gapless array whose matrices follow one another in C order."""
    order = list(range(len(shape)))
    if column_major:
        order[-2:] = order[-1], order[-2]
    return _in_order(address, shape, order, dtype)


def dense_like(address: int, shape: tuple[int, ...], host: NDArray[Any], dtype: DType) -> DeviceArray:
    """A gapless array whose dimensions lie in the order of the host array's."""
    return _in_order(address, shape, sorted(range(len(shape)), key=lambda axis: -abs(host.strides[axis])), dtype)


def _in_order(address: int, shape: tuple[int, ...], order: list[int], dtype: DType) -> DeviceArray:
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(order):
        strides[axis] = step
        step *= shape[axis]
    return DeviceArray(address, shape, tuple(strides), dtype)
