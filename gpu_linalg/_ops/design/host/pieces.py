"""A thread's walk down the rows, which prepares each panel's keys and values once for all the tables that need them."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from gpu_linalg._backends.device.array import FLOAT64, DType
from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.layout import describe, is_row_major
from gpu_linalg._operands.design.blocks import SparseRows
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.design.host.loops import Entries, constants, index_type, owners_of
from gpu_linalg._ops.design.host.pairs import Pair
from gpu_linalg._ops.design.host.panels import Member, Panel

Made = TypeVar("Made")
Order = Literal["C", "F"]
# Smaller pieces suit the cache; larger ones mean fewer hand-offs of the GIL, which cost more the more threads queue.
PIECE_BYTES = 2**22
MOST_PIECE_BYTES = 2**24
MOST_PIECE_ROWS = 2**20 - 8
_LEAST_ROWS = 256
# Large tables take turns in the cache, so each needs this many rows for a cell to pay for fetching it.
_ROWS_FOR_A_CELL = 8
_CACHED_CELLS = 20_000


def piece_rows(panels: Iterable[Panel], threads: int, cells: int, others: int = 1) -> int:
    """`cells` are those of the largest table, and `others` the further values that a row has."""
    widths = [2 * each.entries if each.sparse else each.values * each.valued + each.keyed / 2 for each in set(panels)]
    row_bytes = 8 * (sum(widths) + others + 1)
    wanted = max(PIECE_BYTES * max(threads // 2, 1) / row_bytes, _ROWS_FOR_A_CELL * cells * (cells > _CACHED_CELLS))
    rows = min(max(int(min(wanted, MOST_PIECE_BYTES / row_bytes)), _LEAST_ROWS), MOST_PIECE_ROWS)
    # An odd number of cache lines, or the columns of an F-ordered block would evict each other.
    return (rows - 8) // 16 * 16 + 8


class Piece:
    """Some rows of a design. What it hands out is valid until it moves on, and must not be written to."""

    def __init__(self, parts: Sequence[Array], weights: Array | None = None) -> None:
        self._parts, self._weights = parts, weights
        self._buffers: dict[Hashable, Array] = {}
        self._ready: dict[Hashable, Any] = {}

    def walk(self, whole: slice, step: int) -> Iterator[slice]:
        for start in range(whole.start, whole.stop, step):
            team.checkpoint()
            self.rows = slice(start, min(start + step, whole.stop))
            self.length = self.rows.stop - start
            self.counting, self.lanes, self.ones = constants(self.length)
            self._ready.clear()
            yield self.rows

    def buffer(self, name: Hashable, *columns: int, dtype: DType = FLOAT64, order: Order = "C") -> Array:
        """An uninitialised array with the piece's rows, in the memory that this name had before."""
        needed = self.length * math.prod(columns) * dtype.itemsize
        if name not in self._buffers or len(self._buffers[name]) < needed:
            self._buffers[name] = np.empty(needed, np.uint8)
        return np.ndarray((self.length, *columns), dtype, self._buffers[name], order=order)

    def weights(self) -> Array:
        return self.ones if self._weights is None else self._once(Piece._contiguous_weights)

    def key(self, panel: Panel) -> Array:
        return self._once(Piece._key, panel)

    def passing_key(self, panel: Panel) -> Array:
        """Valid only until the next one is asked for."""
        return self._key(panel, "passing")

    def values(self, panel: Panel, order: Order | None = None) -> Array:
        """Without an order, in any that BLAS can read."""
        if not panel.valued:
            return self.ones[:, None]
        values = self._once(Piece._values, panel)
        return values if order is None or values.flags[order] else self._once(Piece._reordered, panel, order)

    def weighted(self, panel: Panel, order: Order | None = None) -> Array:
        if self._weights is None:
            return self.values(panel, order)
        return self._once(Piece._weighted, panel, order) if panel.valued else self.weights()[:, None]

    def entries(self, panel: Panel) -> Entries:
        """Of a sparse panel."""
        return self._once(Piece._entries, panel)

    def owners(self, panel: Panel) -> Array:
        return self._once(Piece._owners, panel)

    def cells(self, pair: Pair, amounts: Array) -> Entries:
        """Where in the pair's table each row falls. A sparse panel has its own amounts."""
        narrow, wide, _ = pair
        both = narrow.keyed and wide.keyed and not pair.is_diagonal
        index = index_type(pair.shape[1] * wide.levels)
        if narrow.sparse:
            entries = self.entries(narrow)
            if not both:
                return entries
            keys = np.multiply(entries.keys, wide.levels, dtype=index, casting="unsafe")
            keys += self.key(wide).take(self.owners(narrow), mode="clip")
            return entries._replace(keys=keys)
        if not both:
            return Entries(self.counting, self.key(narrow if narrow.keyed else wide), amounts)
        keys = np.multiply(self.key(narrow), wide.levels, out=self.buffer("cells", dtype=index), dtype=index)
        keys += self.key(wide)
        return Entries(self.counting, keys, amounts)

    def _once(self, make: Callable[..., Made], *arguments: Hashable) -> Made:
        name = make, *arguments
        found: Made | None = self._ready.get(name)
        if found is None:
            found = self._ready[name] = make(self, *arguments)
        return found

    def _copied(self, name: Hashable, array: Array, order: Order, dtype: DType = FLOAT64) -> Array:
        copy = self.buffer(name, *array.shape[1:], dtype=dtype, order=order)
        np.copyto(copy, array, casting="unsafe")
        return copy

    def _contiguous_weights(self) -> Array:
        assert self._weights is not None
        weights = self._weights[self.rows]
        usable = weights.dtype == FLOAT64 and weights.flags.c_contiguous and weights.flags.aligned
        return weights if usable else self._copied("weights", weights, "C")

    def _key(self, panel: Panel, name: Hashable = None) -> Array:
        codes, index = self._parts[panel.keys[0].codes][self.rows], index_type(panel.levels)
        if len(panel.keys) > 1:
            joint = self.buffer("joint", dtype=np.min_scalar_type(panel.levels))
            for key in panel.keys[1:]:
                codes = np.multiply(codes, key.levels, out=joint, dtype=joint.dtype, casting="unsafe")
                np.add(joint, self._parts[key.codes][self.rows], out=joint, casting="unsafe")
        return self._copied(name or (panel, "key"), codes, "C", index)

    def _values(self, panel: Panel) -> Array:
        if len(panel.members) > 1:
            blocks = [self._numbers(member) for member in panel.members]
            order: Order = "C" if any(map(is_row_major, blocks)) else "F"
            return np.concatenate(blocks, 1, self.buffer(panel, panel.values, order=order), casting="unsafe")
        (member,) = panel.members
        factors = [self._looked_up(panel, position) for position in range(len(member.looked_up))]
        if member.term.numbers is not None or not factors:
            factors.append(self._numbers(member))
        values = factors[0]
        for count, factor in enumerate(factors[1:]):
            both = self.buffer((panel, "product", count), values.shape[1], factor.shape[1])
            np.multiply(values[:, :, None], factor[:, None], out=both, casting="unsafe")
            values = both.reshape(self.length, -1)
        if not describe(values, FLOAT64):
            values = self._copied(panel, values, "C" if is_row_major(values) else "F")
        for key in member.keys:
            if key.basis is None and key.levels > key.width and not np.isfinite(values).all():
                dropped = self._parts[key.codes][self.rows] < key.levels - key.width
                values = np.where(dropped[:, None], 0.0, values)
        return values

    def _numbers(self, member: Member) -> Array:
        return self.ones[:, None] if member.term.numbers is None else self._parts[member.term.numbers][self.rows]

    def _looked_up(self, panel: Panel, position: int) -> Array:
        margin = panel.members[0].looked_up[position]
        assert margin.basis is not None
        basis, codes = self._parts[margin.basis], self._parts[margin.codes][self.rows]
        found = self.buffer((panel, position), margin.width)
        if basis.flags.c_contiguous:
            basis.take(codes, 0, found, "clip")
        else:  # `take` would copy all of it
            found[...] = basis[codes]
        return found

    def _reordered(self, panel: Panel, order: Order) -> Array:
        return self._copied((panel, order), self.values(panel), order)

    def _weighted(self, panel: Panel, order: Order | None) -> Array:
        values = self.values(panel)
        own = order or ("C" if is_row_major(values) else "F")
        target = self.buffer((panel, "weighted", order), panel.values, order=own)
        return np.multiply(values, self.weights()[:, None], out=target)

    def _entries(self, panel: Panel) -> Entries:
        block = panel.members[0].block
        assert isinstance(block, SparseRows)
        starts, stops, columns, values = [self._parts[position] for position in block[:4]]
        first, last = int(starts[self.rows.start]), int(stops[self.rows.stop - 1])
        own = slice(first - int(starts[0]), last - int(starts[0]))
        index = index_type(max(last - first, block.width))
        pointers = np.empty(self.length + 1, index)
        np.subtract(starts[self.rows], first, out=pointers[:-1], casting="unsafe")
        pointers[-1] = last - first
        return Entries(pointers, np.ascontiguousarray(columns[own], index), np.ascontiguousarray(values[own], FLOAT64))

    def _owners(self, panel: Panel) -> Array:
        return owners_of(self.entries(panel).pointers)
