"""What the operations see of a design."""

from collections.abc import Sequence
from typing import Any

from gpu_linalg._operands.design.blocks import Block, taken_apart


class Blocks:
    """Its parts are NumPy arrays, or handles if it is resident. It never changes."""

    def __init__(self, rows: int, blocks: Sequence[Block[Any]], names: Sequence[str], transposed: bool = False) -> None:
        """`names` has one for each block, for errors."""
        self._rows, self._names, self._transposed = rows, tuple(names), transposed
        self._form, self._parts, self._alongs = taken_apart(blocks)
        self._width = sum([block.width for block in blocks])
