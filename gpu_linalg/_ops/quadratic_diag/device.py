"""diag(XAXᵀ) on a device, with a block of XA at a time in the scratch memory."""

from gpu_linalg._backends.device.array import ITEM_BYTES, DeviceArray, dense
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._ops.row_dots import row_dots

_MOST_SCRATCH_BYTES = 128 << 20
# Blocks of rows that are whole BLAS tiles, with aligned columns.
_BLOCK_ALIGNMENT = 64


def scratch_bytes(n: int, p: int) -> tuple[int, int]:
    return p * ITEM_BYTES, min(n * p * ITEM_BYTES, _MOST_SCRATCH_BYTES)


def quadratic_diag(blas: DeviceBlas, x: DeviceArray, a: DeviceArray, out: DeviceArray) -> str:
    rows, columns = x.shape
    step = blas.scratch.shape[0] // columns
    if step > _BLOCK_ALIGNMENT:
        step -= step % _BLOCK_ALIGNMENT
    for start in range(0, rows, step):
        stop = min(rows, start + step)
        block = x.rows(start, stop)
        product = dense(blas.scratch.address, block.shape, not x.as_column_major()[0])
        blas.gemm(block, a, product, False)
        row_dots(blas, block, product, out.rows(start, stop))
    return blas.named("gemm")
