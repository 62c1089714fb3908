"""A design or a sparse matrix on the host, for work that takes some of its rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._loading import load
from gpu_linalg._operands.design.blocks import Block, Form, Term, column_ranges, put_together
from gpu_linalg._operands.design.expanding import expanded, rows_of
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.sparse import is_sparse
from gpu_linalg._ops.cross.sparse import sparse_gram
from gpu_linalg._ops.design.work import Row, row_of, symmetric_count_of
from gpu_linalg._ops.sparse_products import as_rows

# Costs are in the team's flops.
_SCATTERED_COST = 100
_SPARSE_PRODUCT_COST = 150
_EXPANDED_ENTRY_COST = 60
_PLACED_ENTRY_COST = 400
_GRAM_COST = 15_000_000  # in Python, however few rows there are


class Compact(ABC):
    """Expanded rows have zeros where nothing is stored, which spread a NaN. So only their finite results count."""

    shape: tuple[int, int]
    routine: str  # of `gram`, for the record
    row: Row

    @abstractmethod
    def __getitem__(self, rows: slice | Array) -> Array:
        """Expanded."""

    @abstractmethod
    def only(self, rows: Array) -> "Compact": ...

    @abstractmethod
    def gram(self, weights: Array | None, out: Array) -> None: ...

    @abstractmethod
    def _row_cost(self) -> float: ...

    def gram_cost(self, rows: Any) -> Any:
        return rows * self._row_cost() + _GRAM_COST + _SCATTERED_COST * self.shape[1] ** 2

    @property
    def expanding_cost(self) -> float:
        """Of one row."""
        return _EXPANDED_ENTRY_COST * self.shape[1] + _PLACED_ENTRY_COST * self.row.scattered


def matrix_of(form: Form | None, operands: Sequence[Any], rows: int) -> Array | Compact:
    """X, which is a design if it has a `form`, and else the first operand."""
    if form is not None:
        return _Design(put_together(form, operands), rows, row_of(form, operands, rows))
    return _Sparse(as_rows(operands[0])) if is_sparse(operands[0]) else np.asarray(operands[0])


class _Design(Compact):
    routine = "design blocks"

    def __init__(self, blocks: Sequence[Block[Array]], rows: int, row: Row) -> None:
        self._blocks, self.row = blocks, row
        self.shape = rows, sum([block.width for block in blocks])

    def __getitem__(self, rows: slice | Array) -> Array:
        chosen = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        dense = np.empty((len(chosen), self.shape[1]))
        for block, columns in zip(self._blocks, column_ranges(self._blocks), strict=True):
            if isinstance(block, Term) and not block.margins:
                dense[:, columns] = 1 if block.numbers is None else block.numbers[rows]
            else:
                dense[:, columns] = expanded([rows_of(block, chosen)], len(chosen))
        return dense

    def only(self, rows: Array) -> Compact:
        return _Design([rows_of(block, rows) for block in self._blocks], len(rows), self.row)

    def gram(self, weights: Array | None, out: Array) -> None:
        load("gpu_linalg._ops.design.host").gram(self._blocks, weights, out)

    def _row_cost(self) -> float:
        count = symmetric_count_of(self.row)
        return _SCATTERED_COST * (count.scattered + self.row.dense) + count.dense


class _Sparse(Compact):
    routine = "sparse product"

    def __init__(self, matrix: Any) -> None:
        self._matrix, self.shape = matrix, matrix.shape
        self.row = Row(matrix.nnz / matrix.shape[0], 0)

    def __getitem__(self, rows: slice | Array) -> Array:
        return np.asarray(self._matrix[rows].toarray())

    def only(self, rows: Array) -> Compact:
        return _Sparse(self._matrix[rows])

    def gram(self, weights: Array | None, out: Array) -> None:
        out[...] = sparse_gram(out.dtype, self._matrix, weights)

    def _row_cost(self) -> float:
        return _SPARSE_PRODUCT_COST * (self.row.scattered + 3) ** 2
