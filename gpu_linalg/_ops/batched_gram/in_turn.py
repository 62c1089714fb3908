"""Each weight vector in turn, as `gram` does it, on a block of rows that is read from memory once."""

from collections.abc import Sequence

import numpy as np

from gpu_linalg._backends.host import scratch
from gpu_linalg._backends.host.elementwise import mirror
from gpu_linalg._backends.host.layout import Array, DType, ceil_div, spans, working_type
from gpu_linalg._ops.cross.row_blocks import add_cross, add_gram, block_bytes, block_rows, gram_routine
from gpu_linalg._ops.cross.sums import Sum, add_up
from gpu_linalg._ops.cross.tiles import PARTIAL_BYTES, plan_tiles
from gpu_linalg._ops.design.compact import Compact

# Copying the rows that have a weight pays if they are no more than this share.
_MOST_WEIGHTED = 0.85
_SAMPLED_ROWS = 256
# A block is this many of `gram`'s, so that the cost of its calls is small.
_BLOCKS_AT_ONCE = 2


def cost(x: Array | Compact, weights: Array) -> float:
    (n, p), k = x.shape, weights.shape[1]
    if isinstance(x, Compact):
        return float(k * x.gram_cost(n))
    sample = weights[:: ceil_div(n, _SAMPLED_ROWS)]
    weighted = min(np.count_nonzero(sample) / sample.size / _MOST_WEIGHTED, 1)
    return float(k * (n * (weighted * p * (p + 60) + 200) + 1_000_000))


def grams(x: Array | Compact, weights: Array, vectors: Sequence[int], out: Array, threads: int) -> str:
    """Only those of the `vectors` are written."""
    if isinstance(x, Compact):
        for vector in vectors:
            x.gram(weights[:, vector], out[vector], threads)
        return x.routine
    (n, p), dtype = x.shape, working_type(out)
    # Each thread holds a tile for each vector that it works on.
    most = max(PARTIAL_BYTES // (threads * min(p, 512) ** 2 * dtype.itemsize), 1)
    sets = [vectors[some] for some in spans(len(vectors), most)]
    tiles, ranges = plan_tiles(n, p, p, dtype, True, ceil_div(threads, len(sets)))

    def sum_of(chosen: Sequence[int], down: slice, across: slice) -> Sum:
        def term(rows: slice) -> Array:
            right = None if down == across else x[rows, across]
            return _term(x[rows, down], right, weights[rows], chosen, dtype, threads)

        def write(totals: Array) -> None:
            for vector, total in zip(chosen, totals, strict=True):
                if down == across:
                    mirror(total)
                out[vector, down, across], out[vector, across, down] = total, total.T

        return Sum(ranges, term, write)

    add_up([sum_of(chosen, *tile) for chosen in sets for tile in tiles], threads)
    return f"blocked {gram_routine(x[:, tiles[-1][0]], weights, dtype, threads)} for each vector"


def _term(x: Array, y: Array | None, weights: Array, vectors: Sequence[int], dtype: DType, threads: int) -> Array:
    """XᵀWY for each vector or, without Y, at least the lower triangle of XᵀWX."""
    totals = np.zeros((len(vectors), x.shape[1], (x if y is None else y).shape[1]), dtype)
    step = _BLOCKS_AT_ONCE * block_rows(x.shape[1], dtype, block_bytes(threads))
    with scratch.borrow() as buffers:
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            sides = [
                own.readable(side[rows], dtype) for own, side in zip(buffers, (x, y), strict=True) if side is not None
            ]
            finite = None
            for vector, total in zip(vectors, totals, strict=True):
                factors, blocks = weights[rows, vector].astype(dtype), sides
                if np.count_nonzero(factors) <= _MOST_WEIGHTED * len(factors):
                    # A weight of zero does not hide a NaN.
                    finite = all(np.isfinite(side).all() for side in sides) if finite is None else finite
                    if finite:
                        kept = np.flatnonzero(factors)
                        factors, blocks = factors[kept], [side[kept] for side in sides]
                if y is None:
                    add_gram(blocks[0], factors, total, threads)
                else:
                    add_cross(blocks[0], blocks[1], factors, total, threads)
    return totals
