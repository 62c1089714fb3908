"""What `map` and `reduce` share: the types that their kernels read and write, as in entries.cuh."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import FLOAT32, FLOAT64, DeviceArray, DType
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.reading import as_operand

INT64: DType = np.dtype(np.int64)
BOOL: DType = np.dtype(np.bool_)
RESULT_TYPES = (FLOAT64, FLOAT32, INT64, BOOL)
# In the order of the enum `Type`.
_READABLE = (*RESULT_TYPES, np.dtype(np.int32))


def as_dense(value: Any, name: str, function: str) -> Dense:
    operand = as_operand(value, name)
    if not isinstance(operand, Dense):
        raise TypeError(f"{function}: {name} is sparse; use its toarray()")
    return operand


def widens_exactly(dtype: DType) -> bool:
    """To float64 or to int64, which are what a device computes in."""
    return np.can_cast(dtype, FLOAT64 if dtype.kind == "f" else INT64)


def type_read(operand: Dense) -> DType:
    """The type in which a device takes it: as it is stored, if the kernels can read that."""
    stored = operand.store.dtype if operand.store else operand.dtype
    return stored if stored in _READABLE else FLOAT64 if stored.kind == "f" else INT64


def rounds_integers(arrays: Iterable[Dense | None]) -> bool:
    """Whether one is a plain `Resident` of 64-bit integers, which devices hold as float64."""
    return any(each and each.store and each.dtype == INT64 and each.store.dtype != INT64 for each in arrays)


def type_code(array: DeviceArray) -> int:
    return _READABLE.index(array.dtype)
