"""diag(XAXᵀ) where X or A is a `scipy.sparse` matrix. Only a block of rows is ever dense."""

from typing import Any

import numpy as np

from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.layout import Array, DType, ceil_div, spans
from gpu_linalg._ops.quadratic_diag import sparse_loop
from gpu_linalg._ops.sparse_products import as_rows, for_product, sparse_times_dense
from gpu_linalg._ops.sparse_rows import equal_rows

BLOCK_ENTRIES = 2**18
# Picking one entry out of A costs about as much as this many steps of a product with a whole row of it.
GATHER_COST = 4
GATHERED_AT_ONCE = 2**16
# That of a step, in the team's flops.
STEP_COST = 20


def sparse_quadratic_diag(dtype: DType, x: Any, a: Any) -> Array:
    (n, p), out = x.shape, np.zeros(x.shape[0], dtype)
    if not n or not p:
        return out
    working = np.promote_types(dtype, np.float32)  # SciPy has no sparse float16
    sparse_x, sparse_a = hasattr(x, "tocsr"), hasattr(a, "tocsr")
    x = for_product(x).tocsr() if sparse_x else x
    if not sparse_a:
        # Aᵀ has the same quadratic forms.
        a, is_small = a.T if a.flags.f_contiguous else a, a.size <= BLOCK_ENTRIES
        is_real = np.can_cast(working, np.float64)
        if not (is_real and sparse_loop.filled(x, np.ascontiguousarray(a, np.float64) if is_small else a, out)):
            _by_row_length(x, np.ascontiguousarray(a, working) if is_small else a, working, out)
        return out
    a = as_rows(a).astype(working, copy=False)
    for rows in spans(n, BLOCK_ENTRIES * (16 if sparse_x else 1) // p):
        block = x[rows].astype(working, copy=False)
        terms = block.multiply(block @ a) if sparse_x else block * (block @ a)
        out[rows] = np.asarray(terms.sum(axis=1)).ravel()
    return out


def _by_row_length(x: Any, a: Array, working: DType, out: Array) -> None:
    (n, p), entries = x.shape, x.nnz

    def is_short(length: int) -> bool:
        return length * GATHER_COST <= len(a)

    def most_rows(length: int) -> int:
        return GATHERED_AT_ONCE // length**2 if is_short(length) else BLOCK_ENTRIES // max(length, p)

    def task(index: int) -> None:
        for rows, columns, values in equal_rows(x, ranges[index], working, most_rows):
            if is_short(len(columns)):
                products = np.einsum("jr,jkr->kr", values, _gathered(a, columns).astype(working, copy=False))
            else:
                block = sparse_times_dense(x[rows].astype(working, copy=False), a)
                products = np.take_along_axis(block.T, columns, axis=0)
            out[rows] = np.einsum("kr,kr->r", products, values)

    cost = STEP_COST * entries * min(p, GATHER_COST * (entries // n + 1))
    threads = team.threads_for(cost)
    ranges = spans(n, ceil_div(n, threads))
    team.run(task, len(ranges), threads)


def _gathered(a: Array, columns: Array) -> Array:
    """For each row, the entries of A where its columns cross."""
    if a.flags.c_contiguous and a.flags.aligned:
        return np.asarray(a.reshape(-1).take((columns * len(a))[:, None] + columns))
    return a[columns[:, None], columns]
