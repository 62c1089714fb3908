"""Reading X on the host as small dense blocks of rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.sparse import is_sparse

_BLOCK_ENTRIES = 1 << 17
BAND_ROWS = 4096


class Band(NamedTuple):
    """Some rows of X, which are zero outside `columns`."""

    columns: Array
    blocks: Iterator[tuple[Array, Array]]  # the numbers of a block's rows, and a float64 copy of it


def block_rows(width: int) -> int:
    return max(1, _BLOCK_ENTRIES // max(1, width))


def bands(x: Any, rows: Array, responses: int, step: int) -> Iterator[Band]:
    """An `x` that is not sparse is read `step` rows at a time. Blocks leave room for `responses`."""
    if not is_sparse(x):
        yield Band(np.arange(x.shape[1]), _dense_blocks(x, rows, step))
        return
    # Rows that end in the same column tend to share all their columns.
    rows = rows[np.diff(x.indptr)[rows] > 0]
    rows = rows[np.argsort(x.indices[x.indptr[rows + 1] - 1], kind="stable")]
    for start in range(0, len(rows), BAND_ROWS):
        some = rows[start : start + BAND_ROWS]
        band = x[some]
        used = np.unique(band.indices)
        yield Band(used, _sparse_blocks(band[:, used], some, block_rows(len(used) + responses)))


def blocks(x: Any, rows: Array, responses: int = 0) -> Iterator[tuple[Array, Array, Array]]:
    """Each block's rows, columns and values. None has more than `BAND_ROWS` rows."""
    step = min(BAND_ROWS, max(x.shape[1], block_rows(x.shape[1] + responses)))
    for band in bands(x, rows, responses, step):
        for some, values in band.blocks:
            used = values.any(axis=0) if is_sparse(x) else slice(None)
            if (columns := band.columns[used]).size:
                yield some, columns, values[:, used]


def _dense_blocks(x: Any, rows: Array, step: int) -> Iterator[tuple[Array, Array]]:
    # `take` is much the quicker, but would copy the whole of any other X.
    in_c_order = isinstance(x, np.ndarray) and x.flags.c_contiguous and x.flags.aligned
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        values = x.take(some, axis=0) if in_c_order else x[some]
        yield some, values.astype(np.float64, copy=False)


def _sparse_blocks(band: Any, rows: Array, step: int) -> Iterator[tuple[Array, Array]]:
    for start in range(0, len(rows), step):
        yield rows[start : start + step], band[start : start + step].toarray().astype(np.float64, copy=False)
