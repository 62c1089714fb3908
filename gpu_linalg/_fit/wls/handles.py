"""Handles through which a fit's products stay on the devices."""

from typing import Any

from gpu_linalg._arrays.array import Array
from gpu_linalg._arrays.design.matrix import Design
from gpu_linalg._arrays.resident import Resident


def keeping_rows(x: Any) -> Any:
    """A resident matrix or design whose rows are on the devices, as an `Array` or a design of them. Any other as it is.

    The result shares the memory of `x`, so it must not be closed.
    """
    if isinstance(x, Design):
        rows = x._held_rows()
        if keeping_rows(rows) is rows:
            return x
        parts = [_as_array(part) if along == "rows" else part for part, along in zip(x._parts, x._alongs, strict=True)]
        return Design(x._rows, x._pieces(parts), x._recipes, x._row_labels, x._transposed)
    is_plain = isinstance(x, Resident) and not x._keeps_rows and not x._transposed
    return _as_array(x) if is_plain and x._store.shards else x


def _as_array(handle: Resident) -> Array:
    return Array(handle._store, handle._transposed, handle._view)
