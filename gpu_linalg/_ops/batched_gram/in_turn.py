"""Each vector in turn, as `gram` does it, on a block that is read from memory once."""

from collections.abc import Sequence

import numpy as np

from gpu_linalg._backends.host import native_gram, scratch, team
from gpu_linalg._backends.host.elementwise import mirror
from gpu_linalg._backends.host.layout import Array, DType, ceil_div, spans, working_type
from gpu_linalg._ops.cross.host import gram
from gpu_linalg._ops.cross.row_blocks import add_cross, add_gram, block_bytes, block_rows, gram_routine
from gpu_linalg._ops.cross.sums import Sum, add_up
from gpu_linalg._ops.cross.tiles import INLINE_COST, PARTIAL_BYTES, TILE_WIDTH, plan_tiles
from gpu_linalg._ops.design.compact import Compact

# A task sums one tile of at most this many matrices, over one range of the rows.
MOST_VECTORS = 32
_SAMPLED_ROWS = 256
# A block is this many of `gram`'s, so that the cost of its calls is small.
_BLOCKS_AT_ONCE = 2
# In the team's flops: for an entry of X, for a weight, and for the calls of a vector.
_ENTRY_COST, _NATIVE_ENTRY_COST = 160, 80
_WEIGHT_COST, _CACHED_WEIGHT_COST = 700, 200
_VECTOR_COST = 1_000_000
# For an X that stays in the cache, these are done sooner by a `gram` each than by the team's tasks.
_FEW_VECTORS = 4


def cost(x: Array | Compact, weights: Array, dtype: DType) -> float:
    (n, p), k = x.shape, weights.shape[1]
    if isinstance(x, Compact):
        return float(k * x.gram_cost(n))
    sample = weights[:: ceil_div(n, _SAMPLED_ROWS)]
    share = min(np.count_nonzero(sample) / sample.size / _most_weighted(p), 1)
    entry = _NATIVE_ENTRY_COST if native_gram.suits(p, dtype) else _ENTRY_COST
    weight = _CACHED_WEIGHT_COST if _suits_a_gram_each(x, k) else _WEIGHT_COST
    return float(k * (n * (share * p * (1.15 * p + entry) + weight) + _VECTOR_COST))


def grams(x: Array | Compact, weights: Array, vectors: Sequence[int], out: Array, threads: int) -> str:
    """Only the matrices of these `vectors` are written."""
    if isinstance(x, Compact):
        for vector in vectors:
            x.gram(weights[:, vector], out[vector])
        return x.routine
    (n, p), dtype = x.shape, working_type(out)
    # There is no reading from memory to save.
    if len(vectors) == 1 or n * p * p <= INLINE_COST or _suits_a_gram_each(x, len(vectors)):
        for vector in vectors:
            routine = gram(x, np.ascontiguousarray(weights[:, vector]), out[vector])
        return routine
    affordable = 2 * PARTIAL_BYTES // (threads * min(p, TILE_WIDTH) ** 2 * dtype.itemsize)
    sets = [vectors[some] for some in spans(len(vectors), min(affordable, MOST_VECTORS))]
    tiles, ranges = plan_tiles(n, p, p, dtype, True, ceil_div(threads, len(sets)))

    def sum_of(chosen: Sequence[int], down: slice, across: slice) -> Sum:
        def term(rows: slice) -> Array:
            y = None if down == across else x[rows, across]
            return _term(x[rows, down], y, weights[rows], chosen, dtype, threads)

        def write(totals: Array) -> None:
            for vector, total in zip(chosen, totals, strict=True):
                if down == across:
                    mirror(total)
                else:
                    out[vector, across, down] = total.T
                out[vector, down, across] = total

        return Sum(ranges, term, write)

    add_up([sum_of(chosen, *tile) for chosen in sets for tile in tiles], threads)
    return f"blocked {gram_routine(x[:, tiles[-1][0]], weights, dtype, threads)}"


def _suits_a_gram_each(x: Array, vectors: int) -> bool:
    return x.size <= team.SMALL_COPY and vectors <= _FEW_VECTORS


def _most_weighted(p: int) -> float:
    """It pays to copy the rows whose weight is not zero, and leave the rest out, if they are at most this share."""
    return 0.85 * p / (p + 25)


def _term(x: Array, y: Array | None, weights: Array, vectors: Sequence[int], dtype: DType, threads: int) -> Array:
    """XᵀWY for each vector or, without Y, at least the lower triangle of XᵀWX."""
    whole = [x] if y is None else [x, y]
    totals = np.zeros((len(vectors), x.shape[1], whole[-1].shape[1]), dtype)
    step = _BLOCKS_AT_ONCE * block_rows(x.shape[1], dtype, block_bytes(threads))
    with scratch.borrow() as buffers:
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            sides = [buffer.readable(side[rows], dtype) for buffer, side in zip(buffers, whole, strict=False)]
            factors = [weights[rows, vector] for vector in vectors]
            masks = [each != 0 for each in factors]
            few = [np.count_nonzero(mask) <= _most_weighted(x.shape[1]) * len(mask) for mask in masks]
            # A weight of zero does not hide a NaN.
            finite = any(few) and all(np.isfinite(side).all() for side in sides)
            for own, mask, thins, total in zip(factors, masks, few, totals, strict=True):
                kept = np.flatnonzero(mask) if thins and finite else slice(None)
                if y is None:
                    add_gram(sides[0][kept], own[kept], total, threads)
                else:
                    add_cross(sides[0][kept], sides[1][kept], own[kept], total, threads)
    return totals
