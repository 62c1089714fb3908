"""Frames, tables and their columns. Converting them turns nulls into NaN, and dates and categories into numbers.

So narwhals is first asked what each column holds, in terms that are the same for pandas, polars and Arrow.
"""

import sys
from typing import Any

import numpy as np

from gpu_linalg._operands.entries import NUMERIC_KINDS, missing_values, not_numbers, numeric_array, numeric_type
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
_CATEGORICAL = ("Categorical", "Enum")
# Only their entries show what they hold.
_OPAQUE = ("Object", "Unknown")
_TOO_WIDE_FOR_NUMPY = ("Int128", "UInt128")


def pandas_as_numbers(value: Any, name: str) -> Array:
    pandas = sys.modules["pandas"]
    if isinstance(value, pandas.DataFrame):
        dtypes = {
            dtype if _is_plain(dtype) else _pandas_type(value.iloc[:, position], _column(value.columns[position], name))
            for position, dtype in enumerate(value.dtypes)
        }
        return np.asarray(value.to_numpy(dtype=np.result_type(*dtypes) if dtypes else np.float64))
    if not isinstance(value, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray):
        return numeric_array(np.asarray(value), name)
    if isinstance(value.dtype, np.dtype):
        return numeric_array(value.to_numpy(), name)
    column = value if isinstance(value, pandas.Series) else pandas.Series(value, copy=False)
    return np.asarray(column.to_numpy(dtype=_pandas_type(column, name)))


def polars_as_numbers(value: Any, name: str) -> Array:
    polars = sys.modules["polars"]
    if isinstance(value, polars.DataFrame):
        columns = value.get_columns()
        kinds = [_checked_kind(column, _column(column.name, name)) for column in columns]
        wide = [column.name for column, kind in zip(columns, kinds, strict=True) if kind in _TOO_WIDE_FOR_NUMPY]
        value = value.cast(dict.fromkeys(wide, polars.Float64)) if wide else value
    elif isinstance(value, polars.Series):
        # A series of records, or of rows of one length, is a matrix.
        if value.dtype == polars.Struct:
            return polars_as_numbers(value.struct.unnest(), name)
        if value.dtype == polars.Array:
            if value.has_nulls():
                raise missing_values(name)
            return polars_as_numbers(value.reshape((-1,)), name).reshape(len(value), *value.dtype.shape)
        if _checked_kind(value, name) in _TOO_WIDE_FOR_NUMPY:
            value = value.cast(polars.Float64)
    return numeric_array(np.asarray(value), name)


def arrow_as_numbers(value: Any, name: str) -> Array:
    """Column by column, since narwhals takes no table in which a name is repeated."""
    pyarrow = sys.modules["pyarrow"]
    columns = []
    if isinstance(value, pyarrow.Table | pyarrow.RecordBatch):
        columns = [
            (column, _column(label, name)) for label, column in zip(value.column_names, value.columns, strict=True)
        ]
    elif isinstance(value, pyarrow.Array | pyarrow.ChunkedArray):
        columns = [(value, name)]
    elif isinstance(value, pyarrow.Scalar):
        raise ValueError(f"{name} is an Arrow scalar, or holds one; convert it with as_py()")
    for column, title in columns:
        _checked_kind(pyarrow.chunked_array([column]) if isinstance(column, pyarrow.Array) else column, title)
    return numeric_array(np.asarray(value), name)


def _column(label: object, name: str) -> str:
    return f"column {printable(repr(label.item() if isinstance(label, np.generic) else label))} of {name}"


def _is_plain(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in NUMERIC_KINDS


def _pandas_type(column: Any, name: str) -> np.dtype[Any]:
    """The NumPy type that holds a checked series."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):  # NaN is a number there, though pandas counts it as missing
        return numeric_type(column.to_numpy(), name)
    if isinstance(dtype, sys.modules["pandas"].SparseDtype):
        return _sparse_type(column.array, name)
    _checked_kind(column, name)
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


def _checked_kind(column: Any, name: str) -> str:
    """The name of narwhals' type for a column that holds numbers and no nulls."""
    import narwhals.stable.v2 as narwhals  # only those who pass such a column wait for it

    series = narwhals.from_native(column, series_only=True)
    kind = type(series.dtype).__name__
    if kind in _CATEGORICAL:
        raise ValueError(f"{name} is categorical; encode it first, for example with pandas.get_dummies")
    if kind in _CONTENTS:
        raise not_numbers(name, _CONTENTS[kind])
    if series.is_null().any() if kind in _OPAQUE else series.null_count():
        raise missing_values(name)
    if kind in _OPAQUE:
        # Arrow keeps pandas' periods as counts, under a type that narwhals does not know.
        if "period" in str(getattr(column, "dtype", None) or column.type):
            raise not_numbers(name, "dates")
        numeric_type(np.asarray(column), name)
    return kind
