"""Scattered sums and look-ups, by the compiled loops behind `scipy.sparse`.

They release the GIL and add to a result in place, where SciPy's classes would check their input with the GIL held and
make a new result. They check no index, and copy an array that is not contiguous.
"""

import functools
import importlib
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._operands.protocol import Array

_compiled: Any = importlib.import_module("scipy.sparse._sparsetools")
# Adding to the cell that the row before added to takes five times as long, so rows take turns among copies.
LANES = 4
# A loop over a row this short ends where the processor does not expect it, which costs more than its entries do.
_SHORT_ROW = 2
_LONGEST_AMONG_SHORT = 32
# Fewer rows do not pay for the many calls that avoid such loops.
_MANY_ROWS = 2**16


class Entries(NamedTuple):
    """A matrix in compressed rows."""

    pointers: Array
    keys: Array
    values: Array

    @property
    def rows(self) -> int:
        return len(self.pointers) - 1


class Constants(NamedTuple):
    counting: Array  # from 0, and one longer than the others
    lanes: Array
    ones: Array


def constants(rows: int) -> Constants:
    counting, lanes, ones = _constants(max(rows.bit_length(), 12))
    return Constants(counting[: rows + 1], lanes[:rows], ones[:rows])


@functools.cache
def _constants(bits: int) -> Constants:
    counting = np.arange(1 << bits, dtype=np.int32)
    return Constants(counting, counting % np.int32(LANES), np.ones(1 << bits))


def add_at(table: Array, down: Array, across: Array, amounts: Array) -> None:
    """table[down, across] += amounts, with repeats."""
    _compiled.coo_todense(*table.shape, len(amounts), down, across, amounts, table, 0)


def add_transposed_product(table: Array, matrix: Entries, dense: Array) -> None:
    """table += matrixᵀ @ dense."""
    if table.shape[1] == 1:
        _compiled.csc_matvec(len(table), matrix.rows, *matrix, dense, table)
    else:
        _compiled.csc_matvecs(len(table), matrix.rows, table.shape[1], *matrix, dense, table)


def add_looked_up(total: Array, matrix: Entries, table: Array, *, one_each: bool = False) -> None:
    """total += matrix @ table. `one_each` says that each row has one entry."""
    if table.shape[1] == 1 and one_each:
        _compiled.coo_matvec(matrix.rows, *matrix, table, total)
    elif table.shape[1] == 1:
        _compiled.csr_matvec(matrix.rows, len(table), *matrix, table, total)
    else:
        _compiled.csr_matvecs(matrix.rows, len(table), table.shape[1], *matrix, table, total)


def add_sparse_cross(table: Array, left: Entries, right: Entries, weights: Array) -> None:
    """table += leftᵀ @ diag(weights) @ right."""
    (p, q), index = table.shape, np.result_type(left.keys, right.keys)
    turned = Entries(np.empty(p + 1, index), np.empty(len(left.keys), index), np.empty(len(left.keys)))
    _compiled.csr_tocsc(left.rows, p, *left, *turned)
    _compiled.csr_scale_columns(p, left.rows, *turned, weights)
    most = p * q
    if most > 16 * len(left.keys):
        most = _compiled.csr_matmat_maxnnz(p, q, *turned[:2], *right[:2])
    index = np.result_type(index, index_type(most))
    found = Entries(np.empty(p + 1, index), np.empty(most, index), np.empty(most))
    _compiled.csr_matmat(p, q, *turned, *right, *found)
    _compiled.csr_todense(p, q, *found, table)


def add_sparse_square(table: Array, matrix: Entries, weights: Array) -> None:
    """table += matrixᵀ @ diag(weights) @ matrix, in the upper triangle at least."""
    pointers, keys, values = matrix
    short = matrix.rows >= _MANY_ROWS and len(keys) <= _SHORT_ROW * matrix.rows
    if not short or np.diff(pointers).max() > _LONGEST_AMONG_SHORT:
        add_sparse_cross(table, matrix, matrix, weights)
        return
    owners = owners_of(pointers)
    scaled = weights.take(owners, mode="clip")
    scaled *= values
    add_at(table, keys, keys, scaled * values)
    is_followed = np.zeros(len(keys), bool)
    np.equal(owners[:-1], owners[1:], out=is_followed[:-1])
    firsts, gap = np.flatnonzero(is_followed), 1
    while len(firsts):  # each entry meets the one that lies `gap` further on in its row
        amounts = scaled.take(firsts) * values[gap:].take(firsts)
        add_at(table, keys.take(firsts), keys[gap:].take(firsts), amounts)
        firsts, gap = firsts.compress(is_followed[gap:].take(firsts)), gap + 1


def owners_of(pointers: Array) -> Array:
    """The row of each entry. `numpy.repeat` would hold the GIL."""
    rows, entries = len(pointers) - 1, int(pointers[-1])
    if entries > _SHORT_ROW * rows:
        owners = np.empty(entries, np.intp)
        _compiled.expandptr(rows, pointers, owners)
        return owners
    beginning = np.zeros(entries + 1, np.intp)
    add_in_one_row(beginning, pointers[1:], np.ones(rows, np.intp))
    return np.cumsum(beginning[:-1], out=beginning[:-1])


def index_type(limit: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if limit < 2**31 else np.int64)


def add_in_one_row(table: Array, keys: Array, amounts: Array) -> None:
    """table.flat[keys] += amounts, with repeats."""
    _compiled.csr_todense(1, table.size, np.array([0, len(keys)], keys.dtype), keys, amounts, table)


def sort_by_key(keys: Array, items: Array, bounds: Array, ordered: Array) -> None:
    """Makes `ordered[bounds[key] : bounds[key + 1]]` the items of each key, in their order. All have one index type."""
    _compiled.coo_tocsr(len(bounds) - 1, 1, len(keys), keys, items, items, bounds, ordered, ordered)


def join_runs(items: Array, bounds: Array, runs: Array, joined: Array) -> None:
    """Fills `joined` with `items[bounds[run] : bounds[run + 1]]` for each of the `runs`. All have one index type."""
    _compiled.csr_row_index(len(runs), runs, bounds, items, items, joined, joined)
