"""Checking what users pass, and cutting it to match the chunks of X."""

# mypy: allow-untyped-calls
import itertools
import math
from typing import Any

import dask.array as da
import numpy as np
from dask.base import is_dask_collection

from gpu_linalg._arrays.resident import Resident
from gpu_linalg._operands.alignment import warn_if_misaligned
from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.entries import numeric_type
from gpu_linalg._operands.labels import origin_of
from gpu_linalg._operands.libraries import library_of
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import as_operand
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._ops.sparse_products import as_rows
from gpu_linalg.dask._chunks import Chunks, blocks_of, current_client
from gpu_linalg.dask._handle import ChunksHandle


def as_array(value: Any, name: str) -> Any:
    """A Dask array with known chunks, or an array in this process. None stays None."""
    if isinstance(value, ChunksHandle):
        array = value._chunks().array
        return array.T if value._transposed else array
    if isinstance(value, da.Array):
        if any(math.isnan(size) for size in value.shape):
            raise ValueError(f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first")
        if value.dtype.kind == "O":
            raise ValueError(f"{name} has type object; convert it to numbers, such as with .astype(float)")
        numeric_type(np.empty(0, value.dtype), name)  # masks are found when the chunks are computed
        return value
    if is_dask_collection(value):
        raise TypeError(f"{name} is a {type(value).__name__}, not a Dask array; convert it with {_conversion(value)}")
    if value is None:
        return None
    if isinstance(value, Blocks):
        raise TypeError(f"{name} is a Design, which Dask cannot split; call the function of gpu_linalg itself")
    if isinstance(value, Resident):
        return value.numpy()
    operand = as_operand(value, name)
    return as_rows(operand.values) if isinstance(operand, Sparse) else operand.values


def _conversion(collection: Any) -> str:
    if hasattr(type(collection), "to_dask_array"):
        return ".to_dask_array(lengths=True), once its categorical columns are encoded"
    return ".data" if library_of(collection) == "xarray" else "dask.array.from_delayed"


def warn_if_rows_misaligned(y: Any, weights: Any) -> None:
    """They are the only operands that can both have labels, which a Dask array lacks."""
    warn_if_misaligned([origin_of(y, "y"), origin_of(weights, "weights")], ["nq", "n1"])


def stand_in(array: Any) -> Array | None:
    """Its shape and type without its values, for the checks that the operations make on local arrays."""
    return None if array is None else np.broadcast_to(np.zeros((), array.dtype), array.shape)


def as_chunks(x: Any, function: str) -> Chunks:
    if isinstance(x, ChunksHandle) and not x._transposed:
        return x._chunks()
    array = as_array(x, "x")
    if not isinstance(array, da.Array):
        raise TypeError(
            f"{function}: x must be a Dask array, not {type(x).__name__}; "
            f"use dask.array.from_array(x), or gpu_linalg.{function} for an array in this process"
        )
    if array.ndim != 2:
        hint = "; use x[:, None] for a single column" if array.ndim == 1 else ""
        raise ValueError(f"{function}: x must be a matrix, but has shape {array.shape}{hint}")
    return Chunks(array if array.numblocks[1] == 1 else array.rechunk({1: -1}), current_client())


def pieces_of(array: Any, chunks: Chunks, *, persist: bool = False) -> list[Any]:
    """The rows of `array` that go with each chunk."""
    rows = chunks.array.chunks[0]
    if array is None:
        return [None] * len(rows)
    if not isinstance(array, da.Array):
        return [array[start:stop] for start, stop in itertools.pairwise((0, *itertools.accumulate(rows)))]
    if not array.size:  # Dask leaves an empty array's chunks as they are
        return pieces_of(np.empty(array.shape, array.dtype), chunks)
    matched = array.rechunk((rows, *array.shape[1:]))
    return blocks_of(chunks.persisted(matched) if persist else matched)
