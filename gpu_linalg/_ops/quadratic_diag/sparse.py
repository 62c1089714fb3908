"""diag(XAXᵀ) where X or A is a `scipy.sparse` matrix. Only a block of rows is ever dense."""

from typing import Any

import numpy as np

from gpu_linalg._backends.host.layout import Array, DType, spans
from gpu_linalg._ops.sparse_products import sparse_times_dense

BLOCK_ENTRIES = 2**18
# Picking one entry out of A costs about as much as this many steps of a product with a whole row of it.
GATHER_COST = 8


def sparse_quadratic_diag(dtype: DType, x: Any, a: Any) -> Array:
    (n, p), out = x.shape, np.zeros(x.shape[0], dtype)
    if not n or not p:
        return out
    working = np.promote_types(dtype, np.float32)  # SciPy has no sparse float16
    sparse_x, sparse_a = hasattr(x, "tocsr"), hasattr(a, "tocsr")
    x = x.tocsr() if sparse_x else x
    if not sparse_a:
        a = np.ascontiguousarray(a, working) if a.size <= BLOCK_ENTRIES else a
        # Aᵀ has the same quadratic forms.
        _by_row_length(x, a.T if a.flags.f_contiguous else a, working, out)
        return out
    a = a.tocsr().astype(working, copy=False)
    for rows in spans(n, BLOCK_ENTRIES * (16 if sparse_x else 1) // p):
        block = x[rows].astype(working, copy=False)
        terms = block.multiply(block @ a) if sparse_x else block * (block @ a)
        out[rows] = np.asarray(terms.sum(axis=1)).ravel()
    return out


def _by_row_length(x: Any, a: Array, working: DType, out: Array) -> None:
    """Rows with equally many entries make a dense block of values and one of columns."""
    lengths, p = np.diff(x.indptr), len(a)
    for length in np.unique(lengths[lengths > 0]).tolist():
        alike, gather = np.flatnonzero(lengths == length), length * GATHER_COST <= p
        for part in spans(len(alike), BLOCK_ENTRIES // (length * length if gather else max(length, p))):
            rows = alike[part]
            stored = x.indptr[rows, None] + np.arange(length)
            columns, values = x.indices[stored], x.data[stored].astype(working, copy=False)
            if gather:
                products = np.einsum(
                    "ij,ijk->ik", values, a[columns[:, :, None], columns[:, None, :]].astype(working, copy=False)
                )
            else:
                products = np.take_along_axis(
                    sparse_times_dense(x[rows].astype(working, copy=False), a), columns, axis=1
                )
            out[rows] = np.einsum("ij,ij->i", products, values)
