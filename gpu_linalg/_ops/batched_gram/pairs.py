"""Many vectors for each column: for a block of rows, the products of pairs of columns times the weights.

Column i is paired with column (i + shift) mod p, for the shifts from 0 to p // 2. That meets every pair, and makes the
products of several shifts one call to NumPy, in which the thread needs no GIL.
"""

import numpy as np

from gpu_linalg._backends.host import scratch, team
from gpu_linalg._backends.host.layout import Array, DType, ceil_div, spans, working_type
from gpu_linalg._backends.host.routines import add_product
from gpu_linalg._ops.cross.row_blocks import block_bytes, block_rows
from gpu_linalg._ops.cross.sums import Sum, add_up
from gpu_linalg._ops.cross.tiles import PARTIAL_BYTES
from gpu_linalg._ops.design.compact import Compact

ROUTINE = "gemm on column products"
# A tile of the result has at most about this many pairs and vectors, and one gemm this many of its pairs.
TILE_PAIRS = 2048
TILE_VECTORS = 256
CALL_PAIRS = 256
# In the team's flops: copying an entry of X into its column, making a product and packing it for BLAS, the same for a
# weight, putting a sum in its two places, and setting the tasks up.
_ENTRY_COST = 240
_PAIR_COST = 85
_WEIGHT_COST = 50
_WRITING_COST = 600
_FIXED_COST = 8_000_000


def cost(x: Array | Compact, vectors: int) -> float:
    n, p = x.shape
    pairs = p * (p + 1) // 2
    reading = x.expanding_cost if isinstance(x, Compact) else _ENTRY_COST * p
    making = (_PAIR_COST * pairs + reading * ceil_div(pairs, TILE_PAIRS)) * ceil_div(vectors, TILE_VECTORS)
    summing = 2 * pairs + _WEIGHT_COST * ceil_div(pairs, CALL_PAIRS)
    return float(n * (making + vectors * summing) + vectors * pairs * _WRITING_COST + _FIXED_COST)


def grams(x: Array | Compact, weights: Array, out: Array, threads: int) -> str:
    (n, p), k, dtype = x.shape, len(out), working_type(out)
    pairs = p * (p + 1) // 2
    tiles = [(shifts, vectors) for vectors in spans(k, TILE_VECTORS) for shifts in spans(p // 2 + 1, TILE_PAIRS // p)]
    affordable = max(PARTIAL_BYTES // (k * pairs * dtype.itemsize), ceil_div(threads, len(tiles)))
    count = min(ceil_div(team.tasks_for(cost(x, k), threads), len(tiles)), affordable)
    ranges = spans(n, ceil_div(n, count), 8)

    def sum_of(shifts: slice, vectors: slice) -> Sum:
        # An even number of columns meets the pairs of its last shift twice.
        own = range(shifts.start * p, min(shifts.stop * p, pairs))

        def write(total: Array) -> None:
            shift, first = np.divmod(np.arange(own.start, own.stop), p)
            second = (first + shift) % p
            out[vectors, first, second] = out[vectors, second, first] = total

        return Sum(ranges, lambda rows: _term(x, weights[:, vectors], rows, own, dtype, threads), write)

    add_up([sum_of(*tile) for tile in tiles], threads)
    return ROUTINE


def _term(x: Array | Compact, weights: Array, rows: slice, pairs: range, dtype: DType, threads: int) -> Array:
    """A row for each vector and a column for each pair. The pair `shift * p + i` has column i as its first."""
    p, k = x.shape[1], weights.shape[1]
    total = np.zeros((k, len(pairs)), dtype, "F")
    calls = [pairs[some] for some in spans(len(pairs), CALL_PAIRS, p)]
    most, wrapped = ceil_div(len(calls[0]), p) * p, p + pairs[-1] // p
    step = block_rows(wrapped + most + k, dtype, block_bytes(threads))
    underflows: list[str] = []
    noting = np.errstate(under="call", call=lambda kind, _: underflows.append(kind))
    with scratch.borrow() as (own, converted), noting:
        np.setbufsize(scratch.LONG_RUN)  # until the end of `noting`
        for start in range(rows.start, rows.stop, step):
            block = slice(start, min(start + step, rows.stop))
            memory = own.shaped((wrapped + most, block.stop - start), dtype)
            columns, products, line = memory[:p], memory[wrapped:], memory.strides[0]
            np.copyto(columns, x[block].T, casting="unsafe")
            memory[p:wrapped] = memory[: wrapped - p]
            factors = converted.readable(weights[block], dtype).T
            for call in calls:
                team.checkpoint()
                shape, done = (ceil_div(len(call), p), columns.size), call.start - pairs.start
                shifted = np.ndarray(shape, dtype, memory, call.start // p * line, (line, dtype.itemsize))
                np.multiply(shifted, columns.reshape(-1), out=products[: shape[0] * p].reshape(shape))
                add_product(factors, products[: len(call)].T, total[:, done : done + len(call)])
    if underflows:  # NaN has those vectors done again whose weights could bring a lost product back into range
        total[[np.abs(vector[rows]).max() > 1 / np.finfo(dtype).eps for vector in weights.T]] = np.nan
    return total
