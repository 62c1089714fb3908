"""Stacks of matrices for the loops in C, which read them through `native_stacks.h`."""

import ctypes
import itertools
from ctypes import c_int64, c_void_p

import numpy as np

from gpu_linalg._backends.host.layout import Array, address


class Stack(ctypes.Structure):
    """`struct stack`."""

    _fields_ = (("first", c_void_p), ("steps", c_int64 * 3))


def stack_of(array: Array) -> Stack | None:
    """None unless its matrices are float64 and evenly spaced."""
    axes = [(size, stride) for size, stride in zip(array.shape[:-2], array.strides, strict=False) if size > 1]
    is_even = all(outer == size * inner for (_, outer), (size, inner) in itertools.pairwise(axes))
    strides = (axes[-1][1] if axes else 0, *array.strides[-2:])
    if not (is_even and array.dtype == np.float64 and array.flags.aligned) or any(each % 8 for each in strides):
        return None
    return Stack(address(array), tuple(each // 8 for each in strides))
