"""NumPy's reductions of an Array. Each gives NotImplemented for a case that is left to the host."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gpu_linalg._arrays.base import ArrayBase
from gpu_linalg._arrays.writing import converted
from gpu_linalg._ops.reduce import reduced
from gpu_linalg._signals import in_own_context


def total(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    if dtype is not None and np.dtype(dtype).kind not in "iuf":
        return NotImplemented
    return reduced("sum", a, axis, bool(keepdims), None if dtype is None else np.dtype(dtype))


def _reduction(name: str) -> Callable[..., Any]:
    def reduce(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        return reduced(name, a, axis, bool(keepdims))

    return reduce


least, greatest, any_true, all_true = map(_reduction, ("min", "max", "any", "all"))


def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    floating = _floating_type(a) if dtype is None else np.dtype(dtype)
    if floating is None or floating.char not in "df" or not a.size:
        return NotImplemented
    return total(a, axis, None if floating == a.dtype else floating, keepdims=keepdims) / _count(a, axis)


def variance(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    freedom = float(_count(a, axis) - ddof)
    if freedom <= 0 or (centre := mean(a, axis, keepdims=True)) is NotImplemented:
        return NotImplemented
    return reduced("squares", a - centre, axis, bool(keepdims)) / freedom


def deviation(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    square = variance(a, axis, ddof=ddof, keepdims=keepdims)
    return square if square is NotImplemented else np.sqrt(square)


@in_own_context
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    is_array = isinstance(weights, ArrayBase | np.ndarray)
    if not is_array or _floating_type(a) is None or _floating_type(weights) is None:
        return NotImplemented
    if weights.shape == a.shape[:1] and type(axis) is int and axis == 0:
        weights = weights[(slice(None), *[None] * (a.ndim - 1))]
    elif weights.shape != a.shape:
        return NotImplemented
    dtype = np.result_type(_floating_type(a), weights.dtype)
    weights = converted(weights, dtype)
    scale = total(weights, axis, keepdims=keepdims)
    if not scale.all():
        raise ZeroDivisionError("the weights sum to zero")
    with np.errstate(all="ignore"):
        return total(a * weights, axis, keepdims=keepdims) / scale


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return total(converted(a, np.dtype(bool)), axis, keepdims=keepdims)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes, floating = len(_axes(x, axis)), _floating_type(x)
    euclidean = (ord is None and (axis is None or axes in (1, 2))) or (ord, axes) in ((2, 1), ("fro", 2))
    if floating is None or not x.size or not (euclidean or (axes == 1 and ord in (1, np.inf, -np.inf))):
        return NotImplemented
    x = converted(x, floating)
    if euclidean:
        return np.sqrt(reduced("squares", x, axis, bool(keepdims)))
    return reduced("sum" if ord == 1 else "max" if ord > 0 else "min", abs(x), axis, bool(keepdims))


def spares_rows(a: ArrayBase, axis: Any) -> bool:
    """Whether working along `axis` leaves each row to itself."""
    axes = axis if isinstance(axis, tuple) else (axis,)
    return all(isinstance(each, int | np.integer) and each not in (0, -a.ndim) for each in axes)


def _axes(a: Any, axis: Any) -> tuple[int, ...]:
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)


def _count(a: Any, axis: Any) -> int:
    shape = a.shape
    return math.prod([shape[each] for each in _axes(a, axis)])


def _floating_type(a: Any) -> np.dtype[Any] | None:
    """What NumPy takes a mean in, if that is float64 or float32."""
    return np.dtype(np.float64) if a.dtype.kind in "biu" else a.dtype if a.dtype.char in "df" else None


UFUNC_REDUCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: total,
    np.minimum: least,
    np.maximum: greatest,
    np.logical_or: any_true,
    np.logical_and: all_true,
}
