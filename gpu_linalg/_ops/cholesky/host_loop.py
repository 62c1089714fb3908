"""Many small factors by the loop in `host_loop.c`. LAPACK's calls would queue for OpenBLAS's lock."""

import ctypes
import math
from ctypes import c_bool, c_int64

import numpy as np

from gpu_linalg._backends.host import native, team
from gpu_linalg._backends.host.layout import Array, DType
from gpu_linalg._ops.native_stacks import Stack, stack_of

LARGEST_ORDER = 32  # as in the C file
LEAST_MATRICES = 200


class _Factors(ctypes.Structure):
    """`struct factors`."""

    _fields_ = (("a", Stack), ("out", Stack), ("order", c_int64), ("failed", c_bool))


def suits(count: int, n: int, dtype: DType) -> bool:
    return n <= LARGEST_ORDER and count >= LEAST_MATRICES and dtype == np.float64 and native.library() is not None


def factorised(a: Array, out: Array) -> bool:
    """False if the loop cannot use the arrays as they lie, or a pivot is not clearly positive and finite."""
    count, n = math.prod(out.shape[:-2]), out.shape[-1]
    source, target = stack_of(a), stack_of(out)
    if source is None or target is None or a.shape != out.shape or n > LARGEST_ORDER or np.may_share_memory(a, out):
        return False
    factors = _Factors(source, target, n)
    native.run("factorise_stack", factors, native.cut_for_team(count, n**3 + team.ENTRY_COST * n * n))
    return not factors.failed
