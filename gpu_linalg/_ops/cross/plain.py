"""XᵀWX and XᵀWY as one NumPy expression, chosen beforehand since a tiny call has no time to choose."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import FLOAT16, DType, sum_type
from gpu_linalg._operands.protocol import Array, Operand, Shape

# The mirroring indices of wider results are not worth keeping.
WIDEST_CACHED_INDEX = 128


def in_type(function: Callable[..., Any], operands: Sequence[Operand], dtype: DType) -> Callable[..., Any]:
    if dtype == FLOAT16:
        return lambda *arrays: function(*[array.astype(sum_type(dtype)) for array in arrays]).astype(dtype)
    if all(operand.dtype == dtype for operand in operands):
        return function
    return lambda *arrays: function(*[array.astype(dtype, copy=False) for array in arrays])


def plain_cross(multiply: Callable[..., Any], y_shape: Shape, letters: str) -> Callable[..., Any]:
    if not letters:
        return lambda x, y: multiply(x.T, y)
    if len(y_shape) == 1:
        return lambda x, y, weights: multiply(x.T, y * weights.ravel())
    if letters == ",n":
        return lambda x, y, weights: multiply(x.T, y * weights[:, None])
    return lambda x, y, weights: multiply(x.T, y * weights)


def plain_gram(multiply: Callable[..., Any], size: int, letters: str) -> Callable[..., Any]:
    index = mirror_index(size) if size <= WIDEST_CACHED_INDEX else None
    flat = letters == ",n"

    def gram(x: Array, weights: Array | None = None) -> Any:
        square = multiply(x.T if weights is None else x.T * (weights if flat else weights.T), x)
        return _mirrored(square) if index is None else square.take(index)

    return gram


def _mirrored(square: Array) -> Array:
    return np.where(np.tri(len(square), dtype=bool), square, square.T)


@functools.cache
def mirror_index(size: int) -> Array:
    """For each entry of a square matrix, where its lower triangle has it."""
    index = np.arange(size * size).reshape(size, size)
    return np.maximum(index, index.T)
