"""Rows of X by their numbers, as a matrix that BLAS can read."""

import numpy as np

from gpu_linalg._backends.host.layout import Array, DType
from gpu_linalg._backends.host.scratch import Scratch
from gpu_linalg._ops.design.compact import Compact


def gathered(x: Array | Compact, rows: Array, dtype: DType, buffer: Scratch) -> Array:
    """`take` is several times quicker than indexing, but would first copy all of an array that is not in C order."""
    shape = len(rows), x.shape[1]
    if isinstance(x, np.ndarray) and x.dtype == dtype and x.flags.aligned:
        if x.flags.c_contiguous:
            return x.take(rows, 0, buffer.shaped(shape, dtype), "clip")
        if x.flags.f_contiguous:
            return x.T.take(rows, 1, buffer.shaped(shape[::-1], dtype), "clip").T
    return buffer.readable(x[rows], dtype)


def gathered_weights(weights: Array | None, rows: Array) -> Array | None:
    if weights is None:
        return None
    return weights.take(rows, mode="clip") if weights.flags.c_contiguous and weights.flags.aligned else weights[rows]
