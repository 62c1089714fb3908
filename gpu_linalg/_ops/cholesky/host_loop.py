"""Many small factors by the loop in `host_loop.c`. LAPACK's calls would queue for OpenBLAS's lock."""

import ctypes
import itertools
import math
from ctypes import c_bool, c_int64, c_void_p

import numpy as np

from gpu_linalg._backends.host import native, team
from gpu_linalg._backends.host.layout import Array, DType, address

LARGEST_ORDER = 32  # as in the C file
LEAST_MATRICES = 200


class _Stack(ctypes.Structure):
    """`struct stack`."""

    _fields_ = (("first", c_void_p), ("steps", c_int64 * 3))


class _Factors(ctypes.Structure):
    """`struct factors`."""

    _fields_ = (("a", _Stack), ("out", _Stack), ("order", c_int64), ("failed", c_bool))


def suits(count: int, n: int, dtype: DType) -> bool:
    return n <= LARGEST_ORDER and count >= LEAST_MATRICES and dtype == np.float64 and native.library() is not None


def factorised(a: Array, out: Array) -> bool:
    """False if the loop cannot use the arrays as they lie, or a pivot is not clearly positive and finite."""
    count, n = math.prod(out.shape[:-2]), out.shape[-1]
    source, target = _stack_of(a), _stack_of(out)
    if source is None or target is None or a.shape != out.shape or n > LARGEST_ORDER or np.may_share_memory(a, out):
        return False
    factors = _Factors(source, target, n)
    native.run("factorise_stack", factors, native.cut_for_team(count, n**3 + team.ENTRY_COST * n * n))
    return not factors.failed


def _stack_of(array: Array) -> _Stack | None:
    """None unless its matrices are float64 and evenly spaced."""
    axes = [(size, stride) for size, stride in zip(array.shape[:-2], array.strides, strict=False) if size > 1]
    is_even = all(outer == size * inner for (_, outer), (size, inner) in itertools.pairwise(axes))
    strides = (axes[-1][1] if axes else 0, *array.strides[-2:])
    if not (is_even and array.dtype == np.float64 and array.flags.aligned) or any(each % 8 for each in strides):
        return None
    return _Stack(address(array), tuple(each // 8 for each in strides))
