"""What follows a product: clip(activation(scale · product + residual_scale · residual + bias))."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._ops.products import fitting_dtype
from gpu_linalg.nn._activations import ACTIVATIONS, activation_name
from gpu_linalg.nn._binding import Labels, as_dense, broadcast_labels

Bounds = tuple[float | None, float | None]
# Finishes, in place, the block of the product that lies at this index of the result.
Finish = Callable[[Array, tuple[Any, ...]], None]


def is_constant(value: object, name: str) -> bool:
    """Whether it is a Python number. Other libraries take `bias=True` to mean that there is one."""
    if isinstance(value, bool):
        raise TypeError(f"{name} must be a number, an array or None, not {value}")
    return type(value) in (int, float, complex)


class Epilogue(NamedTuple):
    terms: tuple[str, ...] = ()  # the names of the call's last operands, in order
    constants: tuple[tuple[str, complex], ...] = ()  # the terms that were given as Python numbers
    activation: str | None = None
    clip: Bounds | None = None
    channel_vectors: tuple[str, ...] = ()  # the terms that run along the result's second dimension

    @property
    def is_empty(self) -> bool:
        return not any(self)

    def terms_of(self, arrays: Sequence[Array], shape: Shape) -> dict[str, Array]:
        """`arrays` are all of the call's operands. Each term gets `shape`, the result's."""
        given = dict(zip(self.terms, arrays[len(arrays) - len(self.terms) :], strict=True))
        for name in self.channel_vectors:
            given[name] = given[name].reshape(-1, *[1] * (len(shape) - 2))
        return {name: np.broadcast_to(array, shape) for name, array in given.items()}

    def on(self, arrays: Sequence[Array], shape: Shape) -> Finish:
        whole = self.terms_of(arrays, shape)
        return lambda block, index: self.apply(block, {name: array[index] for name, array in whole.items()})

    def apply(self, block: Array, arrays: dict[str, Array]) -> None:
        """In place."""
        terms: dict[str, Any] = dict(self.constants) | arrays
        if "scale" in terms:
            block *= terms["scale"]
        if "residual_scale" in terms:
            block += np.multiply(terms["residual"], terms["residual_scale"], dtype=block.dtype)
        elif "residual" in terms:
            block += terms["residual"]
        if "bias" in terms:
            block += terms["bias"]
        if self.activation:
            ACTIVATIONS[self.activation](block)
        if self.clip:
            np.clip(block, *self.clip, out=block)


class BoundEpilogue(NamedTuple):
    epilogue: Epilogue
    operands: list[tuple[Dense, Labels]]
    dtype: np.dtype[Any]  # of the result


def bind_epilogue(
    factors: Sequence[Dense],
    result: tuple[Shape, Labels],
    activation: object,
    clip: object,
    *,
    by_channel: bool = False,
    **terms: Any,
) -> BoundEpilogue:
    """As in NumPy, a Python number does not widen the type of the arrays."""
    shape, labels = result
    constants = {name: value for name, value in terms.items() if is_constant(value, name)}
    arrays = {name: as_dense(v, name) for name, v in terms.items() if v is not None and name not in constants}
    vectors = tuple([name for name, operand in arrays.items() if by_channel and operand.ndim == 1])
    operands: list[tuple[Dense, Labels]] = []
    for name, operand in arrays.items():
        if name in vectors:
            if (own := operand.shape) not in ((1,), shape[1:2]):
                raise ValueError(f"{name} of shape {own} must have one entry for each channel of {shape}")
            operands.append((operand, [None] if own == (1,) else labels[1:2]))
        else:
            operands.append((operand, broadcast_labels(operand, name, labels, shape)))
    dtype = np.result_type(fitting_dtype([*factors, *arrays.values()]), *constants.values())
    epilogue = Epilogue(tuple(arrays), tuple(constants.items()), activation_name(activation), _bounds(clip), vectors)
    if dtype.kind == "c" and (epilogue.activation or epilogue.clip):
        raise ValueError(f"activation and clip need real numbers, but the result is {dtype}")
    return BoundEpilogue(epilogue, operands, dtype)


def _bounds(clip: Any) -> Bounds | None:
    if clip is None:
        return None
    pair = clip.tolist() if isinstance(clip, np.ndarray) else clip
    if not isinstance(pair, tuple | list) or len(pair) != 2 or not all(map(_is_bound, pair)):
        raise ValueError("clip must be a pair (low, high), each a real number or None")
    low, high = (None if bound is None else float(bound) for bound in pair)
    if low is not None and high is not None and low > high:
        raise ValueError(f"clip's low end, {low}, is above its high end, {high}")
    return None if low is None and high is None else (low, high)


def _is_bound(value: object) -> bool:
    return value is None or (isinstance(value, numbers.Real) and not math.isnan(value))
