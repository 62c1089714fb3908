"""The function `gather_matmul`, its binding and its probes."""

import math
from typing import Any, overload

import numpy as np

from gpu_linalg._arrays.resident import Resident
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.op import Op, Probe, register
from gpu_linalg._plan.op import rows as probe_rows
from gpu_linalg._run.path import run
from gpu_linalg.nn._binding import as_dense, call_of, rows_times
from gpu_linalg.nn._epilogue import Bounds, bind_epilogue
from gpu_linalg.nn._gather.device import scratch_bytes
from gpu_linalg.nn._gather.kernel import GatheredProduct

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
    """Compute AB with B[k, j] = data[row_offsets[k] + col_offsets[j]], and finish it as `linear` does.

    Only a tile of B exists at a time, so B may be a Toeplitz, Hankel or lag matrix far larger than memory.

    Parameters
    ----------
    a : array_like or Resident, shape (..., k)
        The left factor.
    data : array_like or Resident, one-dimensional
        The values that B is made of.
    row_offsets : array_like or Resident of int, shape (k,)
        One for each row of B. An offset may be negative, but no sum of two.
    col_offsets : array_like or Resident of int, shape (n,)
        One for each column of B.
    bias : float, array_like or Resident, optional
        Added to the product, to whose shape it is broadcast: (n,) has one for each column, and (m, 1) for each row.
    activation : {"relu", "gelu", "gelu_tanh", "sigmoid", "exp"}, optional
        Applied to each entry, after the scale and the bias.
    scale : float, array_like or Resident, optional
        Multiplies the product, and is broadcast like `bias`.
    clip : tuple of (float or None, float or None), optional
        The least and the greatest value of the result.
    out : numpy.ndarray or Resident, optional
        Where to put the result. It may have any strides, and may overlap an input.

    Returns
    -------
    numpy.ndarray or Resident, shape (..., n)
        The result, which is `out` if that is given.

    Raises
    ------
    IndexError
        If a sum of two offsets lies outside `data`. No work has been done by then.
    ValueError
        If the shapes do not fit, or `activation` or `clip` is not valid.
    TypeError
        If the offsets are not integers, an operand is sparse, or `out` cannot hold the result's type.
    DeviceError
        If the policy's mode is "gpu" and no device can do the work.

    Examples
    --------
    >>> import numpy as np
    >>> from gpu_linalg import nn
    >>> series = np.array([1.0, 3.0, 2.0, 6.0, 4.0])
    >>> nn.gather_matmul([0.5, 0.5], series, [0, -1], np.arange(1, 5))  # the mean of each value and the one before
    array([2. , 2.5, 4. , 5. ])
    """
    options = {"bias": bias, "activation": activation, "scale": scale, "clip": clip, "out": out}
    # Binding checks the offsets' values, so no memo may skip it.
    return run(GATHER_MATMUL, (a, data, row_offsets, col_offsets), options)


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
    if not (rows.bare or columns.bare):
        _require_in_range(len(values.array), rows.array, columns.array)
    operands = [(left, labels), (values, "d"), (rows, "k"), (columns, "n"), *terms]
    sides = math.prod(result[0][:-1]), len(rows.array), len(columns.array)
    kernel = GatheredProduct(epilogue, scratch_bytes(sides[1], sides[2], math.prod(result[0]), dtype))
    call = call_of("gather_gemm", operands, result, kernel, splittable=result[1], sides=sides, dtype=dtype, out=out)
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


def lags_probe(name: str, height: int, depth: int) -> Probe:
    """`height` filters of `depth` lags, over a series."""

    def shapes(entries: int) -> tuple[Shape, ...]:
        n = probe_rows(entries, height + depth // 8)
        return (height, depth), (depth + n,), (depth,), (n,)

    return Probe(name, gather_matmul, shapes, secondary=True)


_PROBES = (lags_probe("64 by 256 lags", 64, 256), lags_probe("4 by 32 lags", 4, 32))
GATHER_MATMUL = register(
    gather_matmul, Op("gather_gemm", _bind, 4, settings=("clip",), reads_values=True, probes=_PROBES, indices=(2, 3))
)
