"""`numpy.matmul` for any layout and size, with stacks spread over the team."""

import math

import numpy as np

from gpu_linalg._backends.host import drivers, elementwise, pools, scratch, team, thin
from gpu_linalg._backends.host.layout import (
    BLAS_PREFIXES,
    Array,
    DType,
    address,
    addresses,
    ceil_div,
    describe,
    is_row_major,
    pieces,
    spans,
    working_type,
)
from gpu_linalg._backends.host.routines import bind_gemm, numpy_product
from gpu_linalg._ops.cross import row_blocks, tiles
from gpu_linalg._ops.cross.tiles import tiled_cross

# The most entries that one task on a stack of small matrices touches, and so the most that it converts.
STACK_TASK_ENTRIES = 2**20
# A result that is narrower than this both ways is not cut up: its inner dimension is.
LEAST_CHUNK_WIDTH = 2048
# BLAS shares out the result and never the inner dimension, so a result this small leaves most of a large team idle.
WIDEST_SMALL_RESULT = 128
SPLITTING_THREADS = 8
# What NumPy spends on each matrix of a stack, however small.
MATRIX_COST = 1000
# Where every gemm takes OpenBLAS's one lock, a further thread gains only for each so many multiplications of a call.
LOCKED_PRODUCT = 2048
# Memory bounds a product with so few vectors, so the team is as quick as BLAS's own threads.
WIDEST_PASS = 16
# A block would hold too few rows that are longer.
LONGEST_WHOLE_ROW = 2048
# In bytes, of the operands that one product converts at once.
LARGEST_WHOLE_COPY = 2**25


def _cost(m: int, k: int, n: int) -> int:
    return 2 * m * k * n + team.ENTRY_COST * (m * k + k * n + m * n)


def _cost_in(dtype: DType, m: int, k: int, n: int) -> int:
    return _cost(m, k, n) * (4 if dtype.kind == "c" else 1)


def _is_for_the_team(m: int, n: int, cost: int) -> bool:
    return min(m, n) > 1 and max(m, n) <= WIDEST_SMALL_RESULT and team.threads_for(cost) >= SPLITTING_THREADS


def is_one_call(a: Array, b: Array, count: int, dtype: DType) -> bool:
    """Whether so many products of these, which are not empty, are best left to NumPy whole."""
    a = a[None] if a.ndim == 1 else a[(0,) * (a.ndim - 2)]
    b = b[:, None] if b.ndim == 1 else b[(0,) * (b.ndim - 2)]
    (m, k), n = a.shape, b.shape[1]
    cost = _cost_in(dtype, m, k, n)
    if count * cost > team.CALL_COST or not (describe(a, dtype) and describe(b, dtype)):
        return False
    return (count == 1 or _suits_blas_threads(m * k * n, count)) and not _is_for_the_team(m, n, cost)


def _suits_blas_threads(multiplications: int, count: int) -> bool:
    """Whether each product keeps them all busy, and the team is too small to do better or would share unevenly."""
    threads = pools.cpu_threads()
    return multiplications >= threads * thin.UNTHREADED_PRODUCT and (threads <= 2 or count < 2 * threads)


def product(a: Array, b: Array, out: Array, in_a_fit: bool = False) -> str:
    if b.ndim == 1:
        b, out = b[:, None], out[..., None]
    if a.ndim == 1:
        a, out = a[None], out[..., None, :]
    (m, k), n = a.shape[-2:], b.shape[-1]
    if out.size // (m * n) * _cost(m, k, n) <= tiles.INLINE_COST:
        numpy_product(a, b, out, working_type(out))
        return "numpy.matmul"
    if out.ndim == 2:
        is_a_pass = in_a_fit and min(m, n) <= WIDEST_PASS and _cost(m, k, n) > tiles.GEMV_COST
        return _pass_on_the_team(a, b, out) if is_a_pass else _single(a, b, out)
    batch = out.shape[:-2]
    return _stack(np.broadcast_to(a, (*batch, m, k)), np.broadcast_to(b, (*batch, k, n)), out)


def _pass_on_the_team(a: Array, b: Array, out: Array) -> str:
    """NumPy's threads would spin afterwards, and halve the speed of the fit's next steps."""
    (m, k), n = a.shape, b.shape[1]
    if _is_tall(a, out):
        return _in_blocks_of_rows(a, b, out)
    if _is_own_square(a, b):
        return _summed_in_ranges(a, b, out)
    return tiled_cross(a.T, b, None, out, threads=team.threads_for(_cost(m, k, n)))


def _is_tall(a: Array, out: Array) -> bool:
    return max(a.shape[1], out.shape[1]) <= min(len(a), tiles.TILE_WIDTH) and bool(describe(out, out.dtype))


def _suits_whole_rows(a: Array, out: Array) -> bool:
    """Long rows are converted twice as quickly whole as in tiles."""
    is_a_pass = out.shape[1] <= WIDEST_PASS and a.shape[1] <= LONGEST_WHOLE_ROW and len(a) >= tiles.TILE_WIDTH
    return is_a_pass and is_row_major(a) and bool(describe(out, out.dtype))


def _single(a: Array, b: Array, out: Array) -> str:
    """NumPy's own pool does a plain product, since the caller's code keeps that one warm."""
    dtype = out.dtype
    (m, k), n = a.shape, b.shape[1]
    if not (describe(a, dtype) and describe(b, dtype) and describe(out, dtype)):
        if not _suits_converting_whole(a, b, out):
            by_rows = _is_tall(a, out) or _suits_whole_rows(a, out)
            return _in_blocks_of_rows(a, b, out) if by_rows else tiled_cross(a.T, b, None, out)
        a, b = (each if describe(each, dtype) else each.astype(dtype) for each in (a, b))
    cost = _cost_in(dtype, m, k, n)
    if _is_for_the_team(m, n, cost) or not drivers.has_usable_pool():
        return _summed_in_ranges(a, b, out)
    if cost <= team.CALL_COST or cost <= 2 * team.CALL_COST * pools.cpu_threads():
        numpy_product(a, b, out)
        return "numpy.matmul"
    if max(m, n) < LEAST_CHUNK_WIDTH or _is_own_square(a, b):
        return _summed_in_ranges(a, b, out)
    if m >= n:
        _single(a[: m // 2], b, out[: m // 2])
        return _single(a[m // 2 :], b, out[m // 2 :])
    _single(a, b[:, : n // 2], out[:, : n // 2])
    return _single(a, b[:, n // 2 :], out[:, n // 2 :])


def _suits_converting_whole(a: Array, b: Array, out: Array) -> bool:
    """The team would convert each block again for every tile of a wide result."""
    copied = sum(each.size * out.itemsize for each in (a, b) if not describe(each, out.dtype))
    # The team's slices beat NumPy on a thin product, unless all of it fits the cache.
    suits_numpy = min(out.shape) > WIDEST_PASS or (max(a.size, b.size) <= team.SMALL_COPY and len(b) > 1)
    is_small = suits_numpy and copied <= team.SMALL_COPY * out.itemsize
    is_wide = min(out.shape) > tiles.TILE_WIDTH and copied <= LARGEST_WHOLE_COPY
    return (is_small or is_wide) and bool(describe(out, out.dtype))


def _in_blocks_of_rows(a: Array, b: Array, out: Array) -> str:
    """For a small B. A block that needs converting stays within the cache, and its product goes straight to `out`."""
    (m, k), n, dtype = a.shape, b.shape[1], out.dtype
    cost, small = _cost(m, k, n), np.ascontiguousarray(b).astype(dtype)
    threads = team.threads_for(cost)
    converted = row_blocks.pass_bytes(threads, m * (k + n) * dtype.itemsize // threads)
    step = row_blocks.block_rows(k + n, dtype, row_blocks.UNCOPIED_BLOCK_BYTES)
    if not describe(a, dtype):
        is_long = k > tiles.TILE_WIDTH  # the usual least number of such rows would overrun the budget
        step = min(step, converted // (k * dtype.itemsize) if is_long else row_blocks.block_rows(k, dtype, converted))
    ranges = spans(m, ceil_div(m, team.tasks_for(cost, threads)), 8)

    def task(index: int) -> None:
        left, result = a[ranges[index]], out[ranges[index]]
        with scratch.borrow() as (buffer, _):
            for rows in spans(len(left), step, 8):
                team.checkpoint()
                thin.multiply(buffer.readable(left[rows], dtype), small, result[rows])

    team.run(task, len(ranges), threads, uses_blas=True)
    return "blocked gemv" if n == 1 else "blocked gemm"


def _is_own_square(a: Array, b: Array) -> bool:
    return a.shape == b.shape[::-1] and address(a) == address(b) and a.strides == b.strides[::-1]


def _summed_in_ranges(a: Array, b: Array, out: Array) -> str:
    if not _is_own_square(a, b):
        return tiled_cross(a.T, b, None, out)
    # NumPy gives an exactly symmetric AAᵀ in half the flops, and so must this.
    routine = tiled_cross(b, b, None, out, symmetric=True)
    elementwise.mirror(out)
    return routine


def _stack(a: Array, b: Array, out: Array) -> str:
    batch, (m, k), n = out.shape[:-2], a.shape[-2:], b.shape[-1]
    dtype, count, cost = working_type(out), math.prod(batch), _cost(m, k, n) + MATRIX_COST
    threads = team.threads_for(count * cost)
    if min(m, k, n) > 1 and dtype in BLAS_PREFIXES and drivers.is_openblas() and not pools.numpy_has_small_kernels():
        threads = min(threads, max(m * k * n // LOCKED_PRODUCT, 1))
    share = ceil_div(count, team.tasks_for(count * cost, threads))
    if m * k * n <= thin.UNTHREADED_PRODUCT:
        small = pieces(batch, min(share, STACK_TASK_ENTRIES // (m * k + k * n + m * n)))

        def multiply_small(index: int) -> None:
            piece = small[index]
            numpy_product(a[piece], b[piece], out[piece], dtype)

        team.run(multiply_small, len(small), threads)
        return "numpy.matmul over the stack"

    if cost > team.CALL_COST or 2 * count <= threads or count == 1:
        # Each matrix can keep all the cores busy by itself.
        return [_single(a[index], b[index], out[index]) for index in np.ndindex(batch)][-1]

    first = (0,) * len(batch)
    readable = out.dtype == dtype and a.flags.aligned and b.flags.aligned and out.flags.aligned
    gemm = bind_gemm(a[first], b[first], out[first], 1.0, 0.0) if readable else None
    parts = pieces(batch, min(share, team.CALL_COST // cost))

    def multiply_part(index: int) -> None:
        left, right, result = a[parts[index]], b[parts[index]], out[parts[index]]
        if gemm is None:
            for at in np.ndindex(result.shape[:-2]):
                team.checkpoint()
                tiled_cross(left[at].T, right[at], None, result[at], threads=1)
            return
        if min(m, n) == 1:
            result.fill(0)  # some builds of gemv multiply the old contents by a zero beta, which keeps NaN
        for starts in zip(addresses(left), addresses(right), addresses(result), strict=True):
            team.checkpoint()
            gemm(*starts)

    team.run(multiply_part, len(parts), threads, uses_blas=dtype in BLAS_PREFIXES)
    return "gemm over the stack" if gemm else "blocked products over the stack"
