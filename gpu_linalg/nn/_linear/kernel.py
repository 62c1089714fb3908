"""A finished product, on each route. The epilogue's arrays are the last operands."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray, DType, sum_type
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.kernel import Random
from gpu_linalg.nn._binding import LayerKernel
from gpu_linalg.nn._ending import Ending
from gpu_linalg.nn._epilogue import Epilogue
from gpu_linalg.nn._linear import device
from gpu_linalg.nn._linear.host import StoredMatrix, blocked_product
from gpu_linalg.nn._spot_check import Index, sample_is_right


class FinishedProduct(LayerKernel):
    def __init__(self, epilogue: Epilogue, dtype: DType, entries: int) -> None:
        self._epilogue, self.scratch = epilogue, device.scratch_bytes(entries, dtype)
        self.plain = functools.partial(_plain, epilogue, dtype, sum_type(dtype))

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        (x, weight, *_), (out,) = operands, results
        finish = self._epilogue.on(operands, out.shape)
        if weight.ndim == 2:
            blocked_product(x, StoredMatrix(weight), out, finish)
        else:
            column = StoredMatrix(weight[:, None])
            blocked_product(x, column, out[..., None], lambda block, at: finish(block[..., 0], at[:-1]))
        return self.foreseen_on_host()

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        (x, weight, *_), (out,) = operands, results
        return device.linear(blas, x, weight, out, Ending.of(self._epilogue, operands, out.shape))

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: Random) -> bool:
        x, weight = operands[:2]

        def factors(index: Index) -> tuple[Array, Array]:
            return x[index[: x.ndim - 1]], weight.T[index[x.ndim - 1 :]]

        return sample_is_right(factors, len(weight), self._epilogue, operands, results[0], random)

    def foreseen_on_host(self) -> str:
        return "blocked gemm with its epilogue"


def _plain(epilogue: Epilogue, dtype: DType, working: DType, x: Array, weight: Array, *terms: Array) -> Any:
    product = np.matmul(x, weight, dtype=working, order="C")
    block = product if product.ndim else product[None]
    epilogue.apply(block, dict(zip(epilogue.terms, terms, strict=True)))
    result = block.astype(dtype, copy=False)
    return result if product.ndim else result[0]
