"""Which blocks are worked on together, and which of their margins are keys.

A margin that is a *key* gives a table an axis of its levels, and its basis is applied to the table. Otherwise its basis
is looked up for each row, and counts among the row's *values*, as numbers do. A factor is always a key.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpu_linalg._backends.host import all_finite
from gpu_linalg._operands.design.blocks import Block, Form, Margin, SparseRows, Term, column_ranges
from gpu_linalg._operands.protocol import Array

# Narrower dense blocks are copied side by side, up to the second width.
WIDE_NUMBERS = 32
_MOST_JOINED_NUMBERS = 128
# Beside a factor this small the intercept is a factor of one level, and otherwise a column of numbers.
LEAST_JOINT_LEVELS = 64


class Sizes(NamedTuple):
    """What a plan depends on, besides the form."""

    rows: int
    lengths: tuple[int, ...]  # of the parts
    # A table has cells that no row falls in, and their zeros would spread the NaN or infinity of these bases.
    unsafe_bases: frozenset[int]


def sizes_of(form: Form, parts: Sequence[Array], rows: int) -> Sizes:
    margins = [margin for block in form if isinstance(block, Term) for margin in block.margins]
    unsafe = [margin.basis for margin in margins if margin.basis is not None and not all_finite(parts[margin.basis])]
    return Sizes(rows, tuple(map(len, parts)), frozenset(unsafe))


class Member:
    """A block in a panel."""

    def __init__(self, block: Block[int], columns: slice, keyed: Sequence[bool] = ()) -> None:
        self.block, self.columns = block, columns
        self.term: Term[int] = block if isinstance(block, Term) else Term()
        self.keys = list(itertools.compress(self.term.margins, keyed))
        self.looked_up = list(itertools.compress(self.term.margins, [not each for each in keyed]))
        self.levels = block.width if isinstance(block, SparseRows) else math.prod([key.levels for key in self.keys])
        self.values = math.prod([margin.width for margin in self.looked_up]) * self.term.columns
        # Whether its keys come first in a table although they are second in the design.
        self.swapped = tuple(keyed) == (False, True)


class Panel:
    """One block, or several that have only keys, or several that have only numbers."""

    def __init__(self, members: Sequence[Member], entries: float = 1.0) -> None:
        self.members, self.entries = members, entries  # in a row, on average
        self.sparse = isinstance(members[0].block, SparseRows)
        self.keys: list[Margin[int]] = [key for member in members for key in member.keys]
        self.keyed = self.sparse or bool(self.keys)
        self.valued = not self.keyed or bool(members[0].looked_up) or members[0].term.numbers is not None
        self.levels = math.prod([member.levels for member in members])
        self.values = members[0].values if self.keyed else sum([member.values for member in members])
        self.only_numbers = not (self.keyed or members[0].looked_up)
        self.looked_up = sum([margin.width for member in members for margin in member.looked_up])
        self.basis_width = max([key.width for key in self.keys if key.basis is not None], default=0)
        self.width = sum([member.block.width for member in members])
        self.columns: slice | Array = slice(members[0].columns.start, members[-1].columns.stop)
        if self.columns.stop - self.columns.start != self.width:
            self.columns = np.r_[tuple([member.columns for member in members])]


def choices_of(form: Form, sizes: Sizes, joint_levels: int) -> list[list[Panel]]:
    """Lists of panels that hold the same blocks in different ways. Each block is in one list."""
    choices, small, numbers = [], [], []
    for block, columns in zip(form, column_ranges(form), strict=True):
        if isinstance(block, SparseRows):
            choices.append([Panel([Member(block, columns)], sizes.lengths[block.values] / sizes.rows)])
            continue
        ways = [Member(block, columns, keyed) for keyed in _keyings(block, sizes)]
        if block.numbers is None and not ways[0].looked_up and ways[0].levels <= joint_levels:
            small.append(ways[0])
        elif not block.margins and block.columns <= WIDE_NUMBERS:
            numbers.append(ways[0])
        else:
            choices.append([Panel([way]) for way in ways])
    if not any(member.keys and member.levels <= LEAST_JOINT_LEVELS for member in small):
        intercepts = [member for member in small if not member.keys]
        small = [member for member in small if member.keys]
        numbers = sorted(numbers + intercepts, key=lambda member: member.columns.start)
    return [[Panel(group)] for group in (*_side_by_side(numbers), *_joint(small, joint_levels))] + choices


def _keyings(term: Term[int], sizes: Sizes) -> Iterator[tuple[bool, ...]]:
    """The first has the most keys, and the last the fewest."""
    options = [
        (True,) if margin.basis is None else (False,) if margin.basis in sizes.unsafe_bases else (True, False)
        for margin in term.margins
    ]
    return itertools.product(*options)


def _side_by_side(members: Sequence[Member]) -> list[list[Member]]:
    groups: list[list[Member]] = []
    for member in members:
        if not groups or sum([each.values for each in groups[-1]]) + member.values > _MOST_JOINED_NUMBERS:
            groups.append([])
        groups[-1].append(member)
    return groups


def _joint(members: Sequence[Member], most_levels: int) -> list[list[Member]]:
    """From the largest down, each joins the first group that has room."""
    groups: list[list[Member]] = []
    levels: list[int] = []
    for member in sorted(members, key=lambda member: -member.levels):
        at = next((at for at, taken in enumerate(levels) if taken * member.levels <= most_levels), len(groups))
        if at == len(groups):
            groups.append([])
            levels.append(1)
        groups[at].append(member)
        levels[at] *= member.levels
    return [sorted(group, key=lambda member: member.columns.start) for group in groups]
