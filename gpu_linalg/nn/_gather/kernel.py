"""A gathered product, on each route. The epilogue's arrays follow the four operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.kernel import Random
from gpu_linalg.nn._binding import LayerKernel
from gpu_linalg.nn._ending import Ending
from gpu_linalg.nn._epilogue import Epilogue
from gpu_linalg.nn._gather.device import gathered_product
from gpu_linalg.nn._gather.host import GatheredMatrix
from gpu_linalg.nn._linear.host import blocked_product
from gpu_linalg.nn._spot_check import Index, sample_is_right


class GatheredProduct(LayerKernel):
    def __init__(self, epilogue: Epilogue, scratch: tuple[int, int]) -> None:
        self._epilogue, self.scratch = epilogue, scratch

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        (out,) = results
        blocked_product(operands[0], GatheredMatrix(*operands[1:4]), out, self._epilogue.on(operands, out.shape))
        return self.foreseen_on_host()

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        (out,) = results
        return gathered_product(blas, operands, out, Ending.of(self._epilogue, operands, out.shape))

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: Random) -> bool:
        a, data, rows, columns = operands[:4]

        def factors(index: Index) -> tuple[Array, Array]:
            return a[index[:-1]], data[columns[index[-1], None].astype(np.intp) + rows.astype(np.intp)]

        return sample_is_right(factors, len(rows), self._epilogue, operands, results[0], random)

    def foreseen_on_host(self) -> str:
        return "gathered tiles into gemm"
