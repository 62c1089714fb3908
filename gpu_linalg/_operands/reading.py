"""Turning what users pass into operands, and refusing what is not numbers."""

import numbers
import sys
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike

from gpu_linalg._backends.dlpack import place_of
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.handle import Handle
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._operands.sparse import Sparse

_NUMERIC_KINDS = "biufc"
_KIND_NAMES = {"U": "text", "S": "text", "T": "text", "M": "dates", "m": "durations", "V": "records"}


class _SparseMatrix(Protocol):
    def toarray(self) -> Any: ...


class DeviceTensor(Protocol):
    def __dlpack_device__(self) -> Any: ...


Matrixlike = ArrayLike | Handle | _SparseMatrix


def as_operand(value: Any, name: str) -> Dense | Sparse:
    """NumPy arrays of numbers are viewed, never copied."""
    if type(value) is np.ndarray and value.dtype.kind in _NUMERIC_KINDS:
        return Dense(value)
    if isinstance(value, Handle):
        return value._operand()
    if isinstance(value, Dense | Sparse):
        return value
    # A library that is not imported yet cannot have made the value.
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value):
        return Sparse(value)
    return Dense(_as_numbers(value, name))


def as_out(out: Any, shape: Shape, dtype: np.dtype[Any]) -> Dense | None:
    if out is None:
        return None
    if isinstance(out, np.ndarray) and not isinstance(out, np.ma.MaskedArray):
        operand = Dense(np.asarray(out))
    elif isinstance(out, Handle):
        operand = out._operand()
    elif isinstance(out, Dense):
        operand = out
    else:
        raise TypeError(f"out must be a NumPy array or a Resident, not {type(out).__name__}")
    array = operand.array
    if array.shape != shape:
        raise ValueError(f"out has shape {array.shape}, but the result has shape {shape}")
    if array.dtype != dtype and not (
        array.dtype.kind in _NUMERIC_KINDS and np.can_cast(dtype, array.dtype, "same_kind")
    ):
        raise TypeError(f"out has type {array.dtype}, which cannot hold a result of type {dtype}")
    if operand.store is not None and not operand.store.owned:
        raise ValueError("out borrows its array; make it with zeros(), empty() or resident(x, copy=True)")
    if not array.flags.writeable and not operand.bare:
        raise ValueError("out is read-only")
    return operand


def _as_numbers(value: Any, name: str) -> Array:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} is a masked array with masked entries; drop or fill them first")
    if not isinstance(value, Handle) and place_of(value):
        raise TypeError(f"{name} is on a GPU; pass gpu_linalg.resident({name}), which uses it where it is")
    if pandas := sys.modules.get("pandas"):
        if isinstance(value, pandas.DataFrame):
            return _frame_as_numbers(value, name)
        if isinstance(value, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
            return np.asarray(value.to_numpy(dtype=_column_dtype(value, name)))
    if isinstance(value, list | tuple) and not set(map(type, value)) <= {float, int}:
        # np.asarray would drop the masks and categories of the rows.
        value = [row if isinstance(row, numbers.Number) else _as_numbers(row, name) for row in value]
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths") from None
    if array.dtype.kind == "O":
        return array.astype(_object_dtype(array, name))
    if array.dtype.kind not in _NUMERIC_KINDS:
        raise ValueError(f"{name} holds {_KIND_NAMES.get(array.dtype.kind, array.dtype)}, not numbers")
    return array


def _frame_as_numbers(frame: Any, name: str) -> Array:
    dtypes = [
        dtype
        if isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC_KINDS
        else _column_dtype(frame.iloc[:, position], f"column {frame.columns[position]!r} of {name}")
        for position, dtype in enumerate(frame.dtypes)
    ]
    return np.asarray(frame.to_numpy(dtype=np.result_type(*set(dtypes)) if dtypes else np.float64))


def _column_dtype(column: Any, name: str) -> np.dtype[Any]:
    dtype = column.dtype
    if dtype.name == "category":
        raise ValueError(f"{name} is categorical; encode it first, for example with pandas.get_dummies")
    if dtype.name.startswith("Sparse"):
        dtype = dtype.subtype
    elif hasattr(dtype, "numpy_dtype") and dtype.kind in _NUMERIC_KINDS:
        if column.isna().any():
            raise ValueError(f"{name} has missing values (pd.NA); drop or fill them first")
        dtype = dtype.numpy_dtype
    if dtype.kind == "O":
        return _object_dtype(np.asarray(column, dtype=object), name)
    if dtype.kind not in _NUMERIC_KINDS:
        raise ValueError(f"{name} holds {_KIND_NAMES.get(dtype.kind, dtype)}, not numbers")
    return cast(np.dtype[Any], dtype)


def _object_dtype(array: Array, name: str) -> np.dtype[Any]:
    """Names only the type of a bad entry: messages reach the log, and values must not."""
    kinds = set(map(type, array.flat))
    if any(issubclass(kind, str | bytes) for kind in kinds):
        raise ValueError(f"{name} holds text, not numbers")
    for kind in kinds:
        if kind.__name__ in ("NoneType", "NAType", "NaTType", "MaskedConstant"):
            raise ValueError(f"{name} has missing values (None or pd.NA); drop or fill them first")
        if not issubclass(kind, numbers.Number | np.bool_):
            raise ValueError(f"{name} holds objects of type {kind.__name__}, not numbers")
    return np.dtype(
        np.complex128 if any(issubclass(kind, complex | np.complexfloating) for kind in kinds) else np.float64
    )
