"""Joining many neighbouring blocks of numbers, since XᵀWX visits each pair of blocks."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpu_linalg._arrays.design.numeric import sparse_rows
from gpu_linalg._arrays.design.pieces import Piece, columns_piece, frozen
from gpu_linalg._loading import load
from gpu_linalg._operands.design.blocks import Block, SparseRows, Term, column_ranges
from gpu_linalg._operands.protocol import Array

# Of neighbours. With more, a copy soon pays.
_MOST_BLOCKS = 32
# A wider dense block stays borrowed.
_WIDEST_COPIED = 32
# Up to this many sparse columns between dense ones are quicker with their zeros written out.
_WIDEST_FILLED = 4


def joined(pieces: Iterable[Piece]) -> list[Piece]:
    """The same columns under the same names."""
    runs = [(joinable, list(run)) for joinable, run in itertools.groupby(pieces, _is_joinable)]
    return [piece for joinable, run in runs for piece in (_as_few(run) if joinable else run)]


def _is_joinable(piece: Piece) -> bool:
    block = piece.block
    return isinstance(block, SparseRows) or (
        not block.margins and block.numbers is not None and block.columns <= _WIDEST_COPIED
    )


def _as_few(run: list[Piece]) -> list[Piece]:
    """Each step gives up more: first what is borrowed, then small types, then zeros that were not stored."""
    steps: list[Callable[[Piece], object]] = [
        lambda piece: (type(piece.block), _values_of(piece.block).dtype),
        lambda piece: type(piece.block),
        lambda piece: isinstance(piece.block, SparseRows) and piece.block.width > _WIDEST_FILLED,
    ]
    for kind_of in steps:
        if len(run) > _MOST_BLOCKS:
            run = [_as_one(list(group)) for _, group in itertools.groupby(run, kind_of)]
    return run


def _as_one(pieces: Sequence[Piece]) -> Piece:
    if len(pieces) == 1:
        return pieces[0]
    blocks = [piece.block for piece in pieces]
    labels = [] if all(isinstance(piece.naming, int) for piece in pieces) else _labels_of(pieces)
    matrices = [_as_scipy(block) for block in blocks if isinstance(block, SparseRows)]
    if len(matrices) < len(blocks):
        return columns_piece(_dense(blocks), labels, "dense columns")
    return columns_piece(sparse_rows(load("scipy.sparse").hstack(matrices, "csr"), "blocks"), labels, "sparse columns")


def _dense(blocks: Sequence[Block[Array]]) -> Term[Array]:
    rows = next(len(_values_of(block)) for block in blocks if isinstance(block, Term))
    ranges, dtype = column_ranges(blocks), np.result_type(*{_values_of(block).dtype for block in blocks})
    matrix = np.empty((rows, ranges[-1].stop), dtype, "F")
    for block, columns in zip(blocks, ranges, strict=True):
        matrix[:, columns] = block.numbers if isinstance(block, Term) else _as_scipy(block).toarray()
    return Term((), frozen(matrix), matrix.shape[1])


def _as_scipy(block: SparseRows[Array]) -> Any:
    edges = np.concatenate([np.zeros(1, block.stops.dtype), block.stops])
    return load("scipy.sparse").csr_array((block.values, block.columns, edges), (len(block.stops), block.width))


def _values_of(block: Block[Array]) -> Array:
    values = block.values if isinstance(block, SparseRows) else block.numbers
    assert values is not None
    return values


def _labels_of(pieces: Sequence[Piece]) -> list[str | None]:
    return [
        label for _, _, naming in pieces for label in ([None] * naming if isinstance(naming, int) else naming[0][1])
    ]
