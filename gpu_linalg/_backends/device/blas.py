"""BLAS on device arrays: layouts become flags for column-major routines, never copies."""

import itertools
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from gpu_linalg._backends.device.array import FLOAT16, ITEM_BYTES, DeviceArray, dense
from gpu_linalg._backends.device.own_kernel import Arguments, OwnKernel
from gpu_linalg._backends.device.protocol import Matrix, Routines, Stream


class DeviceBlas:
    """What an operation queues one stripe's arithmetic on."""

    def __init__(
        self,
        routines: Routines,
        stream: Stream,
        scratch: DeviceArray,
        adds: tuple[bool, ...] = (False,),
        last: bool = True,
        deterministic: bool = False,
    ) -> None:
        self.routines = routines
        self.stream = stream
        self.scratch = scratch
        self.adds = adds  # for each result, whether it holds the value of earlier stripes
        self.add = adds[0]
        self.last = last  # whether no later stripe of this worker's adds to the first result
        self.deterministic = deterministic  # whether the policy asks for the same bits on every run

    def adding(self, add: bool) -> "DeviceBlas":
        return DeviceBlas(self.routines, self.stream, self.scratch, (add,), self.last, self.deterministic)

    def within(self, scratch_bytes: int) -> "DeviceBlas":
        entries = min(self.scratch.size, -(-scratch_bytes // ITEM_BYTES))
        scratch = self.scratch.rows(0, entries)
        return DeviceBlas(self.routines, self.stream, scratch, self.adds, self.last, self.deterministic)

    def launch(self, kernel: OwnKernel[Arguments], /, *arguments: Arguments.args, **_: Arguments.kwargs) -> None:
        """Its arguments go by position. Raises `KernelUnavailable` if it cannot run here."""
        self.routines.launch(kernel, *arguments)

    def named(self, routine: str, remark: str = "") -> str:
        """A BLAS routine, for the record."""
        return f"{self.routines.name} {routine}" + (f" ({remark})" if remark else "")

    def read(self, target: NDArray[Any], address: int) -> None:
        """Waits for all that is queued, so no replayable kernel may call it."""
        self.stream.synchronize()  # a copy to pageable memory would wait too, but holding the GIL
        self.stream.download(target, address)
        self.stream.synchronize()

    def multiply(self, a: DeviceArray, b: DeviceArray, out: DeviceArray, add: bool) -> str:
        """One product of matrices, by the routine that it names."""
        if out.shape[0] == 1:
            a, b, out = b.T, a.T, out.T
        if out.shape[1] > 1 or a.dtype == FLOAT16:
            self.gemm(a, b, out, add)
            return "gemm"
        m, k = a.shape
        self.routines.gemv(m, k, as_matrix(a), b.address, b.strides[0], out.address, out.strides[0], add)
        return "gemv"

    def gemm(
        self,
        a: DeviceArray,
        b: DeviceArray,
        out: DeviceArray,
        add: bool,
        count: int = 1,
        strides: tuple[int, ...] = (0, 0, 0),
    ) -> None:
        a_stride, b_stride, out_stride = strides
        if out.as_column_major()[0]:
            a, b, out, a_stride, b_stride = b.T, a.T, out.T, b_stride, a_stride
        (m, k), n = a.shape, b.shape[1]
        self.routines.gemm(
            m, n, k, as_matrix(a, a_stride), as_matrix(b, b_stride), as_matrix(out, out_stride), add, count
        )

    def copy(self, source: DeviceArray, out: DeviceArray) -> None:
        """Of float64 matrices or stacks, which broadcast. It needs no compiler."""
        gapless = (dense(out.address, out.shape, False), dense(out.address, out.shape, True))
        if source.shape == out.shape and source.strides == out.strides and out in gapless:
            self.routines.recorder.run(self.stream.copy, out.address, source.address, out.nbytes)
            return
        for _, _, (one, target) in runs_of((source, out), 1):
            if target.as_column_major()[0]:
                one, target = one.T, target.T
            self.routines.geam(target.shape[0], target.shape[1], as_matrix(one), as_matrix(target))


def as_matrix(array: DeviceArray, stride: int = 0) -> Matrix:
    transposed, leading = array.as_column_major()
    return Matrix(array.address, leading, transposed, stride, array.dtype)


def runs_of(stacks: tuple[DeviceArray, ...], largest: int) -> Iterator[tuple[int, tuple[int, ...], list[DeviceArray]]]:
    """Runs of evenly spaced matrices that cover stacks broadcast to the last one: count, strides, first matrices."""
    axes: list[tuple[int, tuple[int, ...]]] = []
    for axis in range(-stacks[-1].ndim, -2):
        size = stacks[-1].shape[axis]
        if size == 1:
            continue
        strides = tuple(s.strides[axis] if s.ndim >= -axis and s.shape[axis] > 1 else 0 for s in stacks)
        if axes and axes[-1][1] == tuple(stride * size for stride in strides):
            size *= axes.pop()[0]
        axes.append((size, strides))
    *outer, (length, strides) = sorted(axes) or [(1, (0,) * len(stacks))]
    steps = [step for _, step in outer] + [strides]
    for index in itertools.product(*(range(size) for size, _ in outer), range(0, length, largest)):
        first = [
            DeviceArray(
                stack.address + stack.dtype.itemsize * sum(i * s[which] for i, s in zip(index, steps, strict=True)),
                stack.shape[-2:],
                stack.strides[-2:],
                stack.dtype,
            )
            for which, stack in enumerate(stacks)
        ]
        yield min(largest, length - index[-1]), strides, first
