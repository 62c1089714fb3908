"""The pairs of some sparse rows by the loop in `pair_loop.c`, on this thread."""

import ctypes
from ctypes import c_bool, c_int64, c_void_p
from typing import Any

import numpy as np

from gpu_linalg._backends.host import native, team
from gpu_linalg._backends.host.layout import address, spans
from gpu_linalg._operands.protocol import Array

# So that what has to be converted stays small, and Ctrl-C waits for few pairs.
ENTRIES_AT_ONCE = 2**17


class _Pairs(ctypes.Structure):
    """`struct pairs`."""

    _fields_ = (
        *[(name, c_void_p) for name in ("starts", "columns", "values", "weights", "total")],
        ("width", c_int64),
        ("wide_columns", c_bool),
        ("both_triangles", c_bool),
    )


def summed_pairs(x: Any, weights: Array | None, both_triangles: bool, within: slice) -> Array:
    """In float64, for a result of `as_rows` whose indices have been checked."""
    n, p = x.shape
    total, (start, stop, _) = np.zeros((p, p)), within.indices(n)
    for span in spans(stop - start, ENTRIES_AT_ONCE // (x.nnz // n + 1)):
        team.checkpoint()
        rows = slice(start + span.start, start + span.stop)
        starts = x.indptr[rows.start : rows.stop + 1].astype(np.int64)
        stored = slice(starts[0], starts[-1])
        starts -= starts[0]
        is_wide = x.indices.dtype != np.int32
        columns = np.require(x.indices[stored], np.int64 if is_wide else np.int32, ["C", "A"])
        values = np.require(x.data[stored], np.float64, ["C", "A"])
        factors = None if weights is None else np.require(weights[rows], np.float64, ["C", "A"])
        addresses = [None if each is None else address(each) for each in (starts, columns, values, factors, total)]
        count = len(starts) - 1
        native.run("add_pairs", _Pairs(*addresses, p, is_wide, both_triangles), native.Cut(count, count))
    return total
