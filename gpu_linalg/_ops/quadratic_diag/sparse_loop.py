"""diag(XAXᵀ) of a CSR matrix with short rows, by the loop in `sparse_loop.c`."""

import ctypes
from ctypes import c_void_p
from typing import Any

import numpy as np

from gpu_linalg._backends.host import native, team
from gpu_linalg._backends.host.layout import Array, address, ceil_div, spans
from gpu_linalg._ops import native_rows

# Ctrl-C would wait too long for a block of longer rows.
LONGEST_ROW = 360
# In the team's flops.
_PAIR_COST = 40


class _Forms(ctypes.Structure):
    """`struct forms`."""

    _fields_ = (("x", native_rows.Rows), ("a", c_void_p), ("out", c_void_p))


def filled(x: Any, a: Array, out: Array) -> bool:
    """False if the loop cannot read A as it lies, or does not suit X."""
    n, p = x.shape
    is_readable = a.shape == (p, p) and a.dtype == np.float64 and a.flags.c_contiguous and a.flags.aligned
    if not (is_readable and native.library() and x.nnz and native_rows.checked_longest_row(x) <= LONGEST_ROW):
        return False
    cost = _PAIR_COST * x.nnz * (x.nnz // n + 2)
    threads = team.threads_for(cost)
    ranges = spans(n, ceil_div(n, team.tasks_for(cost, threads)))

    def task(index: int) -> None:
        for rows, block in native_rows.blocks_of(x, ranges[index]):
            forms = np.empty(rows.stop - rows.start)
            native.run_here("sparse_forms", _Forms(block, address(a), address(forms)), len(forms))
            out[rows] = forms

    team.run(task, len(ranges), threads)
    return True
