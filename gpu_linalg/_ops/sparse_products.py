"""What products with `scipy.sparse` operands share. No operand is converted or copied but a block at a time."""

from typing import Any

import numpy as np

from gpu_linalg._backends.host.layout import spans
from gpu_linalg._loading import load
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.sparse import is_sparse

BLOCK_ENTRIES = 1 << 17


def as_rows(matrix: Any) -> Any:
    """A CSR array without duplicates, which shares the matrix's memory where it can.

    Duplicates are added in the matrix's own type, as `toarray` does. SciPy would add them in place, in the caller's
    matrix, as a side effect of `astype`.
    """
    load("scipy.sparse")
    from scipy.sparse import csr_array

    rows = csr_array(matrix.tocsr())
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def for_product(matrix: Any) -> Any:
    """Floating duplicates add up by themselves, and these formats multiply as they are."""
    if not is_sparse(matrix) or (matrix.dtype.kind in "fc" and matrix.format in ("csr", "csc")):
        return matrix
    return matrix.toarray() if matrix.ndim == 1 else as_rows(matrix)


def sparse_times_dense(matrix: Any, dense: Array) -> Array:
    """For a `for_product` matrix. SciPy would copy all of a `dense` that is not in C order and of the result's type."""
    dtype = np.result_type(matrix.dtype, dense.dtype)
    dtype = np.dtype(np.float32) if dtype == np.float16 else dtype  # SciPy has no sparse float16
    # Each block of columns takes a pass over the sparse matrix, and so may be as large.
    entries = max(BLOCK_ENTRIES, matrix.nnz)
    in_place = dense.dtype == dtype and dense.flags.c_contiguous and dense.flags.aligned
    if dense.ndim == 1 or dense.size <= entries or in_place:
        return np.asarray(matrix @ dense)
    matrix = type(matrix)((matrix.data.astype(dtype, copy=False), matrix.indices, matrix.indptr), shape=matrix.shape)
    product = np.empty((*matrix.shape[:-1], dense.shape[1]), dtype)
    for columns in spans(dense.shape[1], entries // max(matrix.shape)):
        product[..., columns] = matrix @ np.ascontiguousarray(dense[:, columns], dtype)
    return product
