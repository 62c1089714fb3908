"""XᵀWX by the loop in `native_gram.c`. Only the lower triangle is promised."""

import ctypes
from ctypes import c_int64, c_void_p
from typing import NamedTuple

import numpy as np

from gpu_linalg._backends.host import native, pools, scratch, team
from gpu_linalg._backends.host.layout import Array, DType, address, ceil_div, describe

# Beyond this, syrk is as quick.
WIDEST = 256
# Beyond this, the totals of a long X would take too much memory, and the caller too long to add up.
WIDEST_FOR_TEAM = 64
# A wider X is short if each thread has at most this much work. With weights, syrk needs more columns to catch up.
MOST_SHORT_COST = 400_000_000
WIDEST_WEIGHTED = 768
# A range's rows for each column, so that its total costs little beside them.
LEAST_ROWS_PER_COLUMN = 16
# A longer one would lose digits in float32, and keep Ctrl-C waiting.
LONGEST_RANGE = 2**15
# Tasks that share a range each read its rows, so there are only enough of them to even out the threads.
PARTS_PER_THREAD = 3
# Rows in one step. As a column, they are an odd number of cache lines, so that columns do not evict each other.
DEPTH = 248
TILE = 16

_LOOPS = {np.dtype(np.float32): "gram_of_float", np.dtype(np.float64): "gram_of_double"}


class _Gram(ctypes.Structure):
    """`struct gram`."""

    _fields_ = (
        ("walk", native.Walk),
        ("weights", c_void_p),
        ("totals", c_void_p),
        *[(name, c_int64) for name in ("rows", "range_rows", "tile", "tiles", "parts")],
    )


class _Sharing(NamedTuple):
    """Each task sums a part of the tiles over a range of the rows."""

    range_rows: int
    most_parts: int = 1
    threads: int = 1


def suits(columns: int, dtype: DType) -> bool:
    """For a thread of the Python team."""
    return dtype == np.float64 and 1 < columns <= WIDEST and native.has_loops()


def suits_team(x: Array, weights: Array | None, dtype: DType) -> bool:
    """The native threads read the operands as they lie, unless those are small."""
    n, p = x.shape
    if not (p > 1 and dtype in _LOOPS and native.has_team()):
        return False
    is_readable = describe(x, dtype) is not None and (weights is None or _is_plain(weights, dtype))
    if p <= WIDEST_FOR_TEAM:
        return is_readable
    is_short = n * _row_cost(p) <= MOST_SHORT_COST * pools.cpu_threads()
    widest = WIDEST if weights is None else WIDEST_WEIGHTED
    return bool(is_short and p <= widest and (is_readable or x.size <= team.SMALL_COPY))


def gram_on_team(x: Array, weights: Array | None, dtype: DType) -> Array:
    (n, p), threads = x.shape, pools.cpu_threads()
    tasks = max(min(n * _row_cost(p) // native.LEAST_TASK_COST, threads * native.TASKS_PER_THREAD), 1)
    ranges = max(min(n // (LEAST_ROWS_PER_COLUMN * p), tasks), ceil_div(n, LONGEST_RANGE))
    parts = ceil_div(min(tasks, threads * PARTS_PER_THREAD), ranges)
    with scratch.borrow() as (spare, copy):
        sharing = _Sharing(ceil_div(n, 8 * ranges) * 8, parts, threads)
        totals = _totals(copy.readable(x, dtype), weights, sharing, spare)
    total: Array = totals.sum(axis=0, dtype=np.float64) if len(totals) > 1 else totals[0]
    return total.T


def gram_of(x: Array, weights: Array | None, spare: scratch.Scratch) -> Array:
    """On this thread alone."""
    total: Array = _totals(x, weights, _Sharing(len(x)), spare)[0].T
    return total


def _row_cost(p: int) -> int:
    return p * (p + team.ENTRY_COST)


def _is_plain(weights: Array, dtype: DType) -> bool:
    return bool(weights.dtype == dtype and weights.flags.c_contiguous and weights.flags.aligned)


def _totals(x: Array, weights: Array | None, sharing: _Sharing, spare: scratch.Scratch) -> Array:
    """Transposed, one for each range. A tile of it has one task, so the sums do not depend on who takes that."""
    (n, p), (range_rows, most_parts, threads) = x.shape, sharing
    if x.dtype not in _LOOPS:
        raise RuntimeError(f"the loop cannot read {x.dtype}")
    if weights is not None and weights.shape != (n,):
        raise RuntimeError(f"weights of shape {weights.shape} do not suit {n} rows")
    factors = None if weights is None else np.require(weights, x.dtype, ["C", "A"])
    totals, tile = np.zeros((ceil_div(n, range_rows), p, p), x.dtype), TILE if 2 * p <= WIDEST else 2 * TILE
    tiles = ceil_div(p, tile) * (ceil_div(p, tile) + 1) // 2
    parts = min(most_parts, tiles)
    tasks = len(totals) * parts
    at_once = threads * max(native.ROUND_COST * parts // (range_rows * _row_cost(p)), 1)
    cut = native.Cut(tasks, 1, at_once, min(threads, tasks))
    walk, start_of_weights = native.walk_of(x, DEPTH, cut.threads, spare), None if factors is None else address(factors)
    native.run(_LOOPS[x.dtype], _Gram(walk, start_of_weights, address(totals), n, range_rows, tile, tiles, parts), cut)
    return totals
