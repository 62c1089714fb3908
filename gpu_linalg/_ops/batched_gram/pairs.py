"""All weight vectors together: for each block of rows, the products of pairs of columns times the weights.

Column i is paired with column (i + shift) mod p, for the shifts from 0 to p // 2. That meets every pair, and makes the
products of several shifts one call to NumPy, in which the thread needs no GIL.
"""

import numpy as np

from gpu_linalg._backends.host import scratch, team
from gpu_linalg._backends.host.layout import Array, DType, ceil_div, spans, working_type
from gpu_linalg._backends.host.routines import add_product
from gpu_linalg._ops.cross.row_blocks import block_bytes
from gpu_linalg._ops.cross.sums import Sum, add_up
from gpu_linalg._ops.cross.tiles import PARTIAL_BYTES
from gpu_linalg._ops.design.compact import Compact

ROUTINE = "gemm on column products"
# A tile of the result has about this many pairs, and at most this many vectors.
TILE_PAIRS = 512
TILE_VECTORS = 512
LEAST_BLOCK_ROWS = 128
# Making a product and packing it for BLAS, in the team's flops.
_PAIR_COST = 40


def cost(x: Array | Compact, vectors: int) -> float:
    n, p = x.shape
    pairs = p * (p + 1) // 2
    reading = x.expanding_cost if isinstance(x, Compact) else team.ENTRY_COST * p
    each_tile = reading + team.ENTRY_COST * vectors
    return float(n * (pairs * (_PAIR_COST + 2 * vectors) + each_tile * ceil_div(pairs, TILE_PAIRS)))


def grams(x: Array | Compact, weights: Array, out: Array, threads: int) -> None:
    (n, p), k, dtype = x.shape, len(out), working_type(out)
    tiles = [(shifts, vectors) for vectors in spans(k, TILE_VECTORS) for shifts in spans(p // 2 + 1, TILE_PAIRS // p)]
    tile_bytes = min(k, TILE_VECTORS) * max(p, min(p * p // 2, TILE_PAIRS)) * dtype.itemsize
    wanted = ceil_div(team.tasks_for(cost(x, k), threads), len(tiles))
    count = min(wanted, max(PARTIAL_BYTES // (tile_bytes * len(tiles)), ceil_div(threads, len(tiles))))
    ranges = spans(n, max(ceil_div(n, count), LEAST_BLOCK_ROWS), 8)

    def sum_of(shifts: slice, vectors: slice) -> Sum:
        # An even number of columns meets the pairs of its last shift twice.
        shift, first = np.divmod(np.arange(shifts.start * p, min(shifts.stop * p, p * (p + 1) // 2)), p)
        second = (first + shift) % p

        def write(total: Array) -> None:
            out[vectors, first, second] = out[vectors, second, first] = total

        return Sum(ranges, lambda rows: _term(x, weights[:, vectors], rows, shifts, len(first), dtype, threads), write)

    add_up([sum_of(*tile) for tile in tiles], threads)


def _term(
    x: Array | Compact, weights: Array, rows: slice, shifts: slice, pairs: int, dtype: DType, threads: int
) -> Array:
    p, k, count = x.shape[1], weights.shape[1], shifts.stop - shifts.start
    total = np.zeros((k, pairs), dtype, "F")
    wrapped = p + shifts.stop - 1
    step = max(block_bytes(threads) // ((wrapped + count * p + k) * dtype.itemsize), LEAST_BLOCK_ROWS)
    step = step // 16 * 16 + 8  # an odd number of cache lines
    with scratch.borrow() as (own, converted), np.errstate():
        np.setbufsize(scratch.LONG_RUN)
        for start in range(rows.start, rows.stop, step):
            team.checkpoint()
            block = slice(start, min(start + step, rows.stop))
            memory = own.shaped((wrapped + count * p, block.stop - start), dtype)
            columns, products = memory[:p], memory[wrapped:]
            np.copyto(columns, x[block].T, casting="unsafe")
            memory[p:wrapped] = memory[: wrapped - p]
            line = memory.strides[0]
            shifted = np.ndarray((count, columns.size), dtype, memory, shifts.start * line, (line, dtype.itemsize))
            np.multiply(shifted, columns.reshape(-1), out=products.reshape(count, -1))
            add_product(converted.readable(weights[block], dtype).T, products[:pairs].T, total)
    return total
