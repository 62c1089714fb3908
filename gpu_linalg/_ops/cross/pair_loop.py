"""The pairs of some sparse rows by the loop in `pair_loop.c`, on this thread."""

import ctypes
from ctypes import c_bool, c_void_p
from typing import Any

import numpy as np

from gpu_linalg._backends.host import native
from gpu_linalg._backends.host.layout import address
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops import native_rows


class _Pairs(ctypes.Structure):
    """`struct pairs`."""

    _fields_ = (("x", native_rows.Rows), ("weights", c_void_p), ("total", c_void_p), ("both_triangles", c_bool))


def summed_pairs(x: Any, weights: Array | None, both_triangles: bool, within: slice) -> Array:
    """In float64, for a result of `as_rows` whose indices have been checked."""
    total = np.zeros((x.shape[1], x.shape[1]))
    for rows, block in native_rows.blocks_of(x, within):
        factors = None if weights is None else np.require(weights[rows], np.float64, ["C", "A"])
        pairs = _Pairs(block, None if factors is None else address(factors), address(total), both_triangles)
        native.run_here("add_pairs", pairs, rows.stop - rows.start)
    return total
