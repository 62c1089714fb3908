"""The rows of a CSR matrix, as the loops in C read them."""

import ctypes
from collections.abc import Iterator
from ctypes import c_bool, c_int64, c_void_p
from typing import Any

import numpy as np

from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.layout import address, spans

# So that what has to be converted stays small, and Ctrl-C waits for few pairs.
ENTRIES_AT_ONCE = 2**17


class Rows(ctypes.Structure):
    """`struct rows`."""

    _fields_ = (
        ("starts", c_void_p),
        ("columns", c_void_p),
        ("values", c_void_p),
        ("width", c_int64),
        ("wide_columns", c_bool),
    )


def checked_longest_row(x: Any) -> int:
    """Of a matrix with entries. SciPy does not check its arrays, and C would follow them wherever they point."""
    (n, p), starts, columns = x.shape, x.indptr, x.indices[: x.nnz]
    is_whole = len(starts) == n + 1 and starts[0] >= 0 and 0 < x.nnz <= min(len(x.indices), len(x.data))
    if not (is_whole and (starts[:-1] <= starts[1:]).all() and 0 <= columns.min() <= columns.max() < p):
        raise ValueError("the sparse matrix is damaged: its indices do not fit its shape or its data")
    return int(np.diff(starts).max())


def blocks_of(x: Any, within: slice) -> Iterator[tuple[slice, Rows]]:
    """Of a checked matrix, in float64. Each holds only addresses, and is good until the next is asked for."""
    n, p = x.shape
    start, stop, _ = within.indices(n)
    is_wide = x.indices.dtype != np.int32
    for span in spans(stop - start, ENTRIES_AT_ONCE // (x.nnz // n + 1)):
        team.checkpoint()
        rows = slice(start + span.start, start + span.stop)
        starts = x.indptr[rows.start : rows.stop + 1].astype(np.int64)
        stored = slice(starts[0], starts[-1])
        starts -= starts[0]
        columns = np.require(x.indices[stored], np.int64 if is_wide else np.int32, ["C", "A"])
        values = np.require(x.data[stored], np.float64, ["C", "A"])
        yield rows, Rows(address(starts), address(columns), address(values), p, is_wide)
