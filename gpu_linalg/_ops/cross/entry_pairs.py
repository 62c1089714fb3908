"""XᵀWX of a sparse X with short rows: each pair of a row's entries is added straight to the dense result."""

import functools
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import FLOAT64
from gpu_linalg._backends.host import native, team
from gpu_linalg._backends.host.elementwise import mirror
from gpu_linalg._backends.host.layout import ceil_div, spans
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.cross import pair_loop
from gpu_linalg._ops.cross.sums import Sum, add_up
from gpu_linalg._ops.cross.tiles import PARTIAL_BYTES
from gpu_linalg._ops.sparse_rows import equal_rows

# The pairs of a longer row would not fit in one block.
LONGEST_ROW = 360
_PAIRS_AT_ONCE = 2**16
# In the team's flops.
_PAIR_COST = 200
# The ranges of rows do not depend on the threads, so neither does the sum.
_MOST_RANGES, _LEAST_PAIRS_IN_A_RANGE = 16, 2**20
# With more cells than this for each pair, adding a pair to both triangles is quicker than mirroring one.
_MOSTLY_EMPTY = 8


def gram_by_pairs(x: Any, weights: Array | None) -> Array:
    """In float64, for a result of `as_rows` whose indices have been checked."""
    n, p = x.shape
    pairs = x.nnz * (x.nnz // n + 2) // 2
    mostly_empty = _MOSTLY_EMPTY * pairs < p * p
    count = min(pairs // max(p * p, _LEAST_PAIRS_IN_A_RANGE), PARTIAL_BYTES // (8 * p * p), _MOST_RANGES)
    ranges = spans(n, ceil_div(n, max(count, 1)))
    found: list[Array] = []
    term = functools.partial(pair_loop.summed_pairs if native.library() else _summed_pairs, x, weights, mostly_empty)
    add_up([Sum(ranges, term, found.append)], team.threads_for(_PAIR_COST * pairs), uses_blas=False)
    if not mostly_empty:
        mirror(found[0])
    return found[0]


def _summed_pairs(x: Any, weights: Array | None, both_triangles: bool, within: slice) -> Array:
    p = x.shape[1]
    total = np.zeros(p * p)
    for rows, columns, values in equal_rows(x, within, FLOAT64, lambda length: 2 * _PAIRS_AT_ONCE // length**2):
        later, earlier = _pairs_among(len(columns))
        amounts = (values if weights is None else values * weights[rows].astype(FLOAT64, copy=False))[later]
        amounts *= values[earlier]
        cells = (columns * p)[later]
        cells += columns[earlier]
        np.add.at(total, cells.ravel(), amounts.ravel())
        if both_triangles:
            apart = later != earlier
            np.add.at(total, (columns[earlier[apart]] * p + columns[later[apart]]).ravel(), amounts[apart].ravel())
    return total.reshape(p, p)


@functools.lru_cache(maxsize=16)
def _pairs_among(length: int) -> tuple[Array, Array]:
    return np.tril_indices(length)
