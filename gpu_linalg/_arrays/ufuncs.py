"""Calling a ufunc on Arrays: where their rows are if that can be done, and otherwise on the host."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpu_linalg._arrays.base import ArrayBase
from gpu_linalg._arrays.on_host import run_on_host
from gpu_linalg._arrays.reductions import UFUNC_REDUCTIONS, spares_rows
from gpu_linalg._arrays.writing import converted, fits, put_result, put_where
from gpu_linalg._operands.entries import NUMERIC_KINDS
from gpu_linalg._operands.handle import Handle
from gpu_linalg._ops.map import elementwise, knows
from gpu_linalg._ops.matmul import matmul

_PYTHON_NUMBERS = (int, float, complex)
_SCALARS = frozenset({bool, *_PYTHON_NUMBERS, *(np.dtype(code).type for code in "?bhilqBHILQefdgFDG")})


def is_plain(value: Any) -> bool:
    """Whether it is numbers and nothing more: a mask, labels or units have rules of their own."""
    kind = type(value)
    if kind is np.ndarray:
        return value.dtype.kind in NUMERIC_KINDS
    return kind in _SCALARS or isinstance(value, Handle)


def plain_operands(values: Sequence[Any]) -> list[Any] | None:
    operands = [np.asarray(value) if type(value) in (list, tuple, range, np.memmap) else value for value in values]
    return operands if all(map(is_plain, operands)) else None


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    """The options are as `__array_ufunc__` gets them: all by name, and `out` as a tuple."""
    result = NotImplemented
    if method == "__call__" and options.keys() <= {"out", "dtype", "casting"}:
        result = _call(ufunc, inputs, **options)
    elif method == "__call__" and options.keys() == {"out", "where"}:
        result = _call_where(ufunc, inputs, options["out"][0], options["where"])
    elif method == "reduce" and ufunc in UFUNC_REDUCTIONS and options.keys() <= {"axis", "keepdims"}:
        result = UFUNC_REDUCTIONS[ufunc](inputs[0], **{"axis": 0, **options})
    if result is not NotImplemented:
        return result
    written = (0,) if method == "at" else ("out",)
    return run_on_host(getattr(ufunc, method), inputs, options, written, _keeps_rows(ufunc, method, inputs, options))


def _call(
    ufunc: np.ufunc,
    inputs: Sequence[Any],
    out: tuple[Any, ...] = (None,),
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    target, operands = out[0], plain_operands(inputs)
    if operands is None or not (ufunc is np.matmul or knows(ufunc)):
        return NotImplemented
    if target is not None and not is_plain(target):
        return NotImplemented
    if dtype is not None or casting != "same_kind":
        types = _loop_types(ufunc, operands, target, dtype, casting)
        if any(each.kind not in NUMERIC_KINDS for each in types):
            return NotImplemented
        operands = [converted(operand, each) for operand, each in zip(operands, types, strict=False)]
    if target is None:
        return _computed(ufunc, operands)
    if isinstance(target, ArrayBase):
        return write_result(ufunc, operands, target, casting)
    if casting != "same_kind":
        return NotImplemented
    _loop_types(ufunc, operands, target, None, casting)
    return _computed(ufunc, operands, out=target)


def _call_where(ufunc: np.ufunc, inputs: Sequence[Any], target: Any, mask: Any) -> Any:
    """Every entry is computed, which only integers may object to, and those under the mask are kept."""
    operands = plain_operands(inputs)
    if not (operands and knows(ufunc) and isinstance(target, ArrayBase) and is_plain(mask)):
        return NotImplemented
    if np.result_type(mask).kind != "b" or not all(fits(np.shape(each), target.shape) for each in (*operands, mask)):
        return NotImplemented
    if _loop_types(ufunc, operands, target, None, "same_kind")[-1].kind not in "bfc":
        return NotImplemented
    put_where(target, mask, converted(elementwise(ufunc, *operands), target.dtype))
    return target


def write_result(ufunc: np.ufunc, operands: Sequence[Any], target: ArrayBase, casting: Any = "same_kind") -> ArrayBase:
    """It is computed apart, so the target keeps its values if that fails, and may be among the operands."""
    result = _computed(ufunc, operands)
    if result.dtype != target.dtype:
        _loop_types(ufunc, operands, target, None, casting)
    if result.shape != target.shape and (ufunc is np.matmul or not fits(result.shape, target.shape)):
        raise ValueError(f"an output of shape {target.shape} cannot hold a result of shape {result.shape}")
    put_result(target, result)
    return target


def _computed(ufunc: np.ufunc, operands: Sequence[Any], out: Any = None) -> Any:
    product: Callable[..., Any] = matmul
    return product(*operands, out=out) if ufunc is np.matmul else elementwise(ufunc, *operands, out=out)


def _loop_types(
    ufunc: np.ufunc, operands: Sequence[Any], target: Any, dtype: Any, casting: Any
) -> tuple[np.dtype[Any], ...]:
    """The types that NumPy would compute in. It raises its own error if a cast is not allowed."""
    given = [type(x) if type(x) in _PYTHON_NUMBERS else np.dtype(getattr(x, "dtype", bool)) for x in operands]
    signature = (*[None] * len(operands), None if dtype is None else np.dtype(dtype))
    out = None if target is None else target.dtype
    return ufunc.resolve_dtypes((*given, out), signature=signature, casting=casting)


def _keeps_rows(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> bool:
    first = inputs[0]
    if method == "__call__" and ufunc.signature is None:
        depth = max(getattr(each, "ndim", 1 if isinstance(each, list | tuple) else 0) for each in inputs)
        return any(isinstance(each, ArrayBase) and each.ndim == depth for each in inputs)
    if not isinstance(first, ArrayBase):
        return False
    if method == "__call__":
        return first.ndim > 1 and ufunc.__name__ != "vecmat" and not options.keys() & {"axis", "axes"}
    return method in ("accumulate", "outer") or spares_rows(first, options.get("axis", 0))
