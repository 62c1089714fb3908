"""A gathered product on a device: tiles of the gathered matrix in the scratch memory, each multiplied in turn."""

import struct
from collections.abc import Sequence

import numpy as np

from gpu_linalg._backends.device.array import FLOAT16, FLOAT32, DeviceArray, DType
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.device.own_kernel import Launch, OwnKernel, Program
from gpu_linalg._backends.device.walks import grid_for, type_name
from gpu_linalg._operands.protocol import Array
from gpu_linalg.nn._boxes import Boxes
from gpu_linalg.nn._ending import Ending
from gpu_linalg.nn._linear.device import MOST_TILE_BYTES, as_matrices, finished_product
from gpu_linalg.nn._space import SLACK_BYTES, Space, longest_row, pitch_of
from gpu_linalg.nn._views import sliced


def scratch_bytes(k: int, n: int, entries: int, dtype: DType) -> tuple[int, int]:
    """Half is for the tile, which has at least one column."""
    tile = min(k * pitch_of(n) * dtype.itemsize, MOST_TILE_BYTES)
    sums = min(entries * FLOAT32.itemsize * 2, MOST_TILE_BYTES) if dtype == FLOAT16 else 0
    least = 2 * (k * dtype.itemsize + SLACK_BYTES + 16)
    return least, least + 2 * max(tile, sums)


def gathered_product(blas: DeviceBlas, operands: Sequence[DeviceArray], out: DeviceArray, ending: Ending) -> str:
    a, data, rows, columns = operands[:4]
    a, out, ending = as_matrices(a, out, ending)
    space, (k,), (n,) = Space.of(blas.scratch), rows.shape, columns.shape
    width = longest_row((space.nbytes // 2 - SLACK_BYTES) // (k * a.dtype.itemsize))
    for (part,) in Boxes((n,), width):
        tile, rest = space.take(k, part.stop - part.start, a.dtype)
        blas.launch(GATHER, data, rows, sliced(columns, [part]), tile)
        index = [*[slice(0, size) for size in out.shape[:-1]], part]
        routine = finished_product(blas, a, tile, sliced(out, index), ending.at(index), rest)
    return f"gathered tiles into {routine}"


def _launches(
    program: Program, data: DeviceArray, rows: DeviceArray, columns: DeviceArray, tile: DeviceArray
) -> list[Launch]:
    """The three vectors have no gaps."""
    (height, width), addresses = tile.shape, [array.address for array in (tile, data, rows, columns)]
    argument = struct.pack("4Q3q", *addresses, height, width, tile.strides[0])
    return [Launch(grid_for(width, height), argument, {"ELEMENT": type_name(tile.dtype)})]


def _in_numpy(data: Array, rows: Array, columns: Array, tile: Array) -> None:
    np.copyto(tile, data[rows[:, None] + columns])


GATHER = OwnKernel(__package__, "gather.cu", _launches, _in_numpy)
