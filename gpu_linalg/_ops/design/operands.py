"""A call's arguments as its operands, a design's being its parts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import FLOAT32, FLOAT64, DType
from gpu_linalg._memory.row_sizes import Offsets
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.design.blocks import Block, Form, SparseRows, Term, put_together
from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.labels import Origin, origin_of
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._operands.reading import as_operand
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._ops.design.limits import check_expandable
from gpu_linalg._ops.sparse_products import as_rows
from gpu_linalg._plan.call import Shown
from gpu_linalg._plan.geometry import Axes, Geometry
from gpu_linalg._plan.ragged import Ragged

Argument = Blocks | Dense | Sparse
# The axes of every such call: the rows, then the columns of the design and those of what it is multiplied with.
ROWS, COLUMNS, OTHERS = 1, 2, 3


def as_argument(value: Any, name: str, function: str) -> Argument:
    if isinstance(value, Blocks):
        return value
    operand = as_operand(value, name)
    if operand.dtype.kind == "c":
        raise TypeError(f"{function}: {name} is complex, but the products of a design are real; pass each part in turn")
    return operand


def shape_of(argument: Argument) -> Shape:
    if isinstance(argument, Blocks):
        return (argument._width, argument._rows) if argument._transposed else (argument._rows, argument._width)
    return argument.shape


class Operands:
    """Takes a call's arguments in their order. Each method says where among the operands one has gone."""

    def __init__(self, rows: int, columns: int, others: int = 1) -> None:
        self.operands: list[Dense | Sparse] = []
        self.shapes: list[Shape] = []
        self.shown: list[Shown] = []
        self.extents = [1, rows, columns, others]
        self._axes: list[Axes] = []
        self._types: list[DType] = []
        self._ragged: dict[int, Ragged] = {}

    def array(self, argument: Argument, axes: Axes) -> int:
        """One that is needed as an array, whatever it was given as."""
        self._show(argument)
        return self._add(as_dense(argument), axes, FLOAT64)

    def as_given(self, argument: Dense | Sparse, axes: Axes, dtype: DType) -> int:
        self._show(argument)
        return self._add(argument, axes, dtype)

    def blocks(self, argument: Argument, columns: int, *, transposed: bool = False) -> Form:
        """One that has the call's rows, first or, if `transposed`, last. `columns` is its other axis."""
        if isinstance(argument, Dense) or (isinstance(argument, Blocks) and argument._transposed != transposed):
            axes = (ROWS,) if len(shape_of(argument)) == 1 else (columns, ROWS) if transposed else (ROWS, columns)
            return (Term((), self.array(argument, axes), self.extents[columns]),)
        self._show(argument)
        if isinstance(argument, Blocks):
            origin = origin_of(argument._row_labels, "the design")
            return self._parts(put_together(argument._form, argument._parts), origin)
        matrix = argument.values.T if transposed else argument.values
        rows = as_rows(matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix)
        parts = rows.indptr[:-1], rows.indptr[1:], rows.indices, rows.data
        return self._parts([SparseRows(*parts, rows.shape[1])])

    def geometry(self, result: Axes, narrowest: int) -> Geometry:
        splittable = (ROWS,) * (self.extents[ROWS] > 1)
        extents, types, ragged = tuple(self.extents), (*self._types, FLOAT64), tuple(self._ragged.items())
        return Geometry(extents, tuple(self._axes), (result,), splittable, 1, narrowest, types, ragged=ragged)

    def _parts(self, blocks: Sequence[Block[Any]], origin: Origin | None = None) -> Form:
        blocks = [block for block in blocks if block.width]
        if not any(isinstance(block, SparseRows) or block.margins or block.numbers is not None for block in blocks):
            # Without a part, a kernel could not tell how many rows a stripe has.
            blocks = [Term((), np.broadcast_to(np.uint8(1), (self.extents[ROWS], 1))) for _ in blocks]
        positions: dict[int, int] = {}

        def position_of(part: Any, along: str) -> int:
            if id(part) not in positions:
                operand = as_operand(part, "x")
                assert isinstance(operand, Dense)
                if origin and not positions:  # the first part lies along the rows, and stands for them all
                    operand = operand._replace(origin=origin)
                first = self._axis(operand.shape[0]) if along == "levels" else ROWS
                axes = (first, *map(self._axis, operand.shape[1:]))
                positions[id(part)] = self._add(operand, axes, type_on_devices(operand))
            return positions[id(part)]

        form = tuple([block.with_parts(position_of) for block in blocks])
        for block in form:
            if isinstance(block, SparseRows):
                offsets = Offsets(self.operands[block.starts].values, self.operands[block.values].size)
                ragged = Ragged(block.starts, *offsets.marks(), longest=block.width)
                self._ragged |= {block.columns: ragged, block.values: ragged}
        return form

    def _add(self, operand: Dense | Sparse, axes: Axes, dtype: DType) -> int:
        self.operands.append(operand)
        self._axes.append(axes)
        self._types.append(dtype)
        return len(self.operands) - 1

    def _axis(self, extent: int) -> int:
        self.extents.append(extent)
        return len(self.extents) - 1

    def _show(self, argument: Argument) -> None:
        self.shapes.append(shape_of(argument))
        if isinstance(argument, Blocks):
            self.shown.append(Shown("design", any(not isinstance(part, np.ndarray) for part in argument._parts)))
        else:
            self.shown.append(Shown(argument.form, argument.store is not None))


def as_dense(argument: Argument) -> Dense:
    """For coefficients, weights, a p × p matrix, or a design whose columns stand for the call's rows."""
    if isinstance(argument, Dense):
        return argument
    check_expandable(shape_of(argument), "a design" if isinstance(argument, Blocks) else "a sparse matrix")
    return Dense(argument.values.toarray() if isinstance(argument, Sparse) else _expanded(argument))


def _expanded(design: Any) -> Array:
    values: Array = design.toarray()
    return values


def type_on_devices(part: Dense) -> DType:
    if part.store is not None:
        return part.store.dtype
    own = part.dtype.newbyteorder("=")
    return own if own.kind in "biu" or own == FLOAT32 else FLOAT64
