"""Putting values into an Array, where its rows are."""

from typing import Any

import numpy as np

from gpu_linalg._arrays.base import ArrayBase
from gpu_linalg._operands.protocol import Shape
from gpu_linalg._ops.map import Cast, elementwise


def converted(values: Any, dtype: np.dtype[Any]) -> Any:
    """As NumPy converts what is assigned to an array of this type."""
    if isinstance(values, ArrayBase):
        return values if values.dtype == dtype else elementwise(Cast(dtype), values)
    if isinstance(values, np.generic):  # which, unlike a cast, refuses to make an integer of NaN
        cell = np.empty(1, dtype)
        cell[0] = values
        return cell[0]
    return np.asarray(values, dtype)[()]


def fits(shape: Shape, target: Shape) -> bool:
    """Whether it broadcasts to `target`."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def put_result(target: ArrayBase, result: Any) -> None:
    """`result` fits the target, and nobody else holds it."""
    result = converted(result, target.dtype)
    if isinstance(result, ArrayBase) and result.shape == target.shape:
        _hand_over(target, result)
    else:
        put_where(target, True, result)


def put_where(target: ArrayBase, mask: Any, values: Any) -> None:
    """`values` are of the target's type, and they and the mask fit it."""
    merged = elementwise(np.where, mask, values, target)
    if isinstance(merged, ArrayBase):
        _hand_over(target, merged)
    else:
        with target._written_on_host() as host:
            host[...] = merged


def _hand_over(target: ArrayBase, values: ArrayBase) -> None:
    """A column on the devices is written by making its matrix anew, which costs less than a trip to the host."""
    view, store = target._view, target._writable_store()
    if view is not None and store.shards and target._rows_first and store.array.ndim <= 2:
        rows, *others = view.dimensions
        if rows == (0, 1, len(store.array)) and all(other.length == 1 for other in others):
            whole, flat = target._sharing(False, None), (slice(None), *[0] * len(others))
            if whole.ndim == 1:
                whole._assign(elementwise(Cast(whole.dtype), values._viewed(flat)))
            else:
                is_column = np.arange(whole.shape[1]) == view.starts[1]
                whole._assign(elementwise(np.where, is_column, values._viewed((*flat, None)), whole))
            return
    target._assign(values)
