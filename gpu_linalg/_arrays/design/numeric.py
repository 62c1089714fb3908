"""Numbers as a design's blocks: dense ones are borrowed, and sparse ones copied."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpu_linalg._arrays.design.pieces import Piece, frozen, numbers
from gpu_linalg._loading import load
from gpu_linalg._operands.containers import as_numbers
from gpu_linalg._operands.design.blocks import SparseRows
from gpu_linalg._operands.entries import missing_values
from gpu_linalg._operands.libraries import library_of
from gpu_linalg._operands.protocol import Array
from gpu_linalg._signals import reraise_if_from_handler


def real_numbers(value: Any, name: str) -> Array:
    """A read-only view where that can be. NaN is a number in an array, and a missing value in a table's column."""
    array = _real(as_numbers(value, name), name)
    if array.dtype.kind == "f" and library_of(value) in ("pandas", "polars", "pyarrow") and _has_nan(array):
        raise missing_values(name)
    return frozen(array.view())


def _real(array: Array, name: str) -> Array:
    if array.dtype.kind == "c":
        raise ValueError(f"{name} holds complex numbers, and a design is real")
    dtype = np.dtype(np.float64) if array.itemsize > 8 else array.dtype.newbyteorder("=")
    return array if array.dtype == dtype and array.flags.aligned else array.astype(dtype)


@np.errstate(all="ignore")
def _has_nan(array: Array) -> bool:
    return bool(np.isnan(array.min(initial=0)))


def side_by_side(columns: Sequence[tuple[Any, Array]]) -> Iterator[Piece]:
    """Labelled vectors. Those that are evenly spaced in one buffer, as in a pandas frame, become one block."""
    start = 0
    while start < len(columns):
        first, stop, step = columns[start][1], start + 1, None
        while stop < len(columns) and (gap := _gap(columns[stop - 1][1], columns[stop][1])) and step in (None, gap):
            stop, step = stop + 1, gap
        matrix = first[:, None]
        if step is not None:
            shape, strides = (len(first), stop - start), (first.strides[0], step)
            matrix = np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)
        yield numbers(matrix, [label for label, _ in columns[start:stop]])
        start = stop


def _gap(left: Array, right: Array) -> int:
    """The bytes from one to the next, or 0 unless they are alike and one array keeps both alive."""
    alike = (
        left.base is not None and left.base is right.base and (left.dtype, left.strides) == (right.dtype, right.strides)
    )
    return max(right.ctypes.data - left.ctypes.data, 0) if alike else 0


def sparse_rows(matrix: Any, name: str) -> SparseRows[Array]:
    """A copy, since SciPy changes a matrix's arrays in place and an index out of range is unsafe."""
    if matrix.ndim > 2:
        raise ValueError(f"{name} must be a matrix or a vector, but has shape {matrix.shape}")
    sparse = load("scipy.sparse")
    try:
        own = matrix.copy()
        if hasattr(own, "check_format"):
            own.check_format(full_check=True)
    except ValueError as error:
        reraise_if_from_handler(error)
        raise ValueError(f"{name} is a damaged sparse matrix: an index is out of range, or out of step") from None
    rows = sparse.csr_array(own.reshape((own.shape[0], 1)) if own.ndim == 1 else own)
    rows.sum_duplicates()
    edges = frozen(rows.indptr)
    return SparseRows(edges[:-1], edges[1:], frozen(rows.indices), frozen(_real(rows.data, name)), rows.shape[1])
