"""A product with a matrix that is read through offsets, and never built."""

import functools
import math
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from gpu_linalg._arrays.resident import Resident
from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.op import Op, register
from gpu_linalg._run.path import run
from gpu_linalg.nn._binding import Implementation, as_dense, call_of
from gpu_linalg.nn._device import products
from gpu_linalg.nn._device.kernels import Ending
from gpu_linalg.nn._epilogue import Bounds, bind_epilogue
from gpu_linalg.nn._host.blocks import GatheredMatrix, blocked_product
from gpu_linalg.nn._linear import rows_times
from gpu_linalg.nn._verification import gather_agrees

_KERNEL = "gathered tiles into gemm"
_OFFSET = np.dtype(np.int64)
# Devices hold resident integers as float64.
_LARGEST_RESIDENT_OFFSET = 2**53


@overload
def gather_matmul(
    a: Matrixlike,
    data: Matrixlike,
    row_offsets: Matrixlike,
    col_offsets: Matrixlike,
    *,
    bias: Matrixlike | None = None,
    activation: str | None = None,
    scale: Matrixlike | None = None,
    clip: Bounds | None = None,
    out: Array | None = None,
) -> Array: ...
@overload
def gather_matmul(
    a: Matrixlike,
    data: Matrixlike,
    row_offsets: Matrixlike,
    col_offsets: Matrixlike,
    *,
    bias: Matrixlike | None = None,
    activation: str | None = None,
    scale: Matrixlike | None = None,
    clip: Bounds | None = None,
    out: Resident,
) -> Resident: ...
def gather_matmul(
    a: Matrixlike,
    data: Matrixlike,
    row_offsets: Matrixlike,
    col_offsets: Matrixlike,
    *,
    bias: Matrixlike | None = None,
    activation: str | None = None,
    scale: Matrixlike | None = None,
    clip: Bounds | None = None,
    out: Any = None,
) -> Any:
    """AB with B[k, j] = data[row_offsets[k] + col_offsets[j]], and then the epilogue of `linear`.

    `data` is a vector. Raises `IndexError`, before any work, if a sum of offsets is negative or past its end.
    """
    options = {"bias": bias, "activation": activation, "scale": scale, "clip": clip, "out": out}
    # Binding checks the offsets' values, so no memo may skip it.
    return run(GATHER_MATMUL, (a, data, row_offsets, col_offsets), options).result


def _bind(
    a: Any,
    data: Any,
    row_offsets: Any,
    col_offsets: Any,
    *,
    bias: Any = None,
    activation: Any = None,
    scale: Any = None,
    clip: Any = None,
    out: Any = None,
) -> Call:
    left, values = as_dense(a, "a"), as_dense(data, "data")
    rows, columns = _as_offsets(row_offsets, "row_offsets"), _as_offsets(col_offsets, "col_offsets")
    if values.ndim != 1:
        raise ValueError(f"gather_matmul: data must be a vector, but has shape {values.shape}; use data.ravel()")
    labels, result = rows_times(left, "a", columns.shape)
    if left.shape[-1:] != rows.shape:
        raise ValueError(
            f"gather_matmul: row_offsets of shape {rows.shape} must have an entry for each column of a, {left.shape}"
        )
    epilogue, terms, dtype = bind_epilogue((left, values), result, activation, clip, bias=bias, scale=scale)

    def on_host(arrays: Sequence[Array], target: Array) -> None:
        blocked_product(arrays[0], GatheredMatrix(*arrays[1:4]), target, epilogue.on(arrays, target.shape))

    def on_device(blas: DeviceBlas, arrays: Sequence[DeviceArray], target: DeviceArray) -> str:
        return products.gathered_product(blas, arrays, target, Ending.of(epilogue, arrays, target.shape))

    if not (rows.bare or columns.bare):
        _require_in_range(len(values.array), rows.array, columns.array)
    operands = [(left, labels), (values, "d"), (rows, "k"), (columns, "n"), *terms]
    sides = math.prod(result[0][:-1]), len(rows.array), len(columns.array)
    scratch = products.gather_scratch(sides[1], sides[2], math.prod(result[0]), dtype)
    implementation = Implementation(on_host, _KERNEL, on_device, scratch, functools.partial(gather_agrees, epilogue))
    call = call_of(
        "gather_gemm", operands, result, implementation, splittable=result[1], sides=sides, dtype=dtype, out=out
    )
    types = call.geometry.types
    return call._replace(geometry=call.geometry._replace(types=(*types[:2], _OFFSET, _OFFSET, *types[4:])))


def _as_offsets(value: Any, name: str) -> Dense:
    offsets = as_dense(value, name)
    array = offsets.array
    if array.ndim != 1:
        raise ValueError(f"gather_matmul: {name} must be a vector, but has shape {array.shape}")
    if array.dtype.kind not in "iu" and array.size and not offsets.bare:
        raise TypeError(f"gather_matmul: {name} must hold integers of up to 64 bits, not {array.dtype}")
    if offsets.store and array.size and max(-int(array.min()), int(array.max())) > _LARGEST_RESIDENT_OFFSET:
        return offsets._replace(store=None)
    return offsets


def _require_in_range(length: int, rows: Array, columns: Array) -> None:
    if not rows.size or not columns.size:
        return
    for extreme in (np.argmin, np.argmax):
        k, j = int(extreme(rows)), int(extreme(columns))
        # Python's integers, whose sum cannot wrap round into the range.
        if not 0 <= int(rows[k]) + int(columns[j]) < length:
            raise IndexError(
                f"gather_matmul: row_offsets[{k}] + col_offsets[{j}] is outside data, which has {length} entries"
            )


GATHER_MATMUL = register(gather_matmul, Op("gather_gemm", _bind, 4, settings=("clip",), reads_values=True))
