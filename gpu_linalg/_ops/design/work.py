"""The work of a design's products, which is far less than that of its dense form, and of another kind."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpu_linalg._operands.design.blocks import Form, SparseRows, Term
from gpu_linalg._operands.protocol import Operand
from gpu_linalg.policy._ops import DESIGN_PAIRS, DESIGN_PASSES

# Small factors share a code of about this many levels.
_JOINT_LEVELS = 400
# Two bases with more levels than this between them have no table with other blocks, so one is looked up for each row.
_TABULATED_LEVELS = 4096
# Finding the entries of a sparse row takes as long as this many more would.
_FINDING_A_ROW = 3


class Row(NamedTuple):
    """What a row holds, on average."""

    scattered: float  # entries whose columns differ from row to row
    dense: int


class Count(NamedTuple):
    """Multiplications for each row, each with its addition."""

    rates: str
    scattered: float
    dense: int
    narrowest: int  # of the dense blocks' product


def row_of(form: Form, operands: Sequence[Operand], rows: int) -> Row:
    scattered = joint = 0.0
    dense = 0
    for block in form:
        if isinstance(block, SparseRows):
            entries = operands[block.values].size / max(rows, 1)
            scattered += entries + _FINDING_A_ROW * min(entries, 1)
        elif not block.margins:
            dense += block.columns
        elif block.numbers is None and (levels := _levels(block)) <= _JOINT_LEVELS:
            joint += math.log(max(levels, 2), _JOINT_LEVELS)
        else:
            scattered += block.columns * _looked_up(block)
    return Row(scattered + math.ceil(joint), dense)


def count_of(left: Row, right: Row) -> Count:
    """Of XᵀY or, if `right` is dense, of XB."""
    scattered = sum(left) * sum(right) - left.dense * right.dense
    rates = DESIGN_PAIRS if left.scattered and right.scattered else DESIGN_PASSES
    return Count(rates, scattered, left.dense * right.dense, max(min(left.dense, right.dense), 1))


def symmetric_count_of(row: Row) -> Count:
    """Of XᵀX or XAXᵀ. The dense part counts whole, as that of a dense operand does."""
    scattered = row.scattered * ((row.scattered + 1) / 2 + row.dense)
    return Count(DESIGN_PAIRS, scattered, row.dense**2, max(row.dense, 1))


def _levels(term: Term[int]) -> int:
    return math.prod([margin.levels for margin in term.margins])


def _looked_up(term: Term[int]) -> int:
    widths = [margin.width for margin in term.margins if margin.basis is not None]
    return min(widths) if widths and _levels(term) > _TABULATED_LEVELS else 1
