"""One thread's share of XᵀWY: a walk down the rows, in blocks that stay in its cache between scaling and BLAS."""

from collections.abc import Iterator

import numpy as np

from gpu_linalg._backends.host import native_gram, pools, scratch, team, thin
from gpu_linalg._backends.host.layout import Array, DType, describe
from gpu_linalg._backends.host.routines import add_product, add_square

# Smaller blocks suit the cache; larger ones mean fewer hand-offs of the GIL, which cost more the more threads queue.
BLOCK_BYTES = 2**20
MOST_BLOCK_GROWTH = 8
# A smaller block is converted and multiplied by a few vectors so quickly that even two threads queue for the GIL.
PASS_GROWTH, FEW_VECTORS = 4, 4
# BLAS reads and writes the whole tile once for each block, which takes this many rows to pay off.
LEAST_BLOCK_ROWS = 376
# A block that needs no copy is limited only by how long Ctrl-C may wait.
UNCOPIED_BLOCK_BYTES = 2**24
# Weights are converted, rooted and searched for signs this many at a time.
WEIGHT_RUN = 2**18
# Up to this width, OpenBLAS's unpacked gemm beats syrk although it does twice the flops.
NARROW_COLUMNS = 32
# A larger team's blocks leave the core's own cache, which halves that width.
NARROW_THREADS = 4
# Up to this width, any gemm costs less than the weights' square roots, which syrk needs.
UNROOTED_COLUMNS = 8
# And up to this one, less than sorting a block's rows by the sign of their weights.
UNSORTED_COLUMNS = 48


def block_bytes(threads: int) -> int:
    return BLOCK_BYTES * min(max(threads // 2, 1), MOST_BLOCK_GROWTH)


def pass_bytes(threads: int, share_bytes: int) -> int:
    """Of a block whose product takes little longer than reading it. It stays a small part of the thread's share."""
    return max(block_bytes(threads), min(BLOCK_BYTES * PASS_GROWTH, share_bytes // 4) if threads > 1 else 0)


def block_rows(columns: int, dtype: DType, budget: int) -> int:
    rows = max(budget // (columns * dtype.itemsize), LEAST_BLOCK_ROWS)
    # An odd number of cache lines, or the columns of an F-ordered block would evict each other.
    return (rows - 8) // 16 * 16 + 8 if rows > 16 else rows


def _blocks(length: int, step: int) -> Iterator[slice]:
    for start in range(0, length, step):
        team.checkpoint()
        yield slice(start, start + step)


def add_cross(x: Array, y: Array, weights: Array | None, total: Array, threads: int) -> None:
    """total += XᵀWY."""
    if x.shape[1] < y.shape[1]:
        x, y, total = y, x, total.T  # scale the narrower side
    dtype = total.dtype
    copied = 0 if describe(x[:2], dtype) else x.shape[1]
    copied += 0 if weights is None and describe(y[:2], dtype) else y.shape[1]
    step = block_rows(x.shape[1] + y.shape[1], dtype, UNCOPIED_BLOCK_BYTES)
    if copied:
        is_a_pass = y.shape[1] <= FEW_VECTORS
        budget = pass_bytes(threads, len(x) * copied * dtype.itemsize) if is_a_pass else block_bytes(threads)
        step = min(step, block_rows(copied, dtype, budget))
    with scratch.borrow() as (left, right):
        for rows in _blocks(len(x), step):
            block = left.readable(x[rows], dtype)
            other = block if y is x else y[rows]
            scaled = right.readable(other, dtype) if weights is None else right.scaled(other, weights[rows], dtype)
            thin.add_cross(block, scaled, total)


def gram_routine(x: Array, weights: Array | None, dtype: DType, threads: int) -> str:
    """How `add_gram` treats these columns."""
    if x.shape[1] == 1:
        return "gemv"
    if native_gram.suits(x.shape[1], dtype):
        return "native gemm"
    narrow = x.shape[1] <= (NARROW_COLUMNS if threads <= NARROW_THREADS else NARROW_COLUMNS // 2)
    if dtype.char in "fd" and narrow and pools.numpy_has_small_kernels():
        return "small gemm"
    return "syrk" if weights is None or (dtype.kind == "f" and x.shape[1] > UNROOTED_COLUMNS) else "gemm"


def add_gram(x: Array, weights: Array | None, total: Array, threads: int) -> None:
    """total += XᵀWX, in the lower triangle at least."""
    dtype = total.dtype
    routine = gram_routine(x, weights, dtype, threads)
    if routine in ("gemv", "gemm"):
        add_cross(x, x, weights, total, threads)
        return
    step = block_rows(x.shape[1], dtype, block_bytes(threads))
    with scratch.borrow() as buffers:
        if routine == "native gemm":
            step = block_rows(x.shape[1], dtype, UNCOPIED_BLOCK_BYTES) if describe(x, dtype) else step
            for rows in _blocks(len(x), step):
                block = buffers[0].readable(x[rows], dtype)
                total += native_gram.gram_of(block, None if weights is None else weights[rows], buffers[1])
        elif routine == "small gemm":
            _add_narrow(x, weights, total, step, buffers)
        elif weights is None:
            for rows in _blocks(len(x), step):
                add_square(buffers[0].readable(x[rows], dtype), total)
        else:
            for run in _blocks(len(x), max(WEIGHT_RUN // step, 1) * step):
                _add_rooted(x[run], weights[run].astype(dtype, copy=False), total, step, buffers)


def _add_rooted(
    x: Array, weights: Array, total: Array, step: int, buffers: tuple[scratch.Scratch, scratch.Scratch]
) -> None:
    """syrk on √|w|·X, subtracting the rows of negative weight. A narrow block with both signs takes gemm instead."""
    dtype, roots, negative = total.dtype, np.sqrt(np.abs(weights)), weights < 0
    any_negative = negative.any()
    for rows in _blocks(len(x), step):
        block = x[rows]
        subtracted = np.count_nonzero(negative[rows]) if any_negative else 0
        if subtracted in (0, len(block)):
            add_square(buffers[0].scaled(block, roots[rows], dtype), total, -1.0 if subtracted else 1.0)
        elif x.shape[1] <= UNSORTED_COLUMNS:
            add_product(buffers[1].readable(block, dtype).T, buffers[0].scaled(block, weights[rows], dtype), total)
        else:
            scaled = buffers[0].scaled(block, roots[rows], dtype)
            add_square(scaled[~negative[rows]], total)
            add_square(scaled[negative[rows]], total, -1.0)


def _add_narrow(
    x: Array, weights: Array | None, total: Array, step: int, buffers: tuple[scratch.Scratch, scratch.Scratch]
) -> None:
    """Each block as a stack of small products, so that one release of the GIL covers many calls to BLAS."""
    dtype, columns = total.dtype, x.shape[1]
    depth = min(max(thin.summed_depth(min(step, len(x)), columns**2), 1), step)
    count = step // depth
    partials = np.empty((min(count * 16, len(x) // depth), columns, columns), dtype)
    filled = 0
    for rows in _blocks(len(x), count * depth):
        block = buffers[0].readable(x[rows], dtype)
        # Given the same memory twice, NumPy would call syrk.
        scaled = buffers[1].copied(block, dtype) if weights is None else buffers[1].scaled(block, weights[rows], dtype)
        whole, rest = divmod(len(block), depth)
        if filled + whole > len(partials):
            total += partials[:filled].sum(axis=0)
            filled = 0
        shape, end = (whole, depth, columns), whole * depth
        np.matmul(block[:end].reshape(shape).mT, scaled[:end].reshape(shape), out=partials[filled : filled + whole])
        filled += whole
        if rest:
            total += block[end:].T @ scaled[end:]
    total += partials[:filled].sum(axis=0)
