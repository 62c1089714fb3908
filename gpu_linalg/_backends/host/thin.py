"""Products with a tall block, for one thread of the team.

With few columns on one side, a large gemm spends most of its time packing the block. Where OpenBLAS multiplies small
matrices as they lie, a stack of slices is two or three times quicker, and releases the GIL only once.
"""

import numpy as np

from gpu_linalg._backends.host import pools, routines
from gpu_linalg._backends.host.layout import Array, ceil_div, describe

# OpenBLAS keeps a product of at most this many multiplications on the calling thread.
UNTHREADED_PRODUCT = 2**18
LEAST_SLICE_ROWS = 128
# NumPy keeps the GIL through a product whose result has fewer entries, however long that takes.
LEAST_RELEASING_ENTRIES = 501


def add_cross(x: Array, y: Array, total: Array) -> None:
    """total += XᵀY."""
    depth, end = _slices(x, y, total, summed_depth(len(x), total.size))
    if end:
        total += np.matmul(_stacked(x[:end], depth).mT, _stacked(y[:end], depth)).sum(axis=0)
    if end < len(x):
        routines.add_product(x[end:].T, y[end:], total)


def multiply(x: Array, b: Array, out: Array) -> None:
    """out = XB."""
    depth, end = _slices(x, out, b, UNTHREADED_PRODUCT // b.size)
    if end:
        np.matmul(_stacked(x[:end], depth), b, out=_stacked(out[:end], depth))
    if end < len(x):
        routines.multiply(x[end:], b, out[end:])


def summed_depth(rows: int, entries: int) -> int:
    """The rows in a slice of a sum with so many entries. If it can, it makes NumPy release the GIL."""
    deepest, releasing = UNTHREADED_PRODUCT // entries, rows // ceil_div(LEAST_RELEASING_ENTRIES, entries)
    return releasing if LEAST_SLICE_ROWS <= releasing < deepest else deepest


def _slices(tall: Array, other: Array, small: Array, depth: int) -> tuple[int, int]:
    """The rows in one slice and in all of them, which is none where slices do not pay."""
    dtype = small.dtype
    pays = LEAST_SLICE_ROWS <= depth <= len(tall) and min(small.shape) > 1 and dtype.char in "fd"
    if pays and pools.numpy_has_small_kernels() and all(describe(each, dtype) for each in (tall, other, small)):
        return depth, len(tall) - len(tall) % depth
    return 0, 0


def _stacked(tall: Array, depth: int) -> Array:
    """A view, since only one axis is split."""
    return tall.reshape(-1, depth, tall.shape[1])
