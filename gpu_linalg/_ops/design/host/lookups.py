"""XB and the diagonal of XAXᵀ. A task looks a range of rows up in tables that all threads share."""

import itertools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gpu_linalg._backends.device.array import FLOAT64
from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.layout import ceil_div, describe, spans
from gpu_linalg._backends.host.routines import add_product, multiply
from gpu_linalg._operands.design.blocks import Block, taken_apart
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.design.host import loops, small
from gpu_linalg._ops.design.host.cells import block_at, spread, spread_diagonal
from gpu_linalg._ops.design.host.pairs import Pair, groups_of, product_panels, runs_within, symmetric_pairs
from gpu_linalg._ops.design.host.panels import Panel, sizes_of
from gpu_linalg._ops.design.host.pieces import Piece, piece_rows

# The tables that are in memory together. One table may be larger.
_MOST_CELLS = 2**23
_ENTRY_PAIRS_AT_ONCE = 2**18


def product(blocks: Sequence[Block[Array]], b: Array, out: Array) -> None:
    if small.product(blocks, b, out):
        return
    form, parts, _ = taken_apart(blocks)
    rows, others = out.shape
    planned = product_panels(form, others, sizes_of(form, parts, rows))
    cells = [panel.levels * panel.values * others for panel, _ in planned]
    for index, wave in enumerate(runs_within(cells, _MOST_CELLS)):
        panels = [panel for panel, _ in planned[wave]]
        tables = [
            np.ascontiguousarray(spread(panel, np.asarray(b[panel.columns], FLOAT64), parts).swapaxes(0, 1))
            for panel in panels
        ]

        def add(piece: Piece, total: Array, panels: list[Panel] = panels, tables: list[Array] = tables) -> None:
            for panel, table in zip(panels, tables, strict=True):
                _add_product(panel, piece, table, total)

        copied = [panel for panel in panels if _takes_memory(panel, parts)]
        _fill(out, add, parts, copied, tables, sum([cost for _, cost in planned[wave]]), adds=index > 0)


def row_forms(blocks: Sequence[Block[Array]], a: Array, out: Array) -> None:
    form, parts, _ = taken_apart(blocks)
    planned = symmetric_pairs(form, sizes_of(form, parts, len(out)))
    for index, wave in enumerate(groups_of(planned, _MOST_CELLS)):
        _add_wave_of_forms(wave, a, parts, out, adds=index > 0)


def _fill(
    out: Array,
    add: Callable[[Piece, Array], None],
    parts: Sequence[Array],
    panels: Sequence[Panel],
    tables: Iterable[Array],
    cost: float,
    *,
    adds: bool,
) -> None:
    """`add` adds a piece's rows to a C-ordered matrix. The `panels` are those that take memory in a piece."""
    (rows, others), threads = out.shape, team.threads_for(cost + team.ENTRY_COST * out.size)
    step = piece_rows(panels, threads, max([table.size for table in tables]), others + 1)
    # Each piece makes dozens of calls that hand over the GIL, so no range is cut short of a whole one.
    tasks = min(team.tasks_for(cost, threads), threads * ceil_div(rows, step * threads))
    ranges = spans(rows, ceil_div(rows, tasks))
    in_place = out.flags.c_contiguous and out.flags.aligned

    def task(index: int) -> None:
        piece = Piece(parts)
        for own in piece.walk(ranges[index], step):
            total = out[own] if in_place else piece.buffer("total", others)
            if not (adds and in_place):
                total[...] = out[own] if adds else 0
            add(piece, total)
            if not in_place:
                out[own] = total

    team.run(task, len(ranges), threads, uses_blas=True)


def _takes_memory(panel: Panel, parts: Sequence[Array]) -> bool:
    if len(panel.members) > 1 or not panel.only_numbers or (numbers := panel.members[0].term.numbers) is None:
        return panel.sparse or panel.valued
    return not describe(parts[numbers], FLOAT64)


def _add_product(panel: Panel, piece: Piece, table: Array, total: Array) -> None:
    if panel.sparse:
        loops.add_looked_up(total, piece.entries(panel), table[0])
    elif not panel.keyed:
        add_product(piece.values(panel), table[:, 0], total)
    else:
        keys = piece.passing_key(panel)
        for own, amounts in zip(table, piece.values(panel, "F").T, strict=True):
            loops.add_looked_up(total, loops.Entries(piece.counting, keys, amounts), own, one_each=True)


def _add_wave_of_forms(pairs: Sequence[Pair], a: Array, parts: Sequence[Array], out: Array, *, adds: bool) -> None:
    tables: dict[Pair, Array] = {}

    def make(index: int) -> None:
        tables[pairs[index]] = _table_of(pairs[index], a, parts)

    def add(piece: Piece, total: Array) -> None:
        for pair in pairs:
            _add_forms(pair, piece, tables[pair], total)

    team.run(make, len(pairs), team.threads_for(sum([pair.cost(0) for pair in pairs])), uses_blas=True)
    panels = [panel for pair in pairs for panel in pair[:2]]
    _fill(
        out[:, None], add, parts, panels, tables.values(), len(out) * sum([pair.row_cost for pair in pairs]), adds=adds
    )


def _table_of(pair: Pair, a: Array, parts: Sequence[Array]) -> Array:
    """Narrow's values × cells × wide's values. It stands for both of the pair's parts of `a`."""
    narrow, wide, _ = pair
    if pair.is_diagonal:
        return np.ascontiguousarray(spread_diagonal(wide, a, parts).swapaxes(0, 1), FLOAT64)
    block = a[block_at(wide, narrow)]
    if narrow is not wide:
        block = np.add(block, a[block_at(narrow, wide)].T, dtype=FLOAT64, casting="unsafe")
    half = spread(wide, block, parts).reshape(-1, narrow.width)
    table = np.ascontiguousarray(spread(narrow, half.T, parts).swapaxes(0, 1), FLOAT64)
    return table.reshape(narrow.values, -1, wide.values)


def _add_forms(pair: Pair, piece: Piece, table: Array, total: Array) -> None:
    narrow, wide, _ = pair
    if wide.sparse:
        _add_sparse_forms(piece.entries(narrow), piece.entries(wide), table.reshape(narrow.levels, -1), total[:, 0])
        return
    if not wide.valued:
        loops.add_looked_up(total, piece.cells(pair, piece.ones), table[0], one_each=not narrow.sparse)
        return
    found = piece.buffer("found", wide.values)
    if not (narrow.keyed or wide.keyed):
        multiply(piece.values(narrow), table[:, 0], found)
    elif not (narrow.valued or narrow.sparse):
        table[0].take(piece.cells(pair, piece.ones).keys, 0, found, "clip")
    else:
        found.fill(0)
        cells = piece.cells(pair, piece.ones)
        for own, amounts in zip(table, piece.values(narrow, "F").T, strict=True):
            loops.add_looked_up(found, cells if narrow.sparse else cells._replace(values=amounts), own)
    total[:, 0] += np.einsum("ij,ij->i", found, piece.values(wide, "C"), out=piece.buffer("dots"))


def _add_sparse_forms(left: loops.Entries, right: loops.Entries, table: Array, total: Array) -> None:
    """Each entry on the left meets those of its row on the right."""
    owners = loops.owners_of(left.pointers)
    counts = np.diff(right.pointers)[owners]
    ends = np.cumsum(counts, dtype=np.int64)
    cuts = np.searchsorted(ends, np.arange(0, ends[-1] if len(ends) else 0, _ENTRY_PAIRS_AT_ONCE), "right")
    for start, stop in itertools.pairwise([*np.unique(cuts), len(ends)]):
        own = slice(start, stop)
        pointers = np.concatenate([[0], np.cumsum(counts[own], dtype=np.int64)])
        meeting = loops.owners_of(pointers)
        met = (right.pointers[owners[own]] - pointers[:-1])[meeting] + np.arange(len(meeting))
        keys = (left.keys[own] * np.int64(table.shape[1]))[meeting] + right.keys[met]
        sums = np.zeros(stop - start)
        loops.add_looked_up(sums, loops.Entries(pointers, keys, right.values[met]), table.reshape(-1, 1))
        loops.add_in_one_row(total, owners[own], np.where(counts[own] > 0, sums * left.values[own], 0.0))
