"""Blocks, or some of their rows, as dense columns."""

from collections.abc import Sequence

import numpy as np

from gpu_linalg._operands.design.blocks import Block, Margin, SparseRows, Term, column_ranges
from gpu_linalg._operands.protocol import Array


@np.errstate(all="ignore")
def expanded(blocks: Sequence[Block[Array]], rows: int) -> Array:
    """An entry that is not stored is zero, whatever its row's `by` is."""
    dense = np.zeros((rows, sum([block.width for block in blocks])))
    for block, columns in zip(blocks, column_ranges(blocks), strict=True):
        if isinstance(block, SparseRows):
            dense[:, columns][np.repeat(np.arange(rows), block.stops - block.starts), block.columns] = block.values
        else:
            _expand_term(block, dense[:, columns])
    return dense


def rows_of(block: Block[Array], rows: Array | slice) -> Block[Array]:
    if isinstance(block, Term):
        return block.with_parts(lambda part, along: part[rows] if along == "rows" else part)
    starts = block.starts[rows].astype(np.intp) - block.starts[0]
    lengths = (block.stops[rows] - block.starts[rows]).astype(np.intp)
    stops = np.cumsum(lengths)
    entries = np.repeat(starts - (stops - lengths), lengths) + np.arange(lengths.sum())
    return SparseRows(stops - lengths, stops, block.columns[entries], block.values[entries], block.width)


def _expand_term(term: Term[Array], target: Array) -> None:
    rows = len(target)
    values, places, stored = np.ones((rows, 1)), np.zeros((rows, 1), np.intp), np.ones(rows, bool)
    factors = [(*_entries_of(margin), margin.width) for margin in term.margins]
    if term.numbers is not None:
        factors.append((term.numbers, np.arange(term.columns)[None], term.columns))
    for own_values, own_places, width in factors:
        shape = rows, values.shape[1] * own_values.shape[1]
        values = (values[:, :, None] * own_values[:, None, :]).reshape(shape)
        places = (places[:, :, None] * width + own_places[:, None, :]).reshape(shape)
        stored &= (own_places >= 0).all(axis=1)
    target[np.flatnonzero(stored)[:, None], places[stored]] = values[stored]


def _entries_of(margin: Margin[Array]) -> tuple[Array, Array]:
    """Each row's values, and their columns. That of a dropped level is negative."""
    if margin.basis is not None:
        return margin.basis[margin.codes], np.arange(margin.width)[None]
    return np.ones((1, 1)), margin.codes.astype(np.intp)[:, None] - (margin.levels - margin.width)
