"""From the summed tables to XᵀWX or XᵀWY."""

from collections.abc import Sequence

import numpy as np

from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.elementwise import mirror
from gpu_linalg._backends.host.layout import spans
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.design.host.cells import block_at, collapse_diagonal, collapsed
from gpu_linalg._ops.design.host.pairs import Pair
from gpu_linalg._ops.design.host.panels import Panel

# Threads share a larger block, in bands of this size.
_BAND_ENTRIES = 2**18


class Writer:
    """A panel of keys alone needs no table with itself: that is a margin of its table with another such panel."""

    def __init__(self, pairs: Sequence[Pair], parts: Sequence[Array], out: Array, symmetric: bool) -> None:
        self._parts, self._out, self._symmetric = parts, out, symmetric
        self._bands: list[tuple[Array, Array]] = []
        self._margin_of: dict[Panel, Pair] = {}
        diagonals = {pair.wide for pair in pairs if pair.is_diagonal}
        for pair in sorted(pairs, key=lambda pair: -pair.cells):
            if not (pair.is_diagonal or pair.wide.valued or pair.narrow.sparse):
                self._margin_of |= {panel: pair for panel in pair[:2] if panel in diagonals}
        self.needed = [pair for pair in pairs if not (pair.is_diagonal and pair.wide in self._margin_of)]

    def write(self, copies: dict[Pair, list[Array]], threads: int) -> None:
        """Adds up each pair's copies, in their order, and takes them out of the dictionary."""
        pairs = sorted(copies, key=lambda pair: -pair.cells)
        entries = sum([pair.cells * len(copies[pair]) + 2 * pair.narrow.width * pair.wide.width for pair in pairs])
        threads = min(threads, team.threads_for(2 * team.ENTRY_COST * entries))

        def finish(task: int) -> None:
            total, *rest = copies.pop(pairs[task])
            for table in rest:
                total += table
            self._write_pair(pairs[task], total)

        def copy(task: int) -> None:
            np.copyto(*self._bands[task])

        team.run(finish, len(pairs), threads, uses_blas=True)
        if self._bands:
            team.run(copy, len(self._bands), threads)
            self._bands.clear()

    def _write_pair(self, pair: Pair, table: Array) -> None:
        (narrow, wide, turned), parts = pair, self._parts
        if pair.is_diagonal:
            collapse_diagonal(wide, table[:, 0].swapaxes(0, 1), parts, self._out)
            return
        for panel, other_axis in ((narrow, 2), (wide, 1)):
            if self._margin_of.get(panel) == pair:
                collapse_diagonal(panel, table.sum(axis=other_axis).reshape(-1, 1, 1), parts, self._out)
        half = collapsed(narrow, table.reshape(narrow.values, narrow.levels, -1).swapaxes(0, 1), parts)
        block = collapsed(wide, half.T.reshape(wide.levels, wide.values, -1), parts)
        if narrow is wide:
            mirror(block)
        if turned or self._symmetric:
            self._put(wide, narrow, block)
        if (not turned or self._symmetric) and narrow is not wide:
            self._put(narrow, wide, block.T)

    def _put(self, down: Panel, across: Panel, block: Array) -> None:
        index = block_at(down, across)
        if block.size > _BAND_ENTRIES and all(isinstance(each, slice) for each in index):
            target = self._out[index]
            self._bands.extend(
                [(target[rows], block[rows]) for rows in spans(len(block), _BAND_ENTRIES // block.shape[1])]
            )
        else:
            self._out[index] = block
