"""Many small triangular solves by the loop in `host_loop.c`. A call to BLAS for each would outlast its work."""

import ctypes
import math
from ctypes import c_bool, c_int64

import numpy as np

from gpu_linalg._backends.host import native, team
from gpu_linalg._backends.host.layout import Array
from gpu_linalg._ops.native_stacks import Stack, stack_of

LARGEST_ORDER = 64  # as in the C file
# Beyond so many multiplications in a system, trsm's wider instructions make up for its call.
LARGEST_SIZE = 50_000
LEAST_SYSTEMS = 16
# The time of one of the loop's multiplications, in the team's flops.
_PRODUCT_COST = 8


class _Systems(ctypes.Structure):
    """`struct systems`."""

    _fields_ = (
        ("a", Stack),
        ("b", Stack),
        ("out", Stack),
        ("order", c_int64),
        ("sides", c_int64),
        ("unit_diagonal", c_bool),
    )


def solved(a: Array, b: Array, out: Array, *, lower: bool, unit_diagonal: bool = False) -> bool:
    """A⁻¹B, where `b` may be `out`. False, with nothing written, if the loop does not suit these arrays."""
    batch, (n, m) = out.shape[:-2], out.shape[-2:]
    count = math.prod(batch)
    if n > LARGEST_ORDER or n * n * m > LARGEST_SIZE or count < LEAST_SYSTEMS or native.library() is None:
        return False
    a, b = np.broadcast_to(a, (*batch, n, n)), np.broadcast_to(b, out.shape)
    if not lower:
        a, b, out = a[..., ::-1, ::-1], b[..., ::-1, :], out[..., ::-1, :]
    stacks = [stack_of(each) for each in (a, b, out)]
    if None in stacks:
        return False
    cost = _PRODUCT_COST * n * n * m + team.ENTRY_COST * n * (n + 2 * m)
    native.run("solve_stack", _Systems(*stacks, n, m, unit_diagonal), native.cut_for_team(count, cost))
    return True
