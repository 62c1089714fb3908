"""The tables that a call needs, and what each costs."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpu_linalg._operands.design.blocks import Form, Term
from gpu_linalg._ops.design.host.panels import LEAST_JOINT_LEVELS, WIDE_NUMBERS, Member, Panel, Sizes, choices_of

# A joint code's tables stay in a core's own cache, where those with numbers have to lie together.
_JOINT_CELLS = 150**2
_CELLS_BESIDE_NUMBERS = 2**14
_MOST_JOINT_LEVELS = 4096
# A cell costs as much as several rows do.
_ROWS_FOR_A_CELL = 8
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
        misses = min(self.cells / 2**17, 5) * (1 + wide.values / 8)
        each = 1 + misses + (0.3 * wide.values + 1 if wide.values > 1 else 0) + 4 * narrow.sparse
        return SCATTER_COST * (preparing + narrow.entries * wide.entries * narrow.values * each + 20 * wide.sparse)

    def cost(self, rows: int) -> float:
        bases = self.narrow.basis_width * self.wide.basis_width if self.is_diagonal else self.narrow.basis_width
        return rows * self.row_cost + self.cells * SCATTER_COST * (3 + 0.05 * (bases + self.wide.basis_width))


@functools.lru_cache(maxsize=64)
def symmetric_pairs(form: Form, sizes: Sizes) -> list[Pair]:
    """Small factors are joined in one way to meet each other, and in another to meet the numbers."""
    choices = choices_of(form, sizes, _joint_levels(form, sizes))
    numbers = [ways for ways in choices if ways[0].only_numbers]
    others = [ways for ways in choices if not ways[0].only_numbers]
    pairs = []
    for alike in (numbers, others):
        for index, ways in enumerate(alike):
            pairs.append(_cheapest([Pair(way, way) for way in ways], sizes))
            pairs += [_cheapest(_pairings(ways, later), sizes) for later in alike[index + 1 :]]
    for ways in numbers:
        rejoined = choices_of(form, sizes, _levels_beside(ways[0].values, sizes))
        pairs += [_cheapest(_pairings(ways, other), sizes) for other in rejoined if not other[0].only_numbers]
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


def groups_of(pairs: Sequence[Pair], most_cells: int) -> Iterator[list[Pair]]:
    """Tables to work on together. Rows of many values come in short pieces, which would slow the others down."""
    kinds: dict[tuple[bool, ...], list[Pair]] = {}
    for pair in pairs:
        kind = pair.wide.values > 1, pair.wide.values > WIDE_NUMBERS
        kinds.setdefault(kind, []).append(pair)
    for alike in kinds.values():
        yield from [alike[run] for run in runs_within([pair.cells for pair in alike], most_cells)]


def runs_within(cells: Sequence[int], most: int) -> Iterator[slice]:
    """Consecutive tables of no more than so many cells, unless one alone has more."""
    start = held = 0
    for index, each in enumerate(cells):
        if held and held + each > most:
            yield slice(start, index)
            start, held = index, 0
        held += each
    yield slice(start, None)


def _joint_levels(other: Form, sizes: Sizes) -> int:
    if all(isinstance(block, Term) and not block.margins for block in other):
        return _levels_beside(sum([block.width for block in other]), sizes)
    return max(math.isqrt(min(sizes.rows // _ROWS_FOR_A_CELL, _JOINT_CELLS)), LEAST_JOINT_LEVELS)


def _levels_beside(numbers: int, sizes: Sizes) -> int:
    levels = min(sizes.rows // _ROWS_FOR_A_CELL, _CELLS_BESIDE_NUMBERS) // numbers
    return min(max(levels, LEAST_JOINT_LEVELS), _MOST_JOINT_LEVELS)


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
