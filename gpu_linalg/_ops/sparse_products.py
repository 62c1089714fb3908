"""What products with `scipy.sparse` operands share. No operand is converted or copied but a block at a time."""

import copy
from typing import Any

import numpy as np

from gpu_linalg._backends.host.layout import DType, spans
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


def multiplies_as_it_lies(matrix: Any) -> bool:
    """By its format. Converting one of these would take many times as long as a product with a vector."""
    return matrix.format in ("csr", "csc") or (matrix.format == "coo" and matrix.ndim == 2)


def for_product(matrix: Any) -> Any:
    """Duplicates add up by themselves in a product, but not as they would in a narrow integer type."""
    if not is_sparse(matrix):
        return matrix
    is_wide = matrix.dtype.kind in "fc" or matrix.dtype.itemsize == 8
    if multiplies_as_it_lies(matrix) and (is_wide or matrix.has_canonical_format):
        return matrix
    return matrix.toarray() if matrix.ndim == 1 else as_rows(matrix)


def with_values(matrix: Any, values: Array) -> Any:
    """It shares the indices."""
    other = copy.copy(matrix)
    other.data = values
    return other


def sparse_times_dense(matrix: Any, dense: Array, dtype: DType | None = None) -> Array:
    """For a `for_product` matrix. SciPy would copy all of a `dense` that is not in C order and of the result's type."""
    dtype = np.result_type(matrix.dtype, dense.dtype) if dtype is None else dtype
    dtype = np.dtype(np.float32) if dtype == np.float16 else dtype  # SciPy has no sparse float16
    matrix = matrix if matrix.dtype == dtype else with_values(matrix, matrix.data.astype(dtype))

    def times(block: Array) -> Array:
        # COO gives a number in place of a vector of one entry.
        return np.asarray(matrix @ np.ascontiguousarray(block, dtype)).reshape(matrix.shape[:-1] + block.shape[1:])

    # Each block of columns takes a pass over the sparse matrix, and so may be as large.
    entries = max(BLOCK_ENTRIES, matrix.nnz)
    in_place = dense.dtype == dtype and dense.flags.c_contiguous and dense.flags.aligned
    if dense.ndim == 1 or dense.size <= entries or in_place:
        return times(dense)
    product = np.empty((*matrix.shape[:-1], dense.shape[1]), dtype)
    for columns in spans(dense.shape[1], entries // max(matrix.shape)):
        product[..., columns] = times(dense[:, columns])
    return product
