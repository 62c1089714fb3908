"""Frames, tables and their columns. Converting them turns nulls into NaN, and dates and categories into numbers.

So narwhals is first asked what each column holds, in terms that are the same for pandas, polars and Arrow.
"""

import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from gpu_linalg._loading import load, sheltered
from gpu_linalg._operands.entries import (
    NUMERIC_KINDS,
    USE_DESIGN,
    missing_values,
    not_numbers,
    numeric_array,
    numeric_type,
)
from gpu_linalg._operands.libraries import library_of
from gpu_linalg._operands.protocol import Array
from gpu_linalg.diagnostics._text import printable

# By the name of narwhals' type.
_CONTENTS = {
    "String": "text",
    "Binary": "text",
    "Date": "dates",
    "Datetime": "dates",
    "Duration": "durations",
    "Time": "times of day",
    "List": "lists",
    "Array": "lists",
    "Struct": "records",
    "Map": "records",
}
CATEGORICAL = ("Categorical", "Enum")
# Only their entries show what they hold.
_OPAQUE = ("Object", "Unknown")
_SUSPECT = frozenset({*_CONTENTS, *CATEGORICAL, *_OPAQUE})
_TOO_WIDE_FOR_NUMPY = frozenset({"Int128", "UInt128"})


def pandas_as_numbers(value: Any, name: str) -> Array:
    pandas = sys.modules["pandas"]
    if isinstance(value, pandas.DataFrame):
        return np.asarray(value.to_numpy(dtype=_frame_type(value, name)))
    if not isinstance(value, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        return numeric_array(np.asarray(value), name)
    if isinstance(value.dtype, np.dtype):
        return numeric_array(value.to_numpy(), name)
    column = value if isinstance(value, pandas.Series) else pandas.Series(value, copy=False)
    return np.asarray(column.to_numpy(dtype=_pandas_type(column, name)))


def polars_as_numbers(value: Any, name: str) -> Array:
    polars = sys.modules["polars"]
    if isinstance(value, polars.DataFrame):
        dtypes = value.dtypes
        kinds = {kind_of(dtype) for dtype in set(dtypes)}
        if kinds & _SUSPECT or (dtypes and any(value.null_count().row(0))):
            for column in value:
                _check(column, column.dtype, column.has_nulls(), column_title(column.name, name))
    elif isinstance(value, polars.Series):
        dtype = value.dtype
        kinds = {kind_of(dtype)}
        # A series of records, or of rows of one length, is a matrix.
        if "Struct" in kinds:
            return polars_as_numbers(value.struct.unnest(), name)
        if "Array" in kinds:
            if value.has_nulls():
                raise missing_values(name)
            return polars_as_numbers(value.reshape((-1,)), name).reshape(len(value), *dtype.shape)
        _check(value, dtype, value.has_nulls(), name)
    else:
        raise not_numbers(name, f"objects of type {type(value).__name__}")
    return numeric_array(np.asarray(value.cast(polars.Float64) if kinds & _TOO_WIDE_FOR_NUMPY else value), name)


def arrow_as_numbers(value: Any, name: str) -> Array:
    pyarrow = sys.modules["pyarrow"]
    if isinstance(value, pyarrow.Table | pyarrow.RecordBatch):
        for position, column in enumerate(value.columns):
            if column.null_count or kind_of(column.type) in _SUSPECT:
                _check_arrow(column, column_title(value.column_names[position], name))
    elif isinstance(value, pyarrow.Array | pyarrow.ChunkedArray):
        _check_arrow(value, name)
    elif isinstance(value, pyarrow.Scalar):
        raise ValueError(f"{name} is an Arrow scalar, or holds one; convert it with as_py()")
    return numeric_array(np.asarray(value), name)


def _check_arrow(column: Any, name: str) -> None:
    if isinstance(column.type, sys.modules["pyarrow"].RunEndEncodedType):  # whose `null_count` is always 0
        column = load("pyarrow.compute").run_end_decode(column)
    _check(column, column.type, column.null_count > 0, name)


def column_title(label: object, name: str) -> str:
    return f"column {printable(repr(label.item() if isinstance(label, np.generic) else label))} of {name}"


def _is_plain(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in NUMERIC_KINDS


def _frame_type(frame: Any, name: str) -> np.dtype[Any]:
    own = frame.dtypes.tolist()
    dtypes = set(own)
    if not all(map(_is_plain, dtypes)):
        dtypes = {
            dtype
            if _is_plain(dtype)
            else _pandas_type(frame.iloc[:, position], column_title(frame.columns[position], name))
            for position, dtype in enumerate(own)
        }
    return np.result_type(*dtypes or [np.float64])


def _pandas_type(column: Any, name: str) -> np.dtype[Any]:
    """The NumPy type that holds a checked series."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):  # NaN is a number there, though pandas counts it as missing
        return numeric_type(column.to_numpy(), name)
    if isinstance(dtype, sys.modules["pandas"].SparseDtype):
        return _sparse_type(column.array, name)
    _check(column, dtype, column.array.isna().any(), name)
    plain = getattr(dtype, "numpy_dtype", None)
    if _is_plain(plain):
        return np.dtype(plain)
    return numeric_type(np.asarray(column, dtype=object), name)


def _sparse_type(column: Any, name: str) -> np.dtype[Any]:
    """narwhals knows no sparse columns. Their fill value may be one that their own type lacks."""
    dtype = numeric_type(column.sp_values, name)
    if column.npoints < len(column):
        fill = numeric_array(np.asarray(column.fill_value), name)
        if dtype.kind not in "fc" and np.isnan(fill):
            raise missing_values(name)
    return dtype


def _check(column: Any, dtype: Any, has_nulls: bool, name: str) -> None:
    kind = kind_of(dtype)
    if kind in CATEGORICAL:
        raise ValueError(f"{name} is categorical{USE_DESIGN}")
    if kind in _CONTENTS:
        raise not_numbers(name, _CONTENTS[kind])
    if has_nulls:
        raise missing_values(name)
    if kind in _OPAQUE:
        # Arrow keeps pandas' periods as counts, under a type that narwhals does not know.
        if "period" in str(dtype):
            raise not_numbers(name, "dates")
        numeric_type(np.asarray(column), name)


def kind_of(dtype: Any) -> str:
    """The name of narwhals' type for another library's. Only Arrow's extension types cannot be hashed."""
    return _narwhals_kind(dtype) if isinstance(dtype, Hashable) else "Unknown"


@functools.lru_cache(maxsize=64, typed=True)
def _narwhals_kind(dtype: Any) -> str:
    def ask() -> str:
        from narwhals.stable.v2 import Schema  # only those who pass such a column wait for it

        readers: dict[Any, Callable[[Any], Schema]] = {"polars": Schema.from_polars, "pyarrow": Schema.from_arrow}
        schema = readers.get(library_of(dtype), Schema.from_pandas_like)({"column": dtype})
        return type(schema["column"]).__name__

    return str(sheltered(ask))  # narwhals imports more as it goes
