"""Reading X on the host as small dense blocks of rows."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.sparse import is_sparse

_BLOCK_ENTRIES = 1 << 17
BAND_ROWS = 4096


class Band(NamedTuple):
    """Some rows of X, which are zero outside `columns`."""

    rows: Array
    columns: Array
    read: Callable[[slice], Array]  # a range of these rows in float64, which may be X's own memory


def block_rows(width: int) -> int:
    return max(1, _BLOCK_ENTRIES // max(1, width))


def whole_band(x: Any, rows: Array) -> Band:
    return Band(rows, np.arange(x.shape[1]), lambda some: _dense_rows(x, rows[some]))


def bands(x: Any, rows: Array) -> Iterator[Band]:
    """An `x` that is not sparse has one."""
    if not is_sparse(x):
        yield whole_band(x, rows)
        return
    # Rows that end in the same column tend to share all their columns.
    rows = rows[np.diff(x.indptr)[rows] > 0]
    rows = rows[np.argsort(x.indices[x.indptr[rows + 1] - 1], kind="stable")]
    for start in range(0, len(rows), BAND_ROWS):
        some = rows[start : start + BAND_ROWS]
        band = x[some]
        used = np.unique(band.indices)
        yield Band(some, used, functools.partial(_dense_rows, band[:, used]))


def blocks(x: Any, rows: Array, responses: int = 0) -> Iterator[tuple[Array, Array, Array]]:
    """Each block's rows, columns and values, with room for `responses`. None has more than `BAND_ROWS` rows."""
    for band in bands(x, rows):
        step = min(BAND_ROWS, max(0 if is_sparse(x) else x.shape[1], block_rows(len(band.columns) + responses)))
        for some in (slice(start, start + step) for start in range(0, len(band.rows), step)):
            values = band.read(some)
            used = values.any(axis=0) if is_sparse(x) else slice(None)
            if (columns := band.columns[used]).size:
                yield band.rows[some], columns, values[:, used]


def _dense_rows(x: Any, rows: Any) -> Array:
    if is_sparse(x):
        values = x[rows].toarray()
    elif not isinstance(x, np.ndarray):
        values = x[rows]
    elif (np.diff(rows) == 1).all():
        values = x[rows[0] : rows[-1] + 1]
    else:  # `take` is much the quicker, but would copy the whole of any other X
        values = x.take(rows, axis=0) if x.flags.c_contiguous and x.flags.aligned else x[rows]
    return np.asarray(values, np.float64)
