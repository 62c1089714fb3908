"""float16 rows that are to be weighted: a weighted row has neither the range nor the digits of float16."""

from collections.abc import Iterator

from gpu_linalg._backends.device.array import FLOAT32, DeviceArray, dense
from gpu_linalg._backends.device.protocol import Routines

_ROUND_ROWS = 64


def widened_blocks(
    routines: Routines, scratch: DeviceArray, *arrays: DeviceArray
) -> Iterator[tuple[list[DeviceArray], DeviceArray]]:
    """float32 copies of blocks of their rows in half of `scratch`, which must hold one row of each; and the rest."""
    rows = arrays[0].shape[0]
    row_bytes = sum([array.size // rows for array in arrays]) * FLOAT32.itemsize
    step = scratch.nbytes // 2 // row_bytes
    step -= step % _ROUND_ROWS if step > _ROUND_ROWS else 0
    rest = scratch.rows(-(-step * row_bytes // scratch.dtype.itemsize), scratch.size)
    for start in range(0, rows, step):
        address, copies = scratch.address, []
        for block in [array.rows(start, min(rows, start + step)) for array in arrays]:
            copies.append(dense(address, block.shape, block.ndim > 1 and not block.as_column_major()[0], FLOAT32))
            routines.convert(block, copies[-1])
            address += copies[-1].nbytes
        yield copies, rest
