"""Copying the lower triangles of a run of matrices on a device into column-major ones, with zeros above."""

import struct

import numpy as np

from gpu_linalg._backends.device.array import ITEM_BYTES, DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.device.own_kernel import KernelUnavailable, Launch, OwnKernel, Program
from gpu_linalg._backends.device.protocol import Matrix
from gpu_linalg._backends.device.walks import THREADS
from gpu_linalg._operands.protocol import Array


def copy_lower(blas: DeviceBlas, n: int, source: Matrix, target: Matrix, count: int) -> None:
    """`source` may be `target`."""
    try:
        blas.launch(COPY_LOWER, _as_stack(n, source, count), _as_stack(n, target, count))
    except KernelUnavailable:
        _copy_and_clear(blas, n, source, target, count)


def _as_stack(n: int, run: Matrix, count: int) -> DeviceArray:
    steps = (run.leading, 1) if run.transposed else (1, run.leading)
    return DeviceArray(run.address, (count, n, n), (run.stride, *steps))


def _launches(program: Program, source: DeviceArray, target: DeviceArray) -> list[Launch]:
    (count, n, _), (source_stride, down, across), (stride, _, leading) = source.shape, source.strides, target.strides
    run = struct.pack("2Q7q", source.address, target.address, down, across, source_stride, leading, stride, n, count)
    return [Launch((min(-(-source.size // THREADS), 64 * program.card.multiprocessors), 1), run)]


def _in_numpy(source: Array, target: Array) -> None:
    np.copyto(target, np.tril(source))


COPY_LOWER = OwnKernel(__package__, "copy_lower.cu", _launches, _in_numpy)


def _copy_and_clear(blas: DeviceBlas, n: int, source: Matrix, target: Matrix, count: int) -> None:
    if source != target:
        for index in range(count):
            blas.routines.geam(n, n, source.member(index), target.member(index))
    for column in range(1, n):  # that column of every matrix at once
        top = target.address + column * target.leading * ITEM_BYTES
        blas.routines.clear(column, count, Matrix(top, max(target.stride, n)))
