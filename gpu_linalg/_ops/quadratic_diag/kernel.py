"""diag(XAXᵀ) of dense operands, on each route."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import FLOAT16, DeviceArray, DType
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.quadratic_diag import device, host
from gpu_linalg._ops.spot_checks import (
    BLOCK_ELEMENTS,
    TINY,
    within_rounding,
)
from gpu_linalg._plan.kernel import Kernel, Random


class QuadraticDiag(Kernel):
    replayable = True

    def __init__(self, n: int, p: int, dtype: DType) -> None:
        # In float16 XA would be rounded, where the kernel keeps it in float32.
        self.plain = None if dtype == FLOAT16 else functools.partial(host.in_numpy, dtype)
        self.scratch = device.scratch_bytes(n, p)

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        return host.quadratic_diag(operands[0], operands[1], results[0])

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        return device.quadratic_diag(blas, operands[0], operands[1], results[0])

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: Random) -> bool:
        """No vector can probe a diagonal, so a random sample of rows is computed again."""
        (x, a), (result,) = operands, results
        n, p = x.shape
        chosen = random.choice(n, min(n, max(BLOCK_ELEMENTS // (4 * p), 16)), replace=False)
        sample, a = x[chosen].astype(np.float64), a.astype(np.float64, copy=False)
        size = ((np.abs(sample) @ np.abs(a) + p * TINY) * np.abs(sample)).sum(axis=1)
        return within_rounding(result[chosen], (sample @ a * sample).sum(axis=1), size + p * TINY, 2 * p)
