"""What NumPy needs of an Array in order to print it."""

from typing import cast

import numpy as np

from gpu_linalg._arrays.base import ArrayBase
from gpu_linalg._operands.protocol import Array as HostArray


def printed_values(a: ArrayBase) -> HostArray:
    """An array that prints as `a` would. Of a long one, only the rows at the two ends are real."""
    options, shape = np.get_printoptions(), a._host_view().shape
    edge, axis = options["edgeitems"], 0 if a._rows_first else -1
    if not shape or a._host_view().size <= options["threshold"] or not 0 < 2 * edge < shape[axis]:
        return a._current_values()
    rows = a if a._rows_first else a.T
    values = np.empty(rows.shape, a.dtype)  # pages that are never touched take no memory
    for end in (slice(edge), slice(-edge, None)):
        values[end] = cast(ArrayBase, rows._viewed(end))._few_values()
    return values if a._rows_first else values.T
