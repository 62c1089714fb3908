"""A call, or part of one, on the CPU."""

import contextvars
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import DType
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._plan.call import Call

# No GPU reports overflow or NaN, so no route does. Entering a copy of this costs far less than `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


def fresh_result(shape: Shape, dtype: DType, order: str) -> Array:
    if order == "F" and len(shape) > 1:
        return np.empty((*shape[:-2], shape[-1], shape[-2]), dtype).mT
    return np.empty(shape, dtype)


def forms_of_results(call: Call) -> list[tuple[Shape, DType, str]]:
    """The arguments of `fresh_result` for each."""
    pairs = zip(call.geometry.results, call.results, strict=True)
    return [(call.geometry.shape_of(axes), result.dtype, result.order) for axes, result in pairs]


def returned(targets: Sequence[Array], out: Any) -> Any:
    """What the caller gets: scalars where NumPy gives them, and a tuple of several results."""
    first = out if out is not None else targets[0] if targets[0].ndim else targets[0][()]
    return first if len(targets) == 1 else (first, *[target if target.ndim else target[()] for target in targets[1:]])


def compute(call: Call, arrays: Sequence[Any], targets: Sequence[Array]) -> str:
    if call.is_empty:
        for target in targets:
            target[...] = 0
        return ""
    return QUIET.copy().run(call.kernel.on_host, arrays, targets)
