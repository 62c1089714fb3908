"""Tiny matrices with their stack as the last axis, so that each of NumPy's steps serves every one of them."""

from collections.abc import Callable

import numpy as np

from gpu_linalg._backends.host.layout import DType, Index, ceil_div
from gpu_linalg._backends.host.scratch import Scratch
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._ops import stacks

# More threads would queue for the GIL between such short steps.
MOST_THREADS = 6


def room_for(stack: Array, dtype: DType, buffer: Scratch) -> Array:
    *_, rows, columns = stack.shape
    count = stack.size // (rows * columns)
    padded = count + 8 * (count % 32 == 0)  # or a matrix's entries would share a set of the cache
    return buffer.shaped((rows, columns, padded), dtype)[..., :count]


def copy_of(stack: Array, dtype: DType, buffer: Scratch) -> Array:
    matrices = room_for(stack, dtype, buffer)
    np.copyto(matrices, stack.reshape(-1, *stack.shape[-2:]).transpose(1, 2, 0), casting="unsafe")
    return matrices


def copy_back(matrices: Array, out: Array) -> None:
    np.copyto(out, matrices.transpose(2, 0, 1).reshape(out.shape), casting="unsafe")


def in_pieces(task: Callable[[Index], None], batch: Shape, entries: int, threads: int) -> None:
    """Each member has so many `entries`. A larger team takes larger pieces, whose steps are longer."""
    threads = min(threads, MOST_THREADS)
    stacks.in_pieces(task, batch, stacks.PIECE_ENTRIES // entries * ceil_div(threads, 2), threads)
