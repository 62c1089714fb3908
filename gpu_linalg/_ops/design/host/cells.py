"""Between a panel's cells, which are its levels by its values, and its columns in the design."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.host.elementwise import mirror
from gpu_linalg._backends.host.layout import spans
from gpu_linalg._backends.host.routines import multiply
from gpu_linalg._operands.design.blocks import Margin
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.design.host.panels import Member, Panel

_SQUARES_AT_ONCE = 1 << 18


def block_at(down: Panel, across: Panel) -> Any:
    """The index of two panels' part of a matrix."""
    if isinstance(down.columns, slice) or isinstance(across.columns, slice):
        return down.columns, across.columns
    return down.columns[:, None], across.columns


def collapsed(panel: Panel, table: Array, parts: Sequence[Array]) -> Array:
    """From levels × values × k to columns × k."""
    if panel.sparse or not panel.keyed:
        return table.reshape(panel.width, -1)
    if len(panel.members) == 1:
        return _collapsed_term(panel.members[0], table, parts)
    pieces, rest = [], np.ascontiguousarray(table[:, 0])
    for member in panel.members:
        both = rest.reshape(member.levels, -1, rest.shape[-1])
        pieces.append(_collapsed_term(member, both.sum(axis=1, keepdims=True), parts))
        rest = both.sum(axis=0)
    return np.concatenate(pieces)


def spread(panel: Panel, matrix: Array, parts: Sequence[Array]) -> Array:
    """From columns × k to levels × values × k."""
    if panel.sparse or not panel.keyed:
        return matrix.reshape(panel.levels, panel.values, -1)
    table, stop = None, len(matrix)
    for member in reversed(panel.members):
        own = _spread_term(member, matrix[stop - member.block.width : stop], parts)
        table = own if table is None else (own[:, None] + table).reshape(-1, *own.shape[1:])
        stop -= member.block.width
    assert table is not None
    return table


def collapse_diagonal(panel: Panel, table: Array, parts: Sequence[Array], out: Array) -> None:
    """From a panel's table with itself, levels × values × values, into its exactly symmetric part of `out`.

    Without keys, only the lower triangle is read.
    """
    if len(panel.members) > 1 or not panel.keyed:
        square = table[0]
        if panel.keyed:
            half = collapsed(panel, np.diag(table[:, 0, 0])[:, None], parts)
            square = collapsed(panel, half.T[:, None], parts)
        mirror(square)
        out[block_at(panel, panel)] = square
        return
    (member,), block = panel.members, out[panel.columns, panel.columns]
    table = table.reshape(*[key.levels for key in member.keys], -1)
    for axis, key in enumerate(member.keys):
        if key.basis is None:
            table = _kept(key, table, axis)
        else:
            squares = [_along(axis, each.T, _cut(table, axis, rows)) for rows, each in _squares(parts[key.basis])]
            table = sum(squares[1:], squares[0])
    block[...] = 0
    cells = _diagonal_cells(member, block)
    cells[...] = table.reshape(cells.shape)
    if panel.values > 1 or panel.basis_width:
        mirror(block)


def spread_diagonal(panel: Panel, a: Array, parts: Sequence[Array]) -> Array:
    """From a panel's own part of `a` to its table with itself."""
    block = np.asarray(a[block_at(panel, panel)], np.float64)
    if not panel.keyed:
        return block[None]
    if len(panel.members) > 1:
        square = spread(panel, spread(panel, block, parts)[:, 0].T, parts)[:, 0]
        return square.diagonal()[:, None, None]
    (member,) = panel.members
    sizes = [key.width if key.basis is None else key.width**2 for key in member.keys]
    table = _diagonal_cells(member, block).reshape(*sizes, -1)
    for axis, key in enumerate(member.keys):
        if key.basis is None:
            table = _with_dropped(key, table, axis)
        else:
            table = np.concatenate([_along(axis, each, table) for _, each in _squares(parts[key.basis])], axis)
    return table.reshape(panel.levels, panel.values, panel.values)


def _collapsed_term(member: Member, table: Array, parts: Sequence[Array]) -> Array:
    k = table.shape[-1]
    table = table.reshape(*_levels_and_values(member), k)
    for axis, key in enumerate(member.keys):
        table = _kept(key, table, axis) if key.basis is None else _along(axis, parts[key.basis].T, table)
    return (table.swapaxes(0, 1) if member.swapped else table).reshape(-1, k)


def _spread_term(member: Member, matrix: Array, parts: Sequence[Array]) -> Array:
    k = matrix.shape[-1]
    table = matrix.reshape(*[margin.width for margin in member.term.margins], member.term.columns, k)
    table = table.swapaxes(0, 1) if member.swapped else table
    for axis, key in enumerate(member.keys):
        table = _with_dropped(key, table, axis) if key.basis is None else _along(axis, parts[key.basis], table)
    return table.reshape(member.levels, member.values, k)


def _levels_and_values(member: Member) -> list[int]:
    return [*[key.levels for key in member.keys], *[each.width for each in member.looked_up], member.term.columns]


def _diagonal_cells(member: Member, block: Array) -> Array:
    """A view of a term's square block, without the entries for two different levels of a factor.

    Its axes are the keys', a basis having two, then the values' twice.
    """
    margins = member.term.margins
    widths = [*[margin.width for margin in margins], member.term.columns]
    down = list(range(len(widths)))
    across = [axis if axis < len(margins) and margins[axis].basis is None else axis + 3 for axis in down]
    order, keys = [1, 0, 2] if member.swapped else down, len(member.keys)
    wanted = [label for axis in order[:keys] for label in dict.fromkeys((down[axis], across[axis]))]
    wanted += [labels[axis] for labels in (down, across) for axis in order[keys:]]
    cells: Array = np.einsum(block.reshape(widths + widths), down + across, wanted)
    return cells


def _squares(basis: Array) -> Any:
    """Each row's outer product with itself, for one range of rows after another."""
    for rows in spans(len(basis), _SQUARES_AT_ONCE // basis.shape[1] ** 2):
        some = basis[rows]
        yield rows, (some[:, :, None] * some[:, None]).reshape(len(some), -1)


def _along(axis: int, matrix: Array, table: Array) -> Array:
    """The matrix times one axis of the table."""
    moved = table.swapaxes(0, axis)
    product = np.empty((len(matrix), math.prod(moved.shape[1:])))
    multiply(matrix, moved.reshape(len(moved), -1), product)
    return product.reshape(len(matrix), *moved.shape[1:]).swapaxes(0, axis)


def _cut(table: Array, axis: int, levels: slice) -> Array:
    return table[(slice(None),) * axis + (levels,)]


def _kept(factor: Margin[int], table: Array, axis: int) -> Array:
    return _cut(table, axis, slice(factor.levels - factor.width, None))


def _with_dropped(factor: Margin[int], table: Array, axis: int) -> Array:
    if factor.levels == factor.width:
        return table
    whole = np.zeros((*table.shape[:axis], factor.levels, *table.shape[axis + 1 :]))
    _kept(factor, whole, axis)[...] = table
    return whole
