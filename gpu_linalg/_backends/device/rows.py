"""The dot product of each pair of rows, on a device."""

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.protocol import LARGEST_BATCH, Matrix, Routines


def row_dots(routines: Routines, x: DeviceArray, y: DeviceArray, out: DeviceArray) -> None:
    """`x` and `y` may have any strides. Without the kernel, each row is one product of a batch."""
    if routines.row_dots(x, y, out):
        return
    rows, columns = x.shape
    for start in range(0, rows, LARGEST_BATCH):
        stop = min(rows, start + LARGEST_BATCH)
        left = Matrix(x.rows(start, stop).address, x.strides[1], False, x.strides[0])
        right = Matrix(y.rows(start, stop).address, y.strides[1], True, y.strides[0])
        dots = Matrix(out.rows(start, stop).address, 1, False, out.strides[0])
        routines.gemm(1, 1, columns, left, right, dots, False, stop - start)
