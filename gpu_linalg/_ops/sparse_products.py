"""What products with `scipy.sparse` operands share."""

import copy
from typing import Any

import numpy as np

from gpu_linalg._backends.host import all_finite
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
    """As far as can be told without reading it. Converting would take many times as long as a product with a vector."""
    if matrix.format == "coo":
        return bool(matrix.ndim == 2 and (_may_keep_duplicates(matrix) or matrix.has_canonical_format))
    if matrix.format in ("bsr", "dia"):
        return _may_keep_duplicates(matrix)
    return matrix.format in ("csr", "csc") and (matrix.ndim == 2 or matrix.dtype.kind in "fc")


def _may_keep_duplicates(matrix: Any) -> bool:
    """They add up by themselves in a product, but not as they would in a narrow integer type."""
    return bool(matrix.dtype.kind in "fc" or matrix.dtype.itemsize == 8)


def for_product(matrix: Any) -> Any:
    if not is_sparse(matrix):
        return matrix
    if not multiplies_as_it_lies(matrix):
        return matrix.toarray() if matrix.ndim == 1 else as_rows(matrix)
    if matrix.format == "coo" or _may_keep_duplicates(matrix):
        return matrix
    own = type(matrix)(matrix)  # SciPy remembers the answer, and the caller may yet change the indices
    return own if own.has_canonical_format else as_rows(own)


def with_values(matrix: Any, values: Array) -> Any:
    """It shares the indices."""
    other = copy.copy(matrix)
    other.data = values
    return other


def _could_give_other_nans(matrix: Any, dense: Array) -> bool:
    """Than CSR does. SciPy skips COO's stored zeros in a product with a matrix, and drops DIA's on the way to CSR."""
    if matrix.format != "dia" and (matrix.format != "coo" or dense.ndim == 1):
        return False
    if dense.size < matrix.data.size:  # the smaller side is looked at first
        return not (all_finite(dense) or matrix.data.all())
    return not (matrix.data.all() or all_finite(dense))


def sparse_times_dense(matrix: Any, dense: Array, dtype: DType | None = None) -> Array:
    """For a `for_product` matrix. SciPy would copy all of a `dense` that is not in C order and of the result's type."""
    dtype = np.result_type(matrix.dtype, dense.dtype) if dtype is None else dtype
    dtype = np.dtype(np.float32) if dtype == np.float16 else dtype  # SciPy has no sparse float16
    matrix = matrix if matrix.dtype == dtype else with_values(matrix, matrix.data.astype(dtype))
    if _could_give_other_nans(matrix, dense):
        matrix = matrix.tocsr()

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
