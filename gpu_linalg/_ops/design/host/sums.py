"""XᵀWX and XᵀWY. A task sums a bundle of tables over a range of rows."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpu_linalg._backends.host import pools, team
from gpu_linalg._backends.host.elementwise import mirror
from gpu_linalg._backends.host.layout import ceil_div, spans
from gpu_linalg._backends.host.routines import add_product
from gpu_linalg._operands.design.blocks import Block, taken_apart
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.cross.row_blocks import add_gram
from gpu_linalg._ops.cross.tiles import tiled_cross
from gpu_linalg._ops.design.host import loops, small
from gpu_linalg._ops.design.host.cells import block_at
from gpu_linalg._ops.design.host.pairs import Pair, cross_pairs, groups_of, symmetric_pairs
from gpu_linalg._ops.design.host.panels import WIDE_NUMBERS, Panel, sizes_of
from gpu_linalg._ops.design.host.pieces import Piece, piece_rows
from gpu_linalg._ops.design.host.writing import Writer

# All threads' tables together have at most this many cells for each row, within these limits. One table may be larger.
_CELLS_FOR_A_ROW = 4
_LEAST_CELLS, _MOST_CELLS = 2**21, 2**25
_MOST_LEVELS_IN_LANES = 4096


def gram(blocks: Sequence[Block[Array]], weights: Array | None, out: Array) -> None:
    cross(blocks, blocks, weights, out)


def cross(left: Sequence[Block[Array]], right: Sequence[Block[Array]], weights: Array | None, out: Array) -> None:
    """The result is exactly symmetric if both sides are the same arrays."""
    if small.cross(left, right, weights, out) or small.cross(right, left, weights, out.T):
        return
    form, parts, alongs = taken_apart([*left, *right])
    rows = len(parts[alongs.index("rows")])
    sizes, forms = sizes_of(form, parts, rows), (form[: len(left)], form[len(left) :])
    symmetric = forms[0] == forms[1]
    pairs = []
    for pair in symmetric_pairs(forms[0], sizes) if symmetric else cross_pairs(*forms, sizes):
        if _is_wide_numbers(pair.narrow) and _is_wide_numbers(pair.wide):
            _dense_block(pair, parts, weights, out, symmetric)
        else:
            pairs.append(pair)
    writer = Writer(pairs, parts, out, symmetric)
    threads = team.threads_for(sum([pair.cost(rows) for pair in writer.needed]) + team.ENTRY_COST * out.size)
    for wave in _waves(writer.needed, rows, threads):
        writer.write(_summed(wave, parts, weights, threads), threads)


class _Bundle(NamedTuple):
    pairs: list[Pair]
    ranges: list[slice]  # each has its own copy of the tables


def _waves(pairs: Sequence[Pair], rows: int, threads: int) -> Iterator[list[_Bundle]]:
    """Bundles whose tables are in memory together."""
    budget = min(max(_CELLS_FOR_A_ROW * rows, _LEAST_CELLS), _MOST_CELLS)
    groups = list(groups_of(pairs, budget // threads))
    costs = [sum([pair.row_cost for pair in group]) for group in groups]
    wave: list[_Bundle] = []
    held = 0
    for cost, group in sorted(zip(costs, groups, strict=True), key=lambda each: -each[0]):
        cells = sum([pair.cells for pair in group])
        # Each thread takes a part of a bundle whose copies cost little, which balances their work best.
        wanted = max(round(threads * cost / (sum(costs) or 1)), rows // cells)
        copies = max(min(wanted, threads, team.threads_for(rows * cost), budget // cells), 1)
        if wave and held + copies * cells > 2 * budget:
            yield wave
            wave, held = [], 0
        # Cores would stand idle in a last round that is not full.
        filling = copies + -(copies + sum([len(bundle.ranges) for bundle in wave])) % threads
        if copies == threads and filling <= min(rows // cells * 2, (2 * budget - held) // cells):
            copies = filling
        wave.append(_Bundle(group, spans(rows, ceil_div(rows, copies))))
        held += copies * cells
    if wave:
        yield wave


def _summed(
    wave: list[_Bundle], parts: Sequence[Array], weights: Array | None, threads: int
) -> dict[Pair, list[Array]]:
    """Each pair's table for each of its ranges."""
    tasks = [(bundle, index) for bundle in wave for index in range(len(bundle.ranges))]
    copies = {pair: [np.empty(0)] * len(bundle.ranges) for bundle in wave for pair in bundle.pairs}

    def add_up(task: int) -> None:
        bundle, index = tasks[task]
        rows, piece = bundle.ranges[index], Piece(parts, weights)
        tables = _zeros([(_lanes(pair, rows), *pair.shape) for pair in bundle.pairs])
        panels = [panel for pair in bundle.pairs for panel in pair[:2]]
        for _ in piece.walk(rows, piece_rows(panels, threads, max([pair.cells for pair in bundle.pairs]))):
            for pair, table in zip(bundle.pairs, tables, strict=True):
                _add_piece(pair, piece, table, threads)
        for pair, table in zip(bundle.pairs, tables, strict=True):
            copies[pair][index] = table[0] if len(table) == 1 else table.sum(axis=0)

    team.run(add_up, len(tasks), threads, uses_blas=True)
    return copies


def _zeros(shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """In one allocation, which is large enough to get huge pages."""
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    memory = np.zeros(ends[-1])
    return [memory[end - math.prod(shape) : end].reshape(shape) for end, shape in zip(ends, shapes, strict=True)]


def _lanes(pair: Pair, rows: slice) -> int:
    one_key = pair.is_diagonal or not (pair.narrow.keyed and pair.wide.keyed)
    suits = one_key and pair.wide.values == 1 and not pair.narrow.sparse and (pair.narrow.keyed or pair.wide.keyed)
    return loops.LANES if suits and pair.cells <= min(_MOST_LEVELS_IN_LANES, (rows.stop - rows.start) // 64) else 1


def _add_piece(pair: Pair, piece: Piece, lanes: Array, threads: int) -> None:
    narrow, wide, _ = pair
    table = lanes[0].reshape(narrow.values, -1, wide.values)
    if wide.sparse and narrow is wide:
        loops.add_sparse_square(table.reshape(wide.levels, -1), piece.entries(wide), piece.weights())
    elif wide.sparse:
        square = table.reshape(narrow.levels, wide.levels)
        loops.add_sparse_cross(square, piece.entries(narrow), piece.entries(wide), piece.weights())
    elif narrow.sparse:
        loops.add_transposed_product(table[0], piece.cells(pair, piece.ones), piece.weighted(wide, "C"))
    elif narrow is wide and not wide.keyed and _suits_dense_gram(wide.values):
        add_gram(piece.values(wide), piece.weights(), table[:, 0], threads)
    elif not (narrow.keyed or wide.keyed):
        add_product(piece.weighted(narrow).T, piece.values(wide), table[:, 0])
    elif wide.values > 1:
        cells, values = piece.cells(pair, piece.ones), piece.values(wide, "C")
        for own, amounts in zip(table, piece.weighted(narrow, "F").T, strict=True):
            loops.add_transposed_product(own, cells._replace(values=amounts), values)
    else:
        amounts = piece.weighted(wide, "F")[:, 0]
        if narrow.valued:
            amounts = np.multiply(amounts, piece.values(narrow)[:, 0], out=piece.buffer("amounts"))
        if narrow.keyed and wide.keyed and not pair.is_diagonal:
            loops.add_at(table.reshape(narrow.levels, -1), piece.key(narrow), piece.key(wide), amounts)
        elif len(lanes) > 1:
            loops.add_at(lanes.reshape(len(lanes), -1), piece.lanes, piece.cells(pair, amounts).keys, amounts)
        else:
            loops.add_in_one_row(table, piece.cells(pair, amounts).keys, amounts)


def _suits_dense_gram(columns: int) -> bool:
    """With fewer columns, one gemm is quicker than its small ones or its syrk."""
    return columns >= (8 if pools.numpy_has_small_kernels() else 24)


def _is_wide_numbers(panel: Panel) -> bool:
    return len(panel.members) == 1 and panel.only_numbers and panel.values > WIDE_NUMBERS


def _dense_block(pair: Pair, parts: Sequence[Array], weights: Array | None, out: Array, symmetric: bool) -> None:
    down, across = (pair.wide, pair.narrow) if pair.turned else (pair.narrow, pair.wide)
    x, y = [parts[panel.members[0].term.numbers or 0] for panel in (down, across)]
    block = out[block_at(down, across)]
    tiled_cross(x, y, weights, block, symmetric=pair.is_diagonal)
    if pair.is_diagonal:
        mirror(block)
    elif symmetric:
        out[block_at(across, down)] = block.T
