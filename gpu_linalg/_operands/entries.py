"""Whether the entries of a NumPy array are numbers. Errors reach the log, so they name types and never values."""

import datetime
import numbers
from typing import Any

import numpy as np

from gpu_linalg._loading import load
from gpu_linalg._operands.protocol import Array
from gpu_linalg._signals import reraise_if_from_handler

NUMERIC_KINDS = "biufc"
USE_DESIGN = "; gpu_linalg.design takes a table with such columns, and gpu_linalg.factor a single one"

_KIND_NAMES = {"U": "text", "S": "text", "T": "text", "M": "dates", "m": "durations", "V": "records"}
_MISSING_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")
# Looked at before `numbers.Number`, which a `timedelta64` is.
_OBJECT_NAMES = {
    "text": (str, bytes),
    "dates": (datetime.date, np.datetime64),
    "durations": (datetime.timedelta, np.timedelta64),
    "times of day": (datetime.time,),
}


def not_numbers(name: str, contents: object) -> ValueError:
    return ValueError(f"{name} holds {contents}, not numbers{USE_DESIGN if contents == 'text' else ''}")


def missing_values(name: str) -> ValueError:
    return ValueError(f"{name} has missing values (None, null or pd.NA); drop or fill them first")


def is_missing(entry: Any) -> bool:
    """Of a level, which NaN cannot be."""
    if isinstance(entry, numbers.Number | np.datetime64):
        return bool(entry != entry)
    return type(entry).__name__ in _MISSING_TYPES


def numeric_array(array: Array, name: str) -> Array:
    """A plain view of an array of any subclass, or a copy if it holds Python objects."""
    dtype = numeric_type(array, name)
    try:
        return np.asarray(array, dtype)
    except (OverflowError, TypeError, ValueError) as error:
        reraise_if_from_handler(error)
        raise ValueError(f"{name} holds a number that {dtype} cannot hold") from None


def numeric_type(array: Array, name: str) -> np.dtype[Any]:
    """The type that holds its entries, once they are checked."""
    dtype = array.dtype
    if dtype.kind not in NUMERIC_KINDS and dtype.kind != "O":
        raise not_numbers(name, _KIND_NAMES.get(dtype.kind, dtype))
    if type(array) is not np.ndarray and load("numpy.ma").is_masked(array):
        raise ValueError(f"{name} is a masked array with masked entries; drop or fill them first")
    return _type_for_objects(array, name) if dtype.kind == "O" else dtype


def _type_for_objects(array: Array, name: str) -> np.dtype[Any]:
    # Sorted, so that an array with several faults gets the same error in every process.
    kinds = sorted(set(map(type, array.flat)), key=lambda kind: kind.__name__)
    present = [kind for kind in kinds if kind.__name__ not in _MISSING_TYPES]
    for contents, bases in _OBJECT_NAMES.items():
        if any(issubclass(kind, bases) for kind in present):
            raise not_numbers(name, contents)
    if present != kinds:
        raise missing_values(name)
    for kind in kinds:
        if not issubclass(kind, numbers.Number | np.bool_):
            raise not_numbers(name, f"objects of type {kind.__name__}")
    is_complex = any(issubclass(kind, complex | np.complexfloating) for kind in kinds)
    return np.dtype(np.complex128 if is_complex else np.float64)
