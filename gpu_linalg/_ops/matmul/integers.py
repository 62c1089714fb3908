"""A matrix of small integers times a vector on a device, with no widened copy. See integers.cu."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_linalg._backends.device.array import ITEM_BYTES, DeviceArray, dense
from gpu_linalg._backends.device.own_kernel import Launch, Macros, OwnKernel, Program
from gpu_linalg._backends.device.walks import THREADS, type_name
from gpu_linalg._backends.host.layout import ceil_div

# As in integers.cu.
_TURNS, _FEWEST_LANES = 8, 8
_PRODUCT = struct.Struct("3Q8q3i4x")
_WARP = 32
# Enough to fill any card.
_AMPLE_BLOCKS = 1024
# For each thread, for a part to be worth its block.
_FEWEST_TERMS = 16
_MOST_SCRATCH_BYTES = _AMPLE_BLOCKS * THREADS * ITEM_BYTES


def scratch_bytes(rows: int, terms: int) -> int:
    """The most that the sums of parts can use. With less there are fewer parts."""
    parts = min(terms // (_FEWEST_LANES * _FEWEST_TERMS), _AMPLE_BLOCKS)
    return min(rows * parts * ITEM_BYTES, _MOST_SCRATCH_BYTES) if parts > 1 else 0


def _launches(
    program: Program, matrix: DeviceArray, vector: DeviceArray, out: DeviceArray, scratch: DeviceArray, adds: bool
) -> list[Launch]:
    (rows, terms), types = matrix.shape, {"SOURCE": type_name(matrix.dtype), "REAL": type_name(out.dtype)}
    worthwhile = terms // (_lanes(matrix) * _FEWEST_TERMS)
    parts = min(_AMPLE_BLOCKS // _blocks(matrix), worthwhile, scratch.size // rows)
    if parts < 2:
        return [_launch("sum_whole", types, matrix, vector, out.with_axis(1), adds)]
    sums = dense(scratch.address, (rows, parts), column_major=False)
    return [
        _launch("sum_parts", types, matrix, vector, sums, adds=False),
        _launch("join_parts", types, sums, None, out.with_axis(1), adds),
    ]


def _launch(
    function: str, types: Macros, matrix: DeviceArray, vector: DeviceArray | None, out: DeviceArray, adds: bool
) -> Launch:
    """`out` has a column for each part of the terms."""
    parts, (address, step) = out.shape[1], (vector.address, *vector.strides) if vector else (0, 0)
    terms_per_part = ceil_div(matrix.shape[1], parts * _WARP) * _WARP
    sizes = *matrix.shape, terms_per_part, *matrix.strides, step, *out.strides
    job = _PRODUCT.pack(matrix.address, address, out.address, *sizes, _lanes(matrix), _terms_adjoin(matrix), adds)
    return Launch((_blocks(matrix), parts), job, types, function=function)


def _terms_adjoin(matrix: DeviceArray) -> bool:
    """Neighbouring threads take neighbouring terms if so, and otherwise neighbouring rows."""
    return abs(matrix.strides[1]) <= abs(matrix.strides[0])


def _lanes(matrix: DeviceArray) -> int:
    """How many threads share a row's terms: those that the rows leave idle, and a warp where the terms adjoin."""
    rows, terms = matrix.shape
    idle = THREADS // _power_of_two(ceil_div(rows, _TURNS))
    return max(min(max(idle, _WARP * _terms_adjoin(matrix)), _power_of_two(terms)), _FEWEST_LANES)


def _blocks(matrix: DeviceArray) -> int:
    return ceil_div(matrix.shape[0], THREADS // _lanes(matrix) * _TURNS)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _in_numpy(matrix: NDArray[Any], vector: NDArray[Any], out: NDArray[Any], scratch: NDArray[Any], adds: bool) -> None:
    scratch[...] = np.nan
    product = matrix @ vector.astype(np.float64)
    out[...] = out + product if adds else product


TIMES_VECTOR = OwnKernel(__package__, "integers.cu", _launches, _in_numpy)
