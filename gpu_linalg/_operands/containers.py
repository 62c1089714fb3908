"""Any dense container as a NumPy array of numbers, with nothing lost on the way that should have been refused."""

import array
import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.dlpack import place_of
from gpu_linalg._operands.entries import numeric_array
from gpu_linalg._operands.handle import Handle
from gpu_linalg._operands.libraries import library_of
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.tables import arrow_as_numbers, pandas_as_numbers, polars_as_numbers
from gpu_linalg._signals import reraise_if_from_handler

# Sequences that hold no containers, and that NumPy reads at once.
_FLAT = (str, bytes, bytearray, memoryview, range, array.array)
_PLAIN_NUMBERS = frozenset({float, int})


def in_memory(value: Any, name: str) -> Any:
    """What a lazy container computes, whose own `__array__` would drop masks and types. Any other as it is."""
    library, kind = library_of(value), type(value)
    if library == "narwhals" and hasattr(kind, "to_native"):
        return in_memory(value.to_native(), name)
    if library == "dask" and hasattr(kind, "__array__"):
        try:
            return value.compute()
        except ValueError as error:
            reraise_if_from_handler(error)
            raise _unreadable(value, name, error) from error
    if library == "polars" and hasattr(kind, "collect"):
        try:
            return value.collect()
        except sys.modules["polars"].exceptions.PolarsError as error:
            raise _unreadable(value, name, error) from error
    return value


def as_numbers(value: Any, name: str) -> Array:
    """`value` is `in_memory`."""
    if isinstance(value, np.ndarray):
        return numeric_array(value, name)
    if isinstance(value, list | tuple):
        return _sequence_as_numbers(value, name)
    if not isinstance(value, Handle) and place_of(value):
        raise TypeError(f"{name} is on a GPU; pass gpu_linalg.resident({name}), which uses it where it is")
    match library_of(value):
        case "pandas":
            return pandas_as_numbers(value, name)
        case "polars":
            return polars_as_numbers(value, name)
        case "pyarrow":
            return arrow_as_numbers(value, name)
        case "xarray":
            return _xarray_as_numbers(value, name)
    if isinstance(value, Sequence) and not isinstance(value, _FLAT) and not hasattr(value, "__array__"):
        return _sequence_as_numbers(value, name)
    try:
        converted = np.asanyarray(value)  # keeps the mask, if `__array__` gives one
    except ValueError as error:
        reraise_if_from_handler(error)
        raise _unreadable(value, name, error) from error
    return numeric_array(converted, name)


def _sequence_as_numbers(rows: Sequence[Any], name: str) -> Array:
    """Row by row, since NumPy would drop their masks and categories."""
    if not set(map(type, rows)) <= _PLAIN_NUMBERS:
        rows = [row if _is_number(row) else as_numbers(in_memory(row, name), name) for row in rows]
    try:
        converted = np.asarray(rows)
    except ValueError as error:
        reraise_if_from_handler(error)
        raise ValueError(f"{name} has rows of different lengths") from None
    return numeric_array(converted, name)


def _is_number(entry: object) -> bool:
    return isinstance(entry, numbers.Number) and not isinstance(entry, np.timedelta64)


def _xarray_as_numbers(value: Any, name: str) -> Array:
    """xarray wraps the arrays of NumPy, Dask and pandas."""
    if hasattr(type(value), "data_vars"):
        raise TypeError(f"{name} is an xarray Dataset; pass one of its variables, or stack them with to_dataarray()")
    inner = getattr(value, "data", None)
    if library_of(inner) in ("dask", "pandas"):
        return as_numbers(in_memory(inner, name), name)
    return numeric_array(np.asarray(value), name)


def _unreadable(value: object, name: str, error: Exception) -> ValueError:
    """The other library's message may quote data, so it stays in the traceback and out of the log."""
    return ValueError(f"{name}, a {type(value).__name__}, raised {type(error).__name__} when it was read")
