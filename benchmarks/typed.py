"""Operands, checks and PyTorch's calls for rows in any floating type. Neither side may round float32 to TF32."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import checks, peers
from benchmarks.data import Array

TORCH = "PyTorch"


def normal(shape: tuple[int, ...], dtype: str) -> Array:
    """A period that is prime repeats in no row, and spares drawing every entry."""
    period = np.random.default_rng(shape).standard_normal(min(math.prod(shape), 1_000_003))
    return np.resize(period.astype(dtype), shape)


def near(expected: Array, sample: Array, terms: int, dtype: str) -> checks.Check:
    """For sums of `terms` products of standard normal numbers, in float32 at the least, rounded once."""
    summing = np.finfo(np.promote_types(dtype, np.float32)).eps * 2 * terms
    bound = float(summing + np.finfo(dtype).eps * math.sqrt(terms)) * math.sqrt(expected.size)

    def check(result: Array) -> None:
        if result.dtype != dtype:
            raise checks.WrongResultError(f"expected {dtype}, got {result.dtype}")
        checks.require_small(result[sample] - expected, bound)

    return check


def on_the_card(form: peers.Form, *arrays: Array) -> Callable[[], Any]:
    torch = _torch()
    tensors = [torch.from_numpy(array).cuda() for array in arrays]

    def call() -> Any:
        result = form(*tensors)
        torch.cuda.synchronize()
        return result

    return call


def through_torch(form: peers.Form, *arrays: Array) -> Callable[[], Array]:
    _torch()
    return lambda: peers.through_torch(form, *arrays)


def _torch() -> Any:
    torch = peers.load("torch")
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    return torch
