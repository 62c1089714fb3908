"""Moving the lower triangles of a run of matrices on a device."""

import struct

import numpy as np

from gpu_linalg._backends.device.array import FLOAT64, DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.device.own_kernel import KernelUnavailable, Launch, OwnKernel, Program
from gpu_linalg._backends.device.protocol import Matrix
from gpu_linalg._backends.device.walks import THREADS
from gpu_linalg._operands.protocol import Array


def copy_lower(blas: DeviceBlas, n: int, source: Matrix, target: Matrix, count: int) -> None:
    """Into column-major matrices, with zeros above. `source` may be `target`."""
    try:
        blas.launch(COPY_LOWER, _as_stack(n, source, count), _as_stack(n, target, count))
    except KernelUnavailable:
        for index in range(count if source != target else 0):
            blas.routines.geam(n, n, source.member(index), target.member(index))
        for column in range(1, n):  # that column of every matrix at once
            blas.routines.clear(column, count, Matrix(target.at(0, column).address, max(target.stride, n)))


def flip_lower(blas: DeviceBlas, n: int, run: Matrix, count: int) -> None:
    """Onto the upper triangles of the same column-major matrices, with zeros below."""
    try:
        blas.launch(FLIP_LOWER, _as_stack(n, run, count))
    except KernelUnavailable:
        for column in range(n - 1):
            below, beside, length = run.at(column + 1, column), run.at(column, column + 1), n - 1 - column
            for index in range(count):
                source, target = below.member(index).address, beside.member(index).address
                blas.routines.copy(length, source, 1, target, run.leading, FLOAT64)
            blas.routines.clear(length, count, Matrix(below.address, max(run.stride, n)))


def _as_stack(n: int, run: Matrix, count: int) -> DeviceArray:
    steps = (run.leading, 1) if run.transposed else (1, run.leading)
    return DeviceArray(run.address, (count, n, n), (run.stride, *steps))


def _over(program: Program, stack: DeviceArray, argument: bytes) -> list[Launch]:
    return [Launch((min(-(-stack.size // THREADS), 64 * program.card.multiprocessors), 1), argument)]


def _copy_launches(program: Program, source: DeviceArray, target: DeviceArray) -> list[Launch]:
    (count, n, _), (source_stride, down, across), (stride, _, leading) = source.shape, source.strides, target.strides
    run = struct.pack("2Q7q", source.address, target.address, down, across, source_stride, leading, stride, n, count)
    return _over(program, source, run)


def _copy_in_numpy(source: Array, target: Array) -> None:
    np.copyto(target, np.tril(source))


def _flip_launches(program: Program, stack: DeviceArray) -> list[Launch]:
    (count, n, _), (stride, _, leading) = stack.shape, stack.strides
    return _over(program, stack, struct.pack("Q4q", stack.address, leading, stride, n, count))


def _flip_in_numpy(stack: Array) -> None:
    np.copyto(stack, np.tril(stack).mT)


COPY_LOWER = OwnKernel(__package__, "copy_lower.cu", _copy_launches, _copy_in_numpy)
FLIP_LOWER = OwnKernel(__package__, "flip_lower.cu", _flip_launches, _flip_in_numpy)
