"""AB a block at a time, each finished while it is still in cache."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpu_linalg._backends.host import scratch, team
from gpu_linalg._backends.host.layout import (
    BLAS_PREFIXES,
    Array,
    DType,
    ceil_div,
    describe,
    pieces,
    spans,
    working_type,
)
from gpu_linalg._backends.host.routines import add_product, multiply
from gpu_linalg._ops.cross import row_blocks
from gpu_linalg.nn._epilogue import Finish

# BLAS packs both operands for each block. The deeper the product, the larger the block that pays for it, up to this.
BLOCK_SIDE = 1024
# How much of the inner dimension is converted or gathered at a time, at the least.
LEAST_DEPTH = 256


class RightFactor(Protocol):
    def is_readable(self, dtype: DType) -> bool:
        """Whether its blocks need no copy."""

    def block(self, rows: slice, columns: slice, dtype: DType, buffer: scratch.Scratch) -> Array: ...


class StoredMatrix(NamedTuple):
    array: Array

    def is_readable(self, dtype: DType) -> bool:
        return describe(self.array, dtype) is not None

    def block(self, rows: slice, columns: slice, dtype: DType, buffer: scratch.Scratch) -> Array:
        return buffer.readable(self.array[rows, columns], dtype)


def blocked_product(a: Array, b: RightFactor, out: Array, finish: Finish) -> None:
    """`a` and `out` have any number of leading dimensions, whose entries are the rows."""
    dtype, k, n = working_type(out), a.shape[-1], out.shape[-1]
    m = out.size // n
    threads = team.threads_for(2 * m * k * n + team.ENTRY_COST * (m * k + k * n + m * n))
    entries = row_blocks.block_bytes(threads) // dtype.itemsize
    copies_a, copies_b = not (a.ndim == 2 and describe(a, dtype)), not b.is_readable(dtype)
    height, width = _block_shape(m, n, max(entries, min(8 * k, BLOCK_SIDE) ** 2), threads)
    # A thin result has long blocks, whose operands' copies would outgrow the cache.
    longest = max(entries // max(min(k, LEAST_DEPTH), 1), BLOCK_SIDE)
    height, width = min(height, longest) if copies_a else height, min(width, longest) if copies_b else width
    depth = team.CALL_COST // (2 * height * width * (1 if dtype in BLAS_PREFIXES else 100))
    if copied := height * copies_a + width * copies_b:
        depth = min(depth, max(entries // copied, LEAST_DEPTH))
    row_parts, column_parts = pieces(out.shape[:-1], height), spans(n, width)
    inner_parts = spans(k, depth) if k else []

    def task(number: int) -> None:
        rows, columns = row_parts[number // len(column_parts)], column_parts[number % len(column_parts)]
        index: tuple[Any, ...] = (*rows, ..., columns)
        target = out[index]
        shape = (target.size // target.shape[-1], target.shape[-1])
        in_place = target.ndim == 2 and describe(target, dtype) is not None
        with scratch.borrow() as (left, right):
            block = target if in_place else np.empty(shape, dtype)
            if not k:
                block.fill(0)
            for inner in inner_parts:
                team.checkpoint()
                source = left.readable(a[(*rows, ..., inner)].reshape(shape[0], -1), dtype)
                (add_product if inner.start else multiply)(source, b.block(inner, columns, dtype, right), block)
        block = block if in_place else block.reshape(target.shape)
        finish(block, index)
        if not in_place:
            np.copyto(target, block, casting="unsafe")

    team.run(task, len(row_parts) * len(column_parts), threads, uses_blas=dtype in BLAS_PREFIXES)


def _block_shape(m: int, n: int, entries: int, threads: int) -> tuple[int, int]:
    """Near square, unless the result is thin, and small enough that every thread gets one."""
    entries = min(entries, ceil_div(m * n, threads))
    height = min(m, max(math.isqrt(entries), entries // n))
    return height, min(n, max(entries // height, 1))
