"""XᵀWX and XᵀWY with `scipy.sparse` operands, a block of rows at a time. The result is dense."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import FLOAT32, FLOAT64
from gpu_linalg._backends.host import cpu_threads, team
from gpu_linalg._backends.host.elementwise import mirror
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.sparse import is_sparse
from gpu_linalg._ops.cross.entry_pairs import LONGEST_ROW, gram_by_pairs
from gpu_linalg._ops.native_rows import checked_longest_row
from gpu_linalg._ops.sparse_products import (
    BLOCK_ENTRIES,
    as_rows,
    for_product,
    multiplies_as_it_lies,
    sparse_times_dense,
    with_values,
)

# BLAS does this many multiplications in the time that a sparse product takes for one.
_BLAS_ADVANTAGE = 60
# A sparse term with more than one in this many entries stored is added as a dense one. That is worth a block only if
# it has this many multiplications for each entry.
_NEARLY_FULL, _PRODUCTS_FOR_EACH_ENTRY = 4, 8
_FEW_PRODUCTS = 2**24
_LARGEST_COPY = 2**22  # in entries
# Finding a stored entry's weight takes as long as weighting this many dense entries.
_GATHER_COST = 4


def sparse_gram(dtype: np.dtype[Any], x: Any, weights: Any = None) -> Array:
    # Pairs are summed in float64, and a large result would take long to convert.
    if is_sparse(x) and (dtype == FLOAT64 or (dtype == FLOAT32 and x.shape[1] ** 2 <= BLOCK_ENTRIES)):
        x = as_rows(x)
        if x.nnz and not _is_quicker_by_blas(x, x) and checked_longest_row(x) <= LONGEST_ROW:
            return gram_by_pairs(x, _as_vector(weights)).astype(dtype, copy=False)
    square = sparse_cross(dtype, x, x, weights)
    mirror(square)
    return square


def sparse_cross(dtype: np.dtype[Any], x: Any, y: Any, weights: Any = None) -> Array:
    """XᵀWY in `dtype`. Any of the three may be sparse."""
    weights = _as_vector(weights)
    if is_sparse(x) and _suits_one_pass(dtype, x, y):
        return _in_one_pass(dtype, x, y, weights)
    if is_sparse(y) and _suits_one_pass(dtype, y, x):
        return np.ascontiguousarray(_in_one_pass(dtype, y, x, weights).T)
    left = as_rows(x) if is_sparse(x) else x
    if y.ndim == 1:
        return _cross(dtype, left, (y.toarray() if is_sparse(y) else y)[:, None], weights)[:, 0]
    return _cross(dtype, left, left if y is x else as_rows(y) if is_sparse(y) else y, weights)


def _suits_one_pass(dtype: np.dtype[Any], sparse: Any, other: Any) -> bool:
    """Blocks of rows save a large copy, and let the team share a long product with a wide matrix."""
    if sparse.ndim != 2 or is_sparse(other):
        return False
    has_rows = sparse.format == "csr"
    if not has_rows and multiplies_as_it_lies(sparse):
        return True
    if has_rows and sparse.nnz > _LARGEST_COPY and sparse.dtype != _type_of_sums(dtype, other):
        return False
    return bool(other.ndim == 1 or other.size <= sparse.nnz or sparse.nnz * other.shape[1] <= _FEW_PRODUCTS)


def _type_of_sums(dtype: np.dtype[Any], dense: Array) -> np.dtype[Any]:
    """A long running sum in float32 loses most of its digits. For a vector, converting would take too long."""
    return dtype if dense.ndim == 1 or len(dense) <= BLOCK_ENTRIES else np.promote_types(dtype, FLOAT64)


def _in_one_pass(dtype: np.dtype[Any], sparse: Any, dense: Array, weights: Array | None) -> Array:
    """The weights go to the side that they are quicker to apply to or, where both are large, to the smaller."""
    columns, working = for_product(sparse).T, _type_of_sums(dtype, dense)
    entries = max(columns.nnz, len(dense))
    if weights is not None and dense.size > max(entries, min(_GATHER_COST * entries, _LARGEST_COPY)):
        columns = _with_weighted_columns(columns, weights, working)
    elif weights is not None:
        dense = np.multiply(dense.T, weights, dtype=working).T
    return sparse_times_dense(columns, dense, working).astype(dtype, copy=False)


def _with_weighted_columns(matrix: Any, weights: Array, dtype: np.dtype[Any]) -> Any:
    if matrix.format == "csc":
        return _with_weighted_runs(matrix, weights, dtype)
    matrix = matrix if matrix.format == "coo" else matrix.tocsr()
    factors = weights[matrix.col if matrix.format == "coo" else matrix.indices]
    return with_values(matrix, np.multiply(matrix.data, factors, dtype=dtype))


def _with_weighted_runs(matrix: Any, weights: Array, dtype: np.dtype[Any]) -> Any:
    """A weight for each row of CSR, or each column of CSC."""
    return with_values(matrix, np.multiply(matrix.data, np.repeat(weights, np.diff(matrix.indptr)), dtype=dtype))


def _as_vector(weights: Any) -> Array | None:
    return None if weights is None else (weights.toarray() if is_sparse(weights) else weights).reshape(-1)


def _is_quicker_by_blas(x: Any, y: Any) -> bool:
    p, q = x.shape[1], y.shape[1]
    return bool(_BLAS_ADVANTAGE * _entries_per_row(x) * _entries_per_row(y) > p * q + 20 * (p + q))


def _cross(dtype: np.dtype[Any], x: Any, y: Any, weights: Array | None) -> Array:
    (n, p), q = x.shape, y.shape[1]
    total = np.zeros((p, q), dtype)
    if not (n and total.size):
        return total
    x_entries, y_entries = _entries_per_row(x), _entries_per_row(y)
    both = is_sparse(x) and is_sparse(y)
    by_blas = both and _is_quicker_by_blas(x, y)
    step = max(1, int(BLOCK_ENTRIES / max(1, *((p, q) if by_blas else (x_entries, y_entries)))))
    if not both:  # each block then gives a dense p × q term, which must not cost more than the block does
        step = max(step, int(p * q / max(1, x_entries, y_entries)))
    elif not by_blas and step * x_entries * y_entries > p * q / _NEARLY_FULL:  # and here a nearly full one
        step = max(step, int(_PRODUCTS_FOR_EACH_ENTRY * p * q / (x_entries * y_entries)))

    def term(start: int) -> Any:
        rows = slice(start, start + step)
        left = _block(x, rows, dtype)
        right = left if y is x else _block(y, rows, dtype)
        scale = None if weights is None else weights[rows].astype(dtype, copy=False)
        # Entries that are not stored take no part, whereas dense zeros would spread a NaN.
        if by_blas and all(part is None or np.isfinite(part).all() for part in (left.data, right.data, scale)):
            dense = left.toarray()
            left, right = dense, dense if right is left else right.toarray()
        return left.T @ _weighted(right, scale)

    starts = range(0, n, step)
    threads = 1 if by_blas else cpu_threads()
    for wave in range(0, len(starts), threads):
        for part in _in_parallel(term, starts[wave : wave + threads]):
            if not is_sparse(part):
                total += part
            elif part.nnz > total.size / _NEARLY_FULL:
                total += part.toarray()
            else:
                entries = part.tocoo()
                total[entries.row, entries.col] += entries.data
    return total


def _in_parallel(function: Any, arguments: range) -> Iterator[Any]:
    """The results in order, so that their sum does not depend on the threads."""
    results: list[Any] = [None] * len(arguments)

    def task(index: int) -> None:
        results[index] = function(arguments[index])

    team.run(task, len(arguments), len(arguments))
    return iter(results)


def _entries_per_row(matrix: Any) -> float:
    return float(matrix.nnz / matrix.shape[0] if is_sparse(matrix) else matrix.shape[1])


def _block(matrix: Any, rows: slice, dtype: np.dtype[Any]) -> Any:
    if not is_sparse(matrix):
        return matrix[rows].astype(dtype, copy=False)
    # Several times quicker than SciPy's slicing, which looks at every entry's column.
    bounds = matrix.indptr[rows.start : rows.stop + 1]
    stored = slice(bounds[0], bounds[-1])
    parts = matrix.data[stored].astype(dtype), matrix.indices[stored].copy(), bounds - bounds[0]
    return type(matrix)(parts, shape=(len(bounds) - 1, matrix.shape[1]))


def _weighted(block: Any, weights: Array | None) -> Any:
    if weights is None:
        return block
    if not is_sparse(block):
        return block * weights[:, None]
    return _with_weighted_runs(block, weights, block.dtype)
