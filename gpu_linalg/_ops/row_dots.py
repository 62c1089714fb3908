"""The dot product of each pair of rows, on a device."""

import struct

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.device.own_kernel import KernelUnavailable, Launch, OwnKernel, Program
from gpu_linalg._backends.device.protocol import LARGEST_BATCH, Matrix
from gpu_linalg._backends.device.walks import THREADS
from gpu_linalg._operands.protocol import Array


def row_dots(blas: DeviceBlas, x: DeviceArray, y: DeviceArray, out: DeviceArray) -> None:
    """`x` and `y` are float64, with any strides."""
    try:
        blas.launch(ROW_DOTS, x, y, out)
    except KernelUnavailable:
        _as_batched_products(blas, x, y, out)


def _launches(program: Program, x: DeviceArray, y: DeviceArray, out: DeviceArray) -> list[Launch]:
    n, p = x.shape
    # Neighbouring threads read neighbouring entries, whichever way those run.
    lanes = 1 if x.strides[0] == 1 and n > 1 else min(32, 1 << (p // 4).bit_length())
    rows = struct.pack("3Q8q", x.address, y.address, out.address, *x.strides, *y.strides, *out.strides, n, p, lanes)
    return [Launch((-(-n * lanes // THREADS), 1), rows)]


def _in_numpy(x: Array, y: Array, out: Array) -> None:
    np.copyto(out, (x * y).sum(axis=1))


ROW_DOTS = OwnKernel(__package__, "row_dots.cu", _launches, _in_numpy)


def _as_batched_products(blas: DeviceBlas, x: DeviceArray, y: DeviceArray, out: DeviceArray) -> None:
    rows, columns = x.shape
    for start in range(0, rows, LARGEST_BATCH):
        stop = min(rows, start + LARGEST_BATCH)
        left = Matrix(x.rows(start, stop).address, x.strides[1], False, x.strides[0])
        right = Matrix(y.rows(start, stop).address, y.strides[1], True, y.strides[0])
        dots = Matrix(out.rows(start, stop).address, 1, False, out.strides[0])
        blas.routines.gemm(1, 1, columns, left, right, dots, False, stop - start)
