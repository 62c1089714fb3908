"""The gathered matrix on the host, a block at a time."""

from typing import NamedTuple

import numpy as np

from gpu_linalg._backends.device.array import DType
from gpu_linalg._backends.host import scratch
from gpu_linalg._operands.protocol import Array


class GatheredMatrix(NamedTuple):
    """Every sum of two offsets is known to lie within `data`."""

    data: Array
    row_offsets: Array
    col_offsets: Array

    def is_readable(self, dtype: DType) -> bool:
        return False

    def block(self, rows: slice, columns: slice, dtype: DType, buffer: scratch.Scratch) -> Array:
        down, across = self.row_offsets[rows].astype(np.intp), self.col_offsets[columns].astype(np.intp)
        index = np.add(down[:, None], across, out=buffer.shaped((len(down), len(across)), np.dtype(np.intp)))
        # `take` is the quicker, but would first copy all of any other `data`.
        values = self.data.take(index, mode="clip") if self.data.flags.carray else self.data[index]
        return np.asarray(values.astype(dtype, copy=False))
