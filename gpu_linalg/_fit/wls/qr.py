"""Householder QR of a tall matrix, a block of rows at a time, and the columns that its R shows to be dependent."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.sparse import is_sparse

_BLOCK_ENTRIES = 1 << 17
_PANEL = 32
_SPARSE_ROWS = 4096


class Triangles(NamedTuple):
    """[R, QᵀY] of the rows √|w|·[X, Y], by the sign of their weight. Each has p + q columns and at most p rows."""

    positive: Array
    negative: Array


def triangles_of(x: Any, y: Array, weights: Array | None) -> Triangles:
    """`x` is an array or the result of `as_rows`, and `y` a matrix."""
    (n, p), width = x.shape, x.shape[1] + y.shape[1]
    signed = np.broadcast_to(1.0, n) if weights is None else weights
    blocks = _sparse_blocks if is_sparse(x) else _dense_blocks
    return Triangles(
        *[_folded(blocks(x, y, signed, np.flatnonzero(rows)), p, width) for rows in (signed > 0, signed < 0)]
    )


def merged(parts: Sequence[Triangles], p: int) -> Triangles:
    """The triangles of the parts' rows together."""
    return Triangles(*[_folded(side, p, side[0].shape[1]) for side in zip(*parts, strict=True)])


def _block_rows(p: int, width: int) -> int:
    return max(1, p, _BLOCK_ENTRIES // max(1, width))


def _dense_blocks(x: Array, y: Array, weights: Array, rows: Array) -> Iterator[Array]:
    step = _block_rows(x.shape[1], x.shape[1] + y.shape[1])
    for start in range(0, len(rows), step):
        some = rows[start : start + step]
        yield _weighted(x[some], y[some], weights[some])


def _sparse_blocks(x: Any, y: Array, weights: Array, rows: Array) -> Iterator[Array]:
    """Rows that end in the same column tend to share all their columns, so such a block shrinks to a few rows."""
    p, width = x.shape[1], x.shape[1] + y.shape[1]
    rows = rows[np.diff(x.indptr)[rows] > 0]
    rows = rows[np.argsort(x.indices[x.indptr[rows + 1] - 1], kind="stable")]
    for start in range(0, len(rows), _SPARSE_ROWS):
        some = rows[start : start + _SPARSE_ROWS]
        block = x[some]
        used = np.unique(block.indices)
        block, step = block[:, used], _block_rows(0, len(used) + y.shape[1])
        pieces = (
            _weighted(block[at : at + step].toarray(), y[some[at : at + step]], weights[some[at : at + step]])
            for at in range(0, len(some), step)
        )
        if 2 * len(used) < p:
            pieces = (piece for piece in [_folded(pieces, len(used), len(used) + y.shape[1])])
        for piece in pieces:
            spread = np.zeros((len(piece), width))
            spread[:, np.r_[used, p:width]] = piece
            yield spread


def _weighted(x: Array, y: Array, weights: Array) -> Array:
    block = np.concatenate([x, y], axis=1, dtype=np.float64)
    with np.errstate(all="ignore"):
        block *= np.sqrt(np.abs(weights))[:, None]
    return block


def _folded(blocks: Iterable[Array], p: int, width: int) -> Array:
    """[R, QᵀY] of blocks of [X, Y], where X has p columns."""
    pending, waiting = [np.zeros((0, width))], 0
    for block in blocks:
        pending.append(block)
        waiting += len(block)
        if waiting >= _block_rows(p, width):
            pending, waiting = [_triangle(pending, p)], 0
    return _triangle(pending, p) if waiting else pending[0]


def _triangle(blocks: Sequence[Array], p: int) -> Array:
    from scipy.linalg import lapack

    stack = np.empty((sum(map(len, blocks)), blocks[0].shape[1]), order="F")
    np.concatenate(blocks, out=stack)
    rows = min(len(stack), p)
    if not rows:
        return stack[:0]
    factor, reflectors, _ = lapack.dgeqrt(min(_PANEL, rows), stack[:, :p], overwrite_a=True)
    sides = stack[:, p:]
    if sides.size:
        sides, _ = lapack.dgemqrt(factor[:, :rows], reflectors, sides, trans="T", overwrite_c=True)
    return np.hstack([np.triu(factor[:rows]), sides[:rows]])


def dependent_columns(matrix: Array) -> list[int]:
    """The columns that are combinations of earlier, independent ones, given that each is known only to within 1.

    The combination's own error counts too: a duration depends on two timestamps, however much smaller it is.
    """
    from scipy.linalg import qr_delete

    p = matrix.shape[1]
    triangle = _triangle([matrix], p)
    r: Array = np.zeros((p, p), order="F")
    r[: len(triangle)] = triangle
    q: Array = np.eye(p, order="F")
    inverse = np.zeros((p, p))  # of the R of the independent columns so far
    dependent: list[int] = []
    for column in range(p):
        k = column - len(dependent)
        combination = inverse[:k, :k] @ r[:k, k]
        if abs(r[k, k]) > math.sqrt(1 + combination @ combination):
            inverse[:k, k], inverse[k, k] = -combination / r[k, k], 1 / r[k, k]
        else:
            dependent.append(column)
            if column < p - 1:
                q, r = qr_delete(q, r, k, which="col", overwrite_qr=True, check_finite=False)
    return dependent
