"""A call, or part of one, on the CPU."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.host import HostBlas
from gpu_linalg._plan.call import Array, Call
from gpu_linalg._plan.geometry import Shape

# Below this, NumPy is done before a foreign call to BLAS has been set up.
_PLAIN_FLOPS = 200_000
PLAIN_KERNEL = "NumPy"

# No GPU reports overflow or NaN, so no route does. Entering a copy of this costs far less than `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")

_BLAS = HostBlas()


def plain_function(call: Call) -> Callable[..., Any] | None:
    """The call's own NumPy form, where that is the better or the only way."""
    return call.plain if call.is_sparse or (call.flops <= _PLAIN_FLOPS and not call.is_empty) else None


def fresh_result(shape: Shape, dtype: np.dtype[Any], order: str) -> Array:
    if order == "F" and len(shape) > 1:
        return np.empty((*shape[:-2], shape[-1], shape[-2]), dtype).mT
    return np.empty(shape, dtype)


def compute(call: Call, arrays: Sequence[Array], target: Array) -> str:
    if call.is_empty:
        target[...] = 0
        return ""
    name = call.kernel(_BLAS, arrays, target)
    if call.symmetric:
        _BLAS.mirror(target)
    return name
