"""The tables that a call needs, and what each costs."""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from gpu_linalg._operands.design.blocks import Form, Term
from gpu_linalg._ops.design.host.panels import Member, Panel, Sizes, choices_of

# A joint code's table with another's stays near a core's own cache, and its table with a vector within it.
_JOINT_CELLS = 160_000
_MOST_JOINT_LEVELS = 4096
# A cell costs as much as several rows do, and a NumPy call as much as this many cells.
_ROWS_FOR_A_CELL = 8
_FREE_CELLS = 4096
# No basis is made a key at the price of a larger table.
_MOST_CELLS = 1 << 22
# Costs are in the team's flops, of which a scattered addition takes this many.
SCATTER_COST = 50


class Pair(NamedTuple):
    """Two panels, in the order of their table's axes: narrow's values and levels, then wide's levels and values.

    A panel that is paired with itself has its levels once, unless it is sparse.
    """

    narrow: Panel
    wide: Panel
    turned: bool = False  # whether `wide` has the rows of the result

    @property
    def is_diagonal(self) -> bool:
        return self.narrow is self.wide and not self.wide.sparse

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.narrow.values, 1 if self.is_diagonal else self.narrow.levels, self.wide.levels, self.wide.values

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def row_cost(self) -> float:
        narrow, wide, _ = self
        preparing = 0.3 * (narrow.looked_up + wide.looked_up) + 0.3 * narrow.values * narrow.valued
        if not (narrow.keyed or wide.keyed):
            return SCATTER_COST * (preparing + 0.2 * wide.values + 0.04 * narrow.values * wide.values)
        misses = min(self.cells / 2**20, 5)
        each = 1 + misses + (0.3 * wide.values + 1 if wide.values > 1 else 0) + 4 * narrow.sparse
        return SCATTER_COST * (preparing + narrow.entries * wide.entries * narrow.values * each + 8 * wide.sparse)

    def cost(self, rows: int) -> float:
        bases = self.narrow.basis_width * self.wide.basis_width if self.is_diagonal else self.narrow.basis_width
        return rows * self.row_cost + self.cells * SCATTER_COST * (3 + 0.05 * (bases + self.wide.basis_width))


@functools.lru_cache(maxsize=64)
def symmetric_pairs(form: Form, sizes: Sizes) -> list[Pair]:
    choices = choices_of(form, sizes, math.isqrt(_joint_cells(sizes)))
    pairs = []
    for index, ways in enumerate(choices):
        pairs.append(_cheapest([Pair(way, way) for way in ways], sizes))
        pairs += [_cheapest(_pairings(ways, others), sizes) for others in choices[index + 1 :]]
    return pairs


@functools.lru_cache(maxsize=64)
def cross_pairs(left: Form, right: Form, sizes: Sizes) -> list[Pair]:
    lefts, rights = (
        choices_of(own, sizes, _joint_levels(other, sizes)) for own, other in [(left, right), (right, left)]
    )
    return [_cheapest(_pairings(ways, others), sizes) for ways in lefts for others in rights]


@functools.lru_cache(maxsize=64)
def product_panels(form: Form, others: int, sizes: Sizes) -> list[tuple[Panel, float]]:
    """For a product with this many columns, each with its cost."""
    block = Term[int]((), 0, others)
    dense = Panel([Member(block, slice(0, others))])
    pairs = [
        _cheapest([Pair(way, dense) for way in ways], sizes)
        for ways in choices_of(form, sizes, _joint_levels((block,), sizes))
    ]
    return [(pair.narrow, pair.cost(sizes.rows) + SCATTER_COST * sizes.rows * pair.narrow.values / 4) for pair in pairs]


def _joint_cells(sizes: Sizes) -> int:
    return min(max(sizes.rows // _ROWS_FOR_A_CELL, _FREE_CELLS), _JOINT_CELLS)


def _joint_levels(other: Form, sizes: Sizes) -> int:
    cells = _joint_cells(sizes)
    if all(isinstance(block, Term) and not block.margins for block in other):
        return min(max(cells // sum([block.width for block in other]), 2), _MOST_JOINT_LEVELS)
    return math.isqrt(cells)


def _pairings(lefts: Iterable[Panel], rights: Iterable[Panel]) -> list[Pair]:
    def breadth(panel: Panel) -> tuple[int, bool, bool]:
        return panel.values, panel.valued, not panel.sparse

    return [
        Pair(left, right) if breadth(left) <= breadth(right) else Pair(right, left, turned=True)
        for left, right in itertools.product(lefts, rights)
    ]


def _cheapest(pairs: list[Pair], sizes: Sizes) -> Pair:
    """The last has the fewest keys, and a table that is hardly larger than its part of the result."""
    most = max(_MOST_CELLS, pairs[-1].cells)
    return min([pair for pair in pairs if pair.cells <= most], key=lambda pair: pair.cost(sizes.rows))
