"""The passes over a design's rows, which expand no more than a block of them at a time."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpu_linalg._fit.wls.blocks import block_rows
from gpu_linalg._fit.wls.handles import keeping_rows
from gpu_linalg._fit.wls.passes import HostPass, Result
from gpu_linalg._fit.wls.rows import LocalRows, as_columns, on_host
from gpu_linalg._operands.design.blocks import Block, put_together
from gpu_linalg._operands.design.expanding import expanded, rows_of
from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.matmul import matmul


class Expandable:
    """A design on the host, which gives rows as an array does."""

    def __init__(self, design: Blocks) -> None:
        self.blocks: list[Block[Array]] = put_together(design._form, list(map(on_host, design._parts)))
        self.shape = design._rows, design._width

    def __getitem__(self, rows: Array) -> Array:
        return expanded([rows_of(block, rows) for block in self.blocks], len(rows))

    def is_finite(self) -> bool:
        n, step = self.shape[0], block_rows(self.shape[1])
        return all(np.isfinite(self[np.arange(start, min(start + step, n))]).all() for start in range(0, n, step))


class DesignRows(LocalRows):
    """`x` is a design that is not transposed."""

    def on_host(self, function: HostPass[Result]) -> list[Result]:
        return [function(Expandable(self._x), as_columns(on_host(self._y)), on_host(self._weights))]

    def _sizes_of_terms(self, vectors: Array) -> Iterator[Any]:
        """|X||V| itself, since a design's parts are small enough to copy."""
        yield self._counted(matmul(self._magnitudes, np.abs(vectors)))

    @functools.cached_property
    def _magnitudes(self) -> Any:
        """Only parts that have a negative entry are copied, which codes never do."""
        given = [on_host(part) for part in self._x._parts]
        parts = list(map(_absolute, given))
        if all(map(operator.is_, parts, given)):
            return keeping_rows(self._x)
        return Blocks(self.shape[0], put_together(self._x._form, parts), self._x._names)


def _absolute(part: Array) -> Array:
    if part.min(initial=0) >= 0:
        return part
    sizes: Array = np.abs(part)
    return sizes.view(f"u{part.itemsize}") if part.dtype.kind == "i" else sizes  # 128 is no int8
