"""A call, or part of one, on the CPU."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._plan.call import Call

PLAIN_KERNEL = "NumPy"

# No GPU reports overflow or NaN, so no route does. Entering a copy of this costs far less than `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


def plain_function(call: Call) -> Callable[..., Any] | None:
    """The call's own NumPy form, where that is the better or the only way."""
    kernel = call.kernel
    return kernel.plain if call.flops <= kernel.plain_flops and not (call.is_empty and kernel.device_types) else None


def fresh_result(shape: Shape, dtype: np.dtype[Any], order: str) -> Array:
    if order == "F" and len(shape) > 1:
        return np.empty((*shape[:-2], shape[-1], shape[-2]), dtype).mT
    return np.empty(shape, dtype)


def compute(call: Call, arrays: Sequence[Array], target: Array) -> str:
    if call.is_empty:
        target[...] = 0
        return ""
    return call.kernel.on_host(arrays, [target])
