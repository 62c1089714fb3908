"""What the operations see of a design."""

from collections.abc import Hashable, Sequence
from typing import Any

from gpu_linalg._memory.row_sizes import Offsets
from gpu_linalg._operands.design.blocks import Block, SparseRows, taken_apart
from gpu_linalg._operands.handle import Handle


class Blocks:
    """Its parts are NumPy arrays, or handles if it is resident. It never changes."""

    _row_labels: Any = None  # for `origin_of`, if its rows came with labels

    def __init__(self, rows: int, blocks: Sequence[Block[Any]], names: Sequence[str], transposed: bool = False) -> None:
        """`names` has one for each block, for errors."""
        self._rows, self._names, self._transposed = rows, tuple(names), transposed
        self._form, self._parts, self._alongs = taken_apart(blocks)
        self._width = sum([block.width for block in blocks])
        self._key_on_host: str | None = None
        self._handles: list[Handle] = []

    def __getstate__(self) -> dict[str, Any]:
        """A copy's parts may have other strides."""
        return {**vars(self), "_key_on_host": None, "_handles": []}

    def _column_names(self) -> Sequence[str]:
        """Empty if it has none."""
        return ()

    def _key(self) -> Hashable:
        """All that a plan for it depends on. Text keeps its hash, so a design on the host is found at once."""
        if self._key_on_host is None:
            arrays = [type(part) if isinstance(part, Handle) else _layout_of(part) for part in self._parts]
            self._handles = [part for part in self._parts if isinstance(part, Handle)]
            self._key_on_host = repr((self._rows, self._form, arrays)) + "".join(map(self._row_lengths, self._form))
        if not self._handles:
            return self._key_on_host
        return self._key_on_host, *[(part._store.signature, part._transposed, part._view) for part in self._handles]

    def _row_lengths(self, block: Block[int]) -> str:
        """As far as they shape a plan's stripes."""
        if not isinstance(block, SparseRows):
            return ""
        parts = self._parts[block.starts], self._parts[block.values]
        starts, values = [part._store.array if isinstance(part, Handle) else part for part in parts]
        return Offsets(starts, len(values)).marks()[1].decode("latin-1")


def _layout_of(array: Any) -> Hashable:
    return array.shape, array.strides, array.dtype.str
