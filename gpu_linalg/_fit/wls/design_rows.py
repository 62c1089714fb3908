"""The passes over a design's rows, which expand no more than a block of them at a time."""

import functools
from typing import Any

import numpy as np

from gpu_linalg._fit.wls.blocks import block_rows
from gpu_linalg._fit.wls.rows import HostPass, LocalRows, Result, as_columns, on_host
from gpu_linalg._operands.design.blocks import Block, SparseRows, Term, put_together
from gpu_linalg._operands.design.expanding import expanded
from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.cross import crossprod
from gpu_linalg._ops.matmul import matmul


class Expandable:
    """A design on the host, which gives rows as an array does."""

    def __init__(self, design: Blocks) -> None:
        self.blocks: list[Block[Array]] = put_together(design._form, list(map(on_host, design._parts)))
        self.shape = design._rows, design._width

    def __getitem__(self, rows: Array) -> Array:
        return expanded([_rows_of(block, rows) for block in self.blocks], len(rows))

    def is_finite(self) -> bool:
        n, step = self.shape[0], block_rows(self.shape[1])
        return all(np.isfinite(self[np.arange(start, min(start + step, n))]).all() for start in range(0, n, step))


class DesignRows(LocalRows):
    """`x` is a design that is not transposed."""

    def on_host(self, function: HostPass[Result]) -> list[Result]:
        return [function(Expandable(self._x), as_columns(on_host(self._y)), on_host(self._weights))]

    def times(self, vectors: Array) -> Array:
        """XV, with zeros in the rows that have no weight."""
        return self._counted(matmul(self._x, vectors))

    def sizes_of_terms(self, vectors: Array) -> Array:
        """|X||V|, likewise."""
        return self._counted(matmul(self._magnitudes, np.abs(vectors)))

    def weighted_cross(self, columns: Array) -> Array:
        return np.asarray(crossprod(self._x, columns, on_host(self._weights)))

    @functools.cached_property
    def _magnitudes(self) -> Blocks:
        """Only parts that have a negative entry are copied, which codes never do."""
        parts = [_absolute(on_host(part)) for part in self._x._parts]
        return Blocks(self.shape[0], put_together(self._x._form, parts), self._x._names)

    def _counted(self, product: Any) -> Array:
        values: Array = on_host(product)
        return values if self._weights is None else np.where(on_host(self._weights)[:, None] != 0, values, 0.0)


def _rows_of(block: Block[Array], rows: Array) -> Block[Array]:
    if isinstance(block, Term):
        return block.with_parts(lambda part, along: part[rows] if along == "rows" else part)
    starts = block.starts[rows].astype(np.intp) - block.starts[0]
    lengths = (block.stops[rows] - block.starts[rows]).astype(np.intp)
    stops = np.cumsum(lengths)
    entries = np.repeat(starts - (stops - lengths), lengths) + np.arange(lengths.sum())
    return SparseRows(stops - lengths, stops, block.columns[entries], block.values[entries], block.width)


def _absolute(part: Array) -> Array:
    if part.min(initial=0) >= 0:
        return part
    sizes: Array = np.abs(part)
    return sizes.view(f"u{part.itemsize}") if part.dtype.kind == "i" else sizes  # 128 is no int8
