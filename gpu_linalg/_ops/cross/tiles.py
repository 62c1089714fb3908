"""XᵀWY and XᵀWX over the team. A task is one tile of the result and one range of the rows."""

from typing import Literal

import numpy as np

from gpu_linalg._backends.host import drivers, native_gram, pools, team
from gpu_linalg._backends.host.layout import (
    BLAS_PREFIXES,
    Array,
    DType,
    ceil_div,
    describe,
    is_row_major,
    spans,
    working_type,
)
from gpu_linalg._backends.host.routines import numpy_product
from gpu_linalg._ops.cross.row_blocks import FEW_VECTORS, add_cross, add_gram, gram_routine
from gpu_linalg._ops.cross.sums import Sum, add_up

TILE_WIDTH = 512
# For types without BLAS, whose arithmetic is slow, and for results too small to give each thread a wide tile.
LEAST_TILE_WIDTH = 128
# A tile that is thin one way may be longer the other, until a block of its operand has this many entries.
TILE_BLOCK_ENTRIES = 2**17
# A tile this many times longer than it is wide is thin.
THIN_TILE = 4
# The most memory for partial sums that wait for the other row ranges of their tile.
PARTIAL_BYTES = 64 * 2**20
# Below this much work, one NumPy expression is quickest.
INLINE_COST = 4_000_000
# Weighting a vector makes a temporary that is small beside this many columns, or in itself up to this many rows.
# NumPy's threads, which need no GIL, then do a gemv of up to this much work sooner than the team.
LEAST_GEMV_COLUMNS = 32
FEW_GEMV_ROWS = 2**19
# A team of two loses more to the GIL on such short calls than its second thread gains.
FEW_GEMV_ROWS_ON_TWO_CORES = 2**22
GEMV_COST = 1_000_000_000
# The same goes for a few vectors, once there are enough columns for those threads to share.
LEAST_GEMM_COLUMNS = 128
# And for XᵀX of as many columns, up to this many entries.
SHORT_SYRK_ENTRIES = 2**21

BY_NUMPY = "numpy.matmul"

Tile = tuple[slice, slice]


def tiled_cross(
    x: Array, y: Array, weights: Array | None, out: Array, *, symmetric: bool = False, threads: int | None = None
) -> str:
    """out = XᵀWY. With `symmetric`, Y is X and only the lower triangle is promised."""
    (n, p), q = x.shape, y.shape[1]
    dtype = working_type(out)
    cost = _cost(n, p, q, symmetric)
    weights = None if weights is None else np.asarray(weights)
    if cost > INLINE_COST and symmetric and threads is None and native_gram.suits_team(x, weights, dtype):
        np.copyto(out, native_gram.gram_on_team(x, weights, dtype), casting="unsafe")
        return "blocked native gemm"
    if cost <= INLINE_COST or (
        threads is None and _suits_one_call(x, y, weights, dtype, cost, out) and drivers.has_usable_pool()
    ):
        _inline(x, y, weights, out, dtype)
        return BY_NUMPY
    threads = threads or team.threads_for(cost)
    tiles, ranges = plan_tiles(n, p, q, dtype, symmetric, threads)

    def sum_of(down: slice, across: slice) -> Sum:
        target = out[down, across]

        def term(rows: slice) -> Array:
            total = np.zeros(target.shape, dtype, _order_for(target))
            factors = None if weights is None else weights[rows]
            if symmetric and down == across:
                add_gram(x[rows, down], factors, total, threads)
            else:
                add_cross(x[rows, down], y[rows, across], factors, total, threads)
            return total

        return Sum(ranges, term, lambda total: np.copyto(target, total, casting="unsafe"))

    add_up([sum_of(*tile) for tile in tiles], threads, uses_blas=dtype in BLAS_PREFIXES)
    if dtype not in BLAS_PREFIXES:
        return "blocked numpy.matmul"
    if symmetric:
        return "blocked " + gram_routine(x[:, tiles[-1][0]], weights, dtype, threads)
    return "blocked gemv" if min(p, q) == 1 else "blocked gemm"


def is_one_call(x: Array, y: Array, weights: Array | None = None) -> bool:
    """Whether it is best to weight Y, which may be a vector, and hand it to NumPy with X. They are of one type."""
    y = y[:, None] if y.ndim == 1 else y
    (n, p), q, dtype = x.shape, y.shape[1], x.dtype
    cost, readable = _cost(n, p, q, symmetric=False), q <= p and describe(x, dtype) and describe(y, dtype)
    return bool(readable) and (cost <= INLINE_COST or _suits_one_call(x, y, weights, dtype, cost))


def _cost(n: int, p: int, q: int, symmetric: bool) -> int:
    return n * p * q * (1 if symmetric else 2) + team.ENTRY_COST * (n * (p if symmetric else p + q) + p * q)


def _suits_one_call(
    x: Array, y: Array, weights: Array | None, dtype: DType, cost: int, out: Array | None = None
) -> bool:
    """Whether NumPy's threads would finish before the team's, with no large temporary."""
    (n, p), q = x.shape, y.shape[1]
    is_plain_square = y is x and weights is None
    if is_plain_square and p > TILE_WIDTH:
        return bool(cost <= team.CALL_COST and describe(x, dtype) and (out is None or describe(out, dtype)))
    if is_plain_square and p >= LEAST_GEMM_COLUMNS and x.size <= SHORT_SYRK_ENTRIES:
        return dtype in BLAS_PREFIXES
    if y is x and x.size <= team.SMALL_COPY and dtype in BLAS_PREFIXES and not native_gram.suits(p, dtype):
        return weights is None or p <= FEW_VECTORS  # with more columns, weights make NumPy do twice the flops
    if cost > GEMV_COST or q > FEW_VECTORS:
        return False
    if y is not x and max(x.size, y.size) <= team.SMALL_COPY and dtype == np.float64:
        return True  # in float32 one long sum would lose digits
    is_short = bool(n * q <= (FEW_GEMV_ROWS if pools.cpu_threads() > 2 else FEW_GEMV_ROWS_ON_TWO_CORES))
    if not describe(x, dtype):
        return is_plain_square and p == 1 and is_short and dtype in BLAS_PREFIXES
    if q > 1:
        return is_short and p >= LEAST_GEMM_COLUMNS
    return is_short or p >= LEAST_GEMV_COLUMNS or (p == 1 and weights is None and describe(y, dtype) is not None)


def _order_for(tile: Array) -> Literal["C", "F"]:
    """gemm is up to twice as quick along the long side of a thin tile."""
    rows, columns = tile.shape
    if max(rows, columns) >= THIN_TILE * min(rows, columns):
        return "F" if rows > columns else "C"
    return "C" if is_row_major(tile) else "F"


def _inline(x: Array, y: Array, weights: Array | None, out: Array, dtype: DType) -> None:
    def readable(matrix: Array) -> Array:
        """Without BLAS, NumPy keeps one running sum, which is slow and in float32 loses most of its digits."""
        return matrix if describe(matrix, dtype) else matrix.astype(dtype)

    if x.shape[1] < y.shape[1]:
        x, y, out = y, x, out.T  # scale the narrower side
    left = readable(x)
    if weights is None:
        right = left if y is x else readable(y)
    else:
        right = np.multiply(left if y is x else y, weights[:, None], dtype=dtype, casting="unsafe")
    numpy_product(left.T, right, out, dtype)


def plan_tiles(n: int, p: int, q: int, dtype: DType, symmetric: bool, threads: int) -> tuple[list[Tile], list[slice]]:
    """The tiles, and the row ranges that each is split into."""
    width = TILE_WIDTH if dtype in BLAS_PREFIXES else LEAST_TILE_WIDTH
    while True:
        tiles = _lower_tiles(p, width) if symmetric else _all_tiles(n, p, q, width)
        # A range shorter than the tile is wide spends more on its partial sum than it saves.
        most_ranges = max(n // width, 1)
        if len(tiles) * most_ranges >= threads or width <= LEAST_TILE_WIDTH:
            break
        width //= 2
    if threads == 1:
        return tiles, [slice(0, n)]
    entries = sum((down.stop - down.start) * (across.stop - across.start) for down, across in tiles)
    affordable = max(PARTIAL_BYTES // (entries * dtype.itemsize), ceil_div(threads, len(tiles)))
    wanted = ceil_div(team.tasks_for(n * (2 * entries + team.ENTRY_COST * (p + q)), threads), len(tiles))
    count = min(wanted, affordable, most_ranges)
    if len(tiles) == 1 and count > threads:
        count -= count % threads
    return tiles, spans(n, ceil_div(n, count), 8)


def _lower_tiles(p: int, width: int) -> list[Tile]:
    """Diagonal tiles come last: they are half the work, and fill the gaps at the end."""
    bands = spans(p, width, 8)
    below = [(down, across) for index, down in enumerate(bands) for across in bands[:index]]
    return below + [(band, band) for band in bands]


def _all_tiles(n: int, p: int, q: int, width: int) -> list[Tile]:
    longest = max(width, TILE_BLOCK_ENTRIES // max(min(n, width), min(p, q)) * width // TILE_WIDTH)
    downs, acrosses = spans(p, longest if p > q else width, 8), spans(q, width if p > q else longest, 8)
    return [(down, across) for down in downs for across in acrosses]
