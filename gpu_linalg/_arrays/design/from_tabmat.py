"""tabmat's matrices as blocks, with their columns in order and by name."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._arrays.design.numeric import real_numbers, sparse_rows
from gpu_linalg._arrays.design.pieces import Piece, code_type, columns_piece, frozen, indicators, numbers
from gpu_linalg._operands.design.blocks import Margin, Term
from gpu_linalg._operands.protocol import Array

# The most bytes that a shift may fill in for one block.
_MOST_FILLED = 2**30


class _Scaling(NamedTuple):
    """A `StandardizedMatrix` is `matrix * scale + shift`."""

    scale: Array
    shift: Array

    def of(self, columns: Array) -> "_Scaling":
        return _Scaling(self.scale[columns], self.shift[columns])

    @np.errstate(all="ignore")
    def applied(self, matrix: Array) -> Array:
        result = matrix * self.scale
        result += self.shift
        return frozen(result)


def is_tabmat(value: object) -> bool:
    tabmat = sys.modules.get("tabmat")
    return tabmat is not None and isinstance(value, tabmat.MatrixBase | tabmat.StandardizedMatrix)


def read_tabmat(matrix: Any, name: str) -> list[Piece]:
    tabmat, scaling = sys.modules["tabmat"], None
    if isinstance(matrix, tabmat.StandardizedMatrix):
        scale = np.ones(matrix.shape[1]) if matrix.mult is None else matrix.mult
        matrix, scaling = matrix.mat, _Scaling(np.asarray(scale, np.float64), np.asarray(matrix.shift, np.float64))
    members = [(matrix, np.arange(matrix.shape[1]))]
    if isinstance(matrix, tabmat.SplitMatrix):
        members = list(zip(matrix.matrices, matrix.indices, strict=True))
    placed = [each for member, columns in members if len(columns) for each in _runs(member, columns, scaling, name)]
    return [piece for _, piece in sorted(placed, key=lambda each: each[0])]


def _runs(member: Any, columns: Array, scaling: _Scaling | None, name: str) -> Iterator[tuple[int, Piece]]:
    """A piece for each run of neighbouring columns, and where it starts."""
    tabmat = sys.modules["tabmat"]
    starts = [0, *(np.flatnonzero(np.diff(columns) != 1) + 1).tolist()]
    if isinstance(member, tabmat.CategoricalMatrix) and len(starts) == 1:
        yield columns[0], _factor(member, scaling and scaling.of(columns), name)
        return
    labels = member.get_names()
    values = member.tocsr() if isinstance(member, tabmat.CategoricalMatrix) else member.unpack()
    read = _dense if isinstance(member, tabmat.DenseMatrix) else _sparse
    for run in map(slice, starts, [*starts[1:], len(columns)]):
        own = values if len(starts) == 1 else values[:, run]
        yield columns[run.start], read(own, labels[run], scaling and scaling.of(columns[run]), name)


def _dense(values: Array, labels: list[Any], scaling: _Scaling | None, name: str) -> Piece:
    matrix = real_numbers(values, name)
    return numbers(scaling.applied(matrix) if scaling else matrix, labels)


def _sparse(values: Any, labels: list[Any], scaling: _Scaling | None, name: str) -> Piece:
    if scaling and scaling.shift.any():
        _require_room(values.shape, "sparse columns", name)
        return _dense(values.toarray(), labels, scaling, name)
    block = sparse_rows(values, name)
    if scaling:
        with np.errstate(all="ignore"):
            block = block._replace(values=frozen(block.values * scaling.scale[block.columns]))
    return columns_piece(block, labels, "sparse columns")


def _factor(member: Any, scaling: _Scaling | None, name: str) -> Piece:
    """A missing value, which is -1, gives a row of zeros: it becomes a first level that has no column."""
    indices, categories, width = member.indices, np.array(member.categories), member.shape[1]
    lowest = int(indices.min(initial=0))
    if lowest < -1 or indices.max(initial=0) >= len(categories):
        raise ValueError(f"a categorical block of {name} has a code beyond its categories")
    if lowest < 0:
        indices = np.maximum(indices, 0) if member.drop_first else indices + 1
    levels = width + (lowest < 0 or bool(member.drop_first))
    margin = Margin(frozen(indices.astype(code_type(levels))), levels, width)

    # Unless they are in a style of their own, the names need not be made yet.
    if getattr(member, "_colname_format", None) == "{name}[{category}]":
        variable = "factor" if member._colname is None else str(member._colname)
        piece = indicators(margin.codes, categories, variable, member.drop_first)
    else:
        piece = columns_piece(Term((margin,)), member.get_names(), "factor")
    return piece._replace(block=_scaled(margin, scaling, name) if scaling else Term((margin,)))


def _scaled(margin: Margin[Array], scaling: _Scaling, name: str) -> Term[Array]:
    dropped = margin.levels - margin.width
    if not scaling.shift.any():
        return Term((margin,), frozen(np.concatenate([np.zeros(dropped), scaling.scale])[margin.codes, None]))
    _require_room((margin.levels, margin.width), "levels of a factor", name)
    return Term((margin._replace(basis=scaling.applied(np.eye(margin.levels, margin.width, -dropped))),))


def _require_room(shape: tuple[int, int], what: str, name: str) -> None:
    if (nbytes := 8 * shape[0] * shape[1]) > _MOST_FILLED:
        raise ValueError(
            f"{name} shifts {shape[1]:,} {what}, which would fill in {nbytes:,} bytes, and the limit is "
            f"{_MOST_FILLED:,}; pass its unstandardize(), with an intercept"
        )
