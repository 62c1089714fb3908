"""The kernel of `batched_gram`. The weights are the last operand."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import DType, sum_type
from gpu_linalg._loading import load
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.cross.plain import WIDEST_CACHED_INDEX, mirror_index
from gpu_linalg._ops.design.many import ManyGrams
from gpu_linalg._plan.kernel import HostKernel

# A call whose weighted copies of X have no more entries than this is one NumPy expression.
PLAIN_ENTRIES = 2**18


class BatchedGram(HostKernel):
    def __init__(self, grams: ManyGrams) -> None:
        self._form, p = grams.form, grams.shape[1]
        if grams.is_dense and p <= WIDEST_CACHED_INDEX:
            self.plain = functools.partial(_plain, grams.dtype, mirror_index(p))
            self.plain_flops = 2 * p * PLAIN_ENTRIES

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        host = load("gpu_linalg._ops.batched_gram.host")
        return str(host.batched_gram(self._form, operands, results[0]))


def _plain(dtype: DType, lower: Array, x: Array, weights: Array) -> Array:
    wide = sum_type(dtype)
    columns, vectors = x.T.astype(wide, order="C", copy=False), weights.T.astype(wide, order="C", copy=False)
    squares = np.matmul(columns * vectors[:, None], columns.T)
    mirrored: Array = squares.reshape(len(squares), lower.size).take(lower, axis=1)
    return mirrored.astype(dtype, copy=False)
