"""XᵀWX by the loop in `native_gram.c`. Only the lower triangle is promised."""

import ctypes
from ctypes import c_int64, c_void_p

import numpy as np

from gpu_linalg._backends.host import native, pools, scratch, team
from gpu_linalg._backends.host.layout import Array, DType, address, ceil_div, describe

# Beyond this, syrk is as quick.
WIDEST = 256
# Beyond this, the caller would take long to add up the many totals of the native team.
WIDEST_FOR_TEAM = 64
# A task's rows for each column, so that its total costs little beside them.
LEAST_ROWS_PER_COLUMN = 32
# Rows in one step. As a column, they are an odd number of cache lines, so that columns do not evict each other.
DEPTH = 248
TILE = 16
# A wider X whose product takes a few milliseconds has too few rows for that, so its tasks share out the tiles too.
WIDEST_IN_PARTS = 768
MOST_THREAD_COST_IN_PARTS = 200_000_000
PARTS_PER_THREAD = 3

_PART_LOOPS = {np.dtype(np.float32): "add_float_gram_part", np.dtype(np.float64): "add_double_gram_part"}


class _Gram(ctypes.Structure):
    """`struct gram`."""

    _fields_ = (
        ("walk", native.Walk),
        ("weights", c_void_p),
        ("totals", c_void_p),
        *[(name, c_int64) for name in ("tile", "tiles", "rows", "range_rows", "parts")],
    )


def suits(columns: int, dtype: DType) -> bool:
    return dtype == np.float64 and 1 < columns <= WIDEST and native.has_loops()


def suits_team(x: Array, weights: Array | None, dtype: DType) -> bool:
    """Whether the native threads can read the operands as they lie."""
    if weights is not None and not (weights.dtype == dtype and weights.flags.c_contiguous and weights.flags.aligned):
        return False
    p = x.shape[1]
    return p <= WIDEST_FOR_TEAM and describe(x, dtype) is not None and suits(p, dtype) and native.has_team()


def gram_on_team(x: Array, weights: Array | None) -> Array:
    n, p = x.shape
    cut = native.cut_for_team(n, _row_cost(p), LEAST_ROWS_PER_COLUMN * p)
    with scratch.borrow() as (spare, _):
        total: Array = _totals(x, weights, cut, spare).sum(axis=0).T
        return total


def suits_parts(x: Array, dtype: DType) -> bool:
    n, p = x.shape
    if not (WIDEST_FOR_TEAM < p <= WIDEST_IN_PARTS and dtype in _PART_LOOPS and native.has_team()):
        return False
    is_usable = x.size <= team.SMALL_COPY or describe(x, dtype) is not None
    return bool(is_usable and n * _row_cost(p) <= MOST_THREAD_COST_IN_PARTS * pools.cpu_threads())


def gram_in_parts(x: Array, weights: Array | None, dtype: DType) -> Array:
    """Each tile of a total has one task, so which thread takes it makes no difference to the sums."""
    (n, p), threads = x.shape, pools.cpu_threads()
    x = x if describe(x, dtype) else x.astype(dtype)
    tasks = max(min(n * _row_cost(p) // native.LEAST_TASK_COST, threads * PARTS_PER_THREAD), 1)
    range_rows = ceil_div(n, max(min(n // (LEAST_ROWS_PER_COLUMN * p), tasks), 1))
    factors, totals = _factors(weights, n, dtype), np.zeros((ceil_div(n, range_rows), p, p), dtype)
    with scratch.borrow() as (spare, _):
        work = _work(x, factors, totals, threads, spare)
        work.rows, work.range_rows, work.parts = n, range_rows, min(ceil_div(tasks, len(totals)), work.tiles)
        tasks = len(totals) * work.parts
        native.run(_PART_LOOPS[dtype], work, native.Cut(tasks, 1, tasks, min(threads, tasks)))
    total: Array = totals.sum(axis=0) if len(totals) > 1 else totals[0]
    return total.T


def gram_of(x: Array, weights: Array | None, spare: scratch.Scratch) -> Array:
    """On this thread alone."""
    total: Array = _totals(x, weights, native.Cut(len(x), len(x)), spare)[0].T
    return total


def _totals(x: Array, weights: Array | None, cut: native.Cut, spare: scratch.Scratch) -> Array:
    """Transposed, one for each task of a round. So which thread takes a task makes no difference to the sums."""
    n, p = x.shape
    if x.dtype != np.float64:
        raise RuntimeError(f"the loop cannot read {x.dtype}")
    factors, totals = _factors(weights, n, x.dtype), np.zeros((cut.tasks, p, p))
    native.run("add_gram", _work(x, factors, totals, cut.threads, spare), cut)
    return totals


def _row_cost(p: int) -> int:
    return p * (p + team.ENTRY_COST)


def _factors(weights: Array | None, n: int, dtype: DType) -> Array | None:
    if weights is not None and weights.shape != (n,):
        raise RuntimeError(f"weights of shape {weights.shape} do not suit {n} rows")
    return None if weights is None else np.require(weights, dtype, ["C", "A"])


def _work(x: Array, factors: Array | None, totals: Array, threads: int, spare: scratch.Scratch) -> _Gram:
    """It holds only addresses, so the arrays have to outlive it."""
    tile = TILE if 2 * x.shape[1] <= WIDEST else 2 * TILE
    bands, walk = ceil_div(x.shape[1], tile), native.walk_of(x, DEPTH, threads, spare)
    return _Gram(walk, None if factors is None else address(factors), address(totals), tile, bands * (bands + 1) // 2)
