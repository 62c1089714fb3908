"""The activations. Each works in place on a block of real numbers, and keeps NaN."""

import math
from collections.abc import Callable

import numpy as np

from gpu_linalg._loading import load
from gpu_linalg._operands.protocol import Array

Activation = Callable[[Array], object]

# Below this both forms of GELU are zero in every type, and -inf would give -inf × 0.
_GELU_FLOOR = -1e3
_TANH_FACTOR, _TANH_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


def _relu(block: Array) -> None:
    np.maximum(block, 0, out=block)


def _sigmoid(block: Array) -> None:
    np.exp(np.negative(block, out=block), out=block)
    block += 1
    np.reciprocal(block, out=block)


def _gelu(block: Array) -> None:
    np.maximum(block, _GELU_FLOOR, out=block)
    block *= load("scipy.special").ndtr(block if block.dtype.char in "fd" else block.astype(np.float64))


def _gelu_tanh(block: Array) -> None:
    """(1 + tanh u) / 2 is the sigmoid of 2u, which keeps its digits in the left tail."""
    np.maximum(block, _GELU_FLOOR, out=block)
    gate = np.square(block, out=np.empty_like(block))  # an array, even with no dimensions
    gate *= _TANH_FACTOR * _TANH_CUBIC
    gate += _TANH_FACTOR
    gate *= block
    _sigmoid(gate)
    block *= gate


ACTIVATIONS: dict[str, Activation] = {
    "relu": _relu,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "sigmoid": _sigmoid,
    "exp": lambda block: np.exp(block, out=block),
}


def activation_name(value: object) -> str | None:
    if value is None:
        return None
    name = value.strip().lower().replace("-", "_") if isinstance(value, str) else None
    if name not in ACTIVATIONS:
        raise ValueError(f"activation must be None or one of {', '.join(map(repr, ACTIVATIONS))}, not {value!r}")
    return name
