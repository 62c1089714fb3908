"""XᵀWX by the loop in `native_gram.c`. Only the lower triangle is promised."""

import ctypes
from ctypes import c_int64, c_void_p

import numpy as np

from gpu_linalg._backends.host import native, scratch, team
from gpu_linalg._backends.host.layout import Array, DType, address, describe

# Beyond this, syrk is as quick.
WIDEST = 256
# Beyond this, the caller would take long to add up the many totals of the native team.
WIDEST_FOR_TEAM = 64
# A task's rows for each column, so that its total costs little beside them.
LEAST_ROWS_PER_COLUMN = 32
# Rows in one step. As a column, they are an odd number of cache lines, so that columns do not evict each other.
DEPTH = 248
TILE = 16


class _Gram(ctypes.Structure):
    """`struct gram`."""

    _fields_ = (("walk", native.Walk), ("weights", c_void_p), ("totals", c_void_p), ("tile", c_int64))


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
    cut = native.cut_for_team(n, p * (p + team.ENTRY_COST), LEAST_ROWS_PER_COLUMN * p)
    with scratch.borrow() as (spare, _):
        total: Array = _totals(x, weights, cut, spare).sum(axis=0).T
        return total


def gram_of(x: Array, weights: Array | None, spare: scratch.Scratch) -> Array:
    """On this thread alone."""
    total: Array = _totals(x, weights, native.Cut(len(x), len(x)), spare)[0].T
    return total


def _totals(x: Array, weights: Array | None, cut: native.Cut, spare: scratch.Scratch) -> Array:
    """Transposed, one for each task of a round. So which thread takes a task makes no difference to the sums."""
    n, p = x.shape
    if x.dtype != np.float64:
        raise RuntimeError(f"the loop cannot read {x.dtype}")
    if weights is not None and weights.shape != (n,):
        raise RuntimeError(f"weights of shape {weights.shape} do not suit {n} rows")
    factors = None if weights is None else np.require(weights, np.float64, ["C", "A"])
    totals, tile = np.zeros((cut.tasks, p, p)), TILE if 2 * p <= WIDEST else 2 * TILE
    walk = native.walk_of(x, DEPTH, cut.threads, spare)
    native.run("add_gram", _Gram(walk, None if factors is None else address(factors), address(totals), tile), cut)
    return totals
