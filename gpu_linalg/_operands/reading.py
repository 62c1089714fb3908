"""The one door for input: what users pass becomes an operand here, or is refused."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from gpu_linalg._loading import load
from gpu_linalg._operands.containers import as_numbers, in_memory
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.entries import NUMERIC_KINDS
from gpu_linalg._operands.handle import Handle
from gpu_linalg._operands.labels import origin_of
from gpu_linalg._operands.libraries import is_scipy_sparse
from gpu_linalg._operands.protocol import Shape
from gpu_linalg._operands.sparse import Sparse


class SparseMatrix(Protocol):
    def toarray(self) -> Any: ...


class DeviceTensor(Protocol):
    def __dlpack_device__(self) -> Any: ...


Matrixlike = ArrayLike | Handle | Blocks | SparseMatrix


def as_operand(value: Any, name: str) -> Dense | Sparse:
    """NumPy arrays of numbers are viewed, never copied."""
    if type(value) is np.ndarray and value.dtype.kind in NUMERIC_KINDS:
        return Dense(value)
    if isinstance(value, Handle):
        return value._operand()
    if isinstance(value, Dense | Sparse):
        return value
    if is_scipy_sparse(value):
        return Sparse(value)
    container = in_memory(value, name)
    return Dense(as_numbers(container, name), origin=origin_of(container, name))


def as_out(out: Any, shape: Shape, dtype: np.dtype[Any]) -> Dense | None:
    if out is None:
        return None
    if type(out) is np.ndarray or (isinstance(out, np.ndarray) and not isinstance(out, load("numpy.ma").MaskedArray)):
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
        array.dtype.kind in NUMERIC_KINDS and np.can_cast(dtype, array.dtype, "same_kind")
    ):
        raise TypeError(f"out has type {array.dtype}, which cannot hold a result of type {dtype}")
    if operand.store is not None and not operand.store.owned:
        raise ValueError("out borrows its array; make it with zeros(), empty() or resident(x, copy=True)")
    if not array.flags.writeable and not operand.bare:
        raise ValueError("out is read-only")
    return operand
