"""NumPy's functions that are made of elementwise steps. Each gives NotImplemented for a case left to the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_linalg._arrays.base import ArrayBase
from gpu_linalg._arrays.ufuncs import plain_operands
from gpu_linalg._arrays.writing import converted, fits, put_where
from gpu_linalg._operands.entries import NUMERIC_KINDS
from gpu_linalg._ops.map import Cast, elementwise
from gpu_linalg._ops.matmul import matmul
from gpu_linalg._signals import in_own_context


def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    operands = plain_operands((condition, x, y))
    return elementwise(np.where, *operands) if operands else NotImplemented


def clip(a: Any, a_min: Any = ..., a_max: Any = ..., *, min: Any = None, max: Any = None) -> Any:
    if a_min is ... and a_max is ...:
        a_min, a_max = min, max
    elif min is not None or max is not None:
        return NotImplemented
    operands = plain_operands([each for each in (a, a_min, a_max) if each is not None])
    if not operands or len(operands) == 1:
        return NotImplemented
    if len(operands) == 3:
        return elementwise(np.clip, *operands)
    if np.result_type(operands[0]).kind in "iu" and type(operands[1]) is int:
        limits = np.iinfo(np.result_type(operands[0]))
        if not limits.min <= operands[1] <= limits.max:  # which clip allows, and maximum does not
            return NotImplemented
    return elementwise(np.minimum if a_min is None else np.maximum, *operands)


def dot(a: Any, b: Any) -> Any:
    operands = plain_operands((a, b))
    if not operands or not all(getattr(each, "ndim", 0) in (1, 2) for each in operands):
        return NotImplemented
    return matmul(operands[0], operands[1])


def astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    dtype = np.dtype(dtype)
    if dtype.kind not in NUMERIC_KINDS or not x.ndim:
        return NotImplemented
    return x if dtype == x.dtype and not copy else elementwise(Cast(dtype), x)


def copy(a: Any) -> Any:
    return astype(a, a.dtype)


def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    dtype = a.dtype if dtype is None else np.dtype(dtype)
    if dtype.kind not in NUMERIC_KINDS or not a.ndim or np.ndim(fill_value):
        return NotImplemented
    fill = np.full((), fill_value, dtype)[()]
    return elementwise(np.where, a, fill, fill)


def _filled_with(value: int) -> Callable[..., Any]:
    def filled_like(a: Any, dtype: Any = None) -> Any:
        return full_like(a, value, dtype)

    return filled_like


zeros_like, ones_like = _filled_with(0), _filled_with(1)


def copyto(dst: Any, src: Any) -> Any:
    if not isinstance(dst, ArrayBase) or not isinstance(src, ArrayBase | np.ndarray):
        return NotImplemented
    if not np.can_cast(src.dtype, dst.dtype, "same_kind") or not fits(src.shape, dst.shape):
        return NotImplemented
    put_where(dst, True, converted(src, dst.dtype))
    return None


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind != "f" or not x.ndim:
        return NotImplemented
    largest, number = np.finfo(x.dtype).max, x.dtype.type
    result = np.where(np.isnan(x), number(nan), x)
    result = np.where(x == np.inf, largest if posinf is None else number(posinf), result)
    return np.where(x == -np.inf, -largest if neginf is None else number(neginf), result)


@in_own_context
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    operands = plain_operands((a, b, rtol, atol))
    if not operands:
        return NotImplemented
    a, b, rtol, atol = operands
    if np.result_type(b).kind in "biu":
        b = b * 1.0
    with np.errstate(invalid="ignore"):
        close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    close = isclose(a, b, rtol, atol, equal_nan)
    return close if close is NotImplemented else bool(close.all())


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    operands = plain_operands((a1, a2))
    if not operands or not all(hasattr(each, "shape") for each in operands):
        return NotImplemented
    a, b = operands
    return a.shape == b.shape and bool(((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b).all())
