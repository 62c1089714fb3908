"""Householder QR of a tall matrix, a block of rows at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._fit.wls.blocks import bands, block_rows
from gpu_linalg._loading import load
from gpu_linalg._operands.protocol import Array

_PANEL = 32
# Beside rows this much larger, a row loses digits that may be all there is to tell two columns apart.
_UNEVEN_RATIO = 2.0**20

# From a block's rows, columns and values, to the block of [X, Y] that is factored.
Prepare = Callable[[Array, Array, Array], Array]


class Span(NamedTuple):
    """The least and the greatest of some sizes, zeros left out."""

    least: float = math.inf
    greatest: float = 0.0

    @classmethod
    def of(cls, sizes: Array) -> "Span":
        least = sizes.min(initial=math.inf) or sizes.min(initial=math.inf, where=sizes > 0)
        return cls(float(least), float(sizes.max(initial=0.0)))

    @classmethod
    def over(cls, spans: Iterable["Span"]) -> "Span":
        least, greatest = zip(cls(), *spans, strict=True)
        return cls(min(least), max(greatest))

    @property
    def uneven(self) -> bool:
        return self.greatest > _UNEVEN_RATIO * self.least


class Triangles(NamedTuple):
    """The rows √|w|·[X, Y], by the sign of their weight, each reduced by `triangle`."""

    positive: Array
    negative: Array
    row_sizes: Span  # of √|w|·X


@np.errstate(all="ignore")
def triangles_of(x: Any, y: Array, weights: Array | None) -> Triangles:
    """A `HostPass`."""
    signed = np.broadcast_to(1.0, len(y)) if weights is None else weights
    spans = []

    def weighted(rows: Array, columns: Array, values: Array) -> Array:
        block = np.empty((len(rows), len(columns) + y.shape[1]), order="F")
        np.concatenate([values, y[rows]], axis=1, out=block)
        try:
            with np.errstate(under="raise"):
                if weights is not None:
                    block *= np.sqrt(np.abs(weights[rows]))[:, None]
        except FloatingPointError:  # an entry is lost, as if its row were infinitely light
            spans.append(Span(0.0, math.inf))
        spans.append(Span.of(np.abs(block[:, : len(columns)]).max(axis=1)))
        return block

    sides = [triangle_of_rows(x, np.flatnonzero(rows), y.shape[1], weighted) for rows in (signed > 0, signed < 0)]
    return Triangles(sides[0], sides[1], Span.over(spans))


def merged(parts: Sequence[Triangles], p: int) -> Triangles:
    """The triangles of the parts' rows together."""
    if len(parts) == 1:
        return parts[0]
    positive, negative, spans = zip(*parts, strict=True)
    width = positive[0].shape[1]
    return Triangles(folded(positive, p, width), folded(negative, p, width), Span.over(spans))


def triangle_of_rows(x: Any, rows: Array, responses: int, prepare: Prepare) -> Array:
    p = x.shape[1]
    if not len(rows):
        return np.zeros((0, p + responses))

    def pieces() -> Iterator[Array]:
        for columns, blocks in bands(x, rows, responses, max(p, block_rows(p + responses))):
            prepared: Iterable[Array] = (prepare(some, columns, values) for some, values in blocks)
            if 2 * len(columns) < p:  # it then shrinks to a few rows
                prepared = [folded(prepared, len(columns), len(columns) + responses)]
            for piece in prepared:
                yield piece if len(columns) == p else _spread(piece, columns, p)

    return folded(pieces(), p, p + responses)


def _spread(piece: Array, columns: Array, p: int) -> Array:
    width = piece.shape[1] - len(columns) + p
    spread = np.zeros((len(piece), width))
    spread[:, np.r_[columns, p:width]] = piece
    return spread


def folded(blocks: Iterable[Array], p: int, width: int) -> Array:
    """The `triangle` of blocks that need not fit in memory together."""
    pending, waiting = [np.zeros((0, width))], 0
    for block in blocks:
        pending.append(block)
        waiting += len(block)
        if waiting >= max(p, block_rows(width)):
            pending, waiting = [triangle(pending, p)], 0
    return triangle(pending, p) if waiting else pending[0]


def triangle(blocks: Sequence[Array], p: int) -> Array:
    """[R, QᵀY] of blocks of [X, Y], where X has p columns. Any row after the p-th is [0, the residuals' lengths]."""
    load("scipy.linalg")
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
        if len(stack) > p:
            sides[p] = np.sqrt(np.einsum("ij,ij->j", sides[p:], sides[p:]))
            rows += 1
    return np.hstack([np.triu(factor[:rows]), sides[:rows]])


def lengths(matrix: Array) -> Array:
    """Of the columns, without overflow."""
    tops = np.abs(matrix).max(axis=0, initial=0.0)
    shares = matrix / np.where(tops > 0, tops, 1.0)
    return np.asarray(tops * np.sqrt(np.einsum("ij,ij->j", shares, shares)))
