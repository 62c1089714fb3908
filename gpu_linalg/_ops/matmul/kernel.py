"""A product of dense operands, on each route."""

from collections.abc import Callable, Sequence
from typing import Any

from gpu_linalg._backends.device.array import FLOAT16, FLOATS, DeviceArray, DType
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.device.protocol import COMPILER
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.matmul import device, host
from gpu_linalg._ops.spot_checks import (
    is_product,
)
from gpu_linalg._plan.kernel import Kernel, Random


class Product(Kernel):
    device_types, replayable = FLOATS, True

    def __init__(self, plain: Callable[..., Any], dtype: DType) -> None:
        self.plain, self.library = plain, COMPILER if dtype == FLOAT16 else ""

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        return host.product(operands[0], operands[1], results[0])

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        return device.product(blas, operands[0], operands[1], results[0])

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: Random) -> bool:
        (a, b), (result,) = operands, results
        if b.ndim == 1:
            b, result = b[:, None], result[..., None]
        if a.ndim == 1:
            a, result = a[None], result[..., None, :]
        return is_product(a, None, b, result, random)
