"""Cholesky factors on a device. These calls block, since only the device knows whether a matrix was definite."""

import numpy as np
from numpy.typing import NDArray

from gpu_linalg._backends.device.array import ITEM_BYTES, DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas, as_matrix, runs_of
from gpu_linalg._backends.device.protocol import LARGEST_BATCH, Matrix
from gpu_linalg._ops.cholesky.pivots import failed_in_stack, failed_pivot, not_positive_definite
from gpu_linalg._ops.cholesky.triangles import copy_lower, flip_lower
from gpu_linalg._ops.row_dots import row_dots

# Up to this order the batched routine is the quicker for any stack, and stands in when there is no workspace.
_SMALL_ORDER = 128
# Up to this one it is the quicker for a stack of at least so many.
_LARGEST_BATCHED_ORDER, _FEWEST_BATCHED = 512, 4
# For each matrix: a checksum of its pivots, its `info` and its address.
_BYTES_PER_MATRIX = 3 * ITEM_BYTES
_WORKSPACE_ALIGNMENT = 256


def scratch_bytes(n: int, count: int) -> tuple[int, int]:
    """The least and the most. The solver names its workspace only once it runs; with less, it gets smaller blocks."""
    least = n * ITEM_BYTES + _BYTES_PER_MATRIX
    return least, least + min(count * _BYTES_PER_MATRIX, 2 << 20) + n * min(n, 1024) * ITEM_BYTES + (1 << 20)


def factorise(blas: DeviceBlas, a: DeviceArray, out: DeviceArray) -> str:
    """The lower factor of each lower triangle, with zeros above it."""
    solver = _Solver(blas, stacked=out.ndim > 2)
    for count, (a_stride, out_stride), (source, target) in runs_of((a, out), min(LARGEST_BATCH, solver.longest_run)):
        routine = solver.factorise(out.shape[-1], as_matrix(source, a_stride), as_matrix(target, out_stride), count)
    return f"{blas.routines.solver_name} {routine}"


class _Solver:
    """Factorises runs of evenly spaced matrices of one order."""

    def __init__(self, blas: DeviceBlas, stacked: bool) -> None:
        self._blas, self._routines, self._stacked, scratch = blas, blas.routines, stacked, blas.scratch
        self._scratch = scratch.address
        self.longest_run = scratch.shape[0] * ITEM_BYTES // _BYTES_PER_MATRIX
        self._workspace = -(-(scratch.address + _BYTES_PER_MATRIX) // _WORKSPACE_ALIGNMENT) * _WORKSPACE_ALIGNMENT
        self._workspace_bytes = scratch.address + scratch.shape[0] * ITEM_BYTES - self._workspace

    def factorise(self, n: int, source: Matrix, target: Matrix, count: int) -> str:
        """A row-major target is taken for a column-major one, and transposed at the end."""
        row_major, target = target.transposed, target._replace(transposed=False)
        copy_lower(self._blas, n, source, target, count)
        if count > 1 and n <= (_LARGEST_BATCHED_ORDER if count >= _FEWEST_BATCHED else _SMALL_ORDER):
            routine = self._batched(n, target, count, 0)
        else:
            for index in range(count):
                routine = self._single(n, target.member(index), 0)
        if row_major:
            flip_lower(self._blas, n, target, count)
        else:
            copy_lower(self._blas, n, target, target, count)  # the solver may use the other triangle as scratch
        return routine

    def _batched(self, n: int, a: Matrix, count: int, offset: int) -> str:
        info = self._scratch + count * ITEM_BYTES
        self._routines.potrf_batched(n, a, count, info, info + count * ITEM_BYTES)
        self._check(n, a, count, offset)
        return "batched potrf"

    def _single(self, n: int, a: Matrix, offset: int) -> str:
        """`a` is the diagonal block of its matrix that starts at row `offset`."""
        routines = self._routines
        if routines.potrf(n, a, self._scratch + ITEM_BYTES, self._workspace, self._workspace_bytes):
            self._check(n, a, 1, offset)
            return "potrf"
        if n <= _SMALL_ORDER:
            return self._batched(n, a, 1, offset)
        half = n // 64 * 32
        below, rest = a.at(half, 0), a.at(half, half)
        self._single(half, a, offset)
        routines.trsm(n - half, half, a._replace(transposed=True), below, False, True, False, 1, self._scratch)
        routines.subtract_square(n - half, half, below, rest)
        self._single(n - half, rest, offset + half)
        return "potrf in blocks"

    def _check(self, n: int, a: Matrix, count: int, offset: int) -> None:
        # The pivots' sum of squares is finite if they all are, barring overflow.
        diagonals = DeviceArray(a.address, (count, n), (a.stride, a.leading + 1))
        row_dots(self._blas, diagonals, diagonals, DeviceArray(self._scratch, (count,), (1,)))
        report = self._read(count + -(-count // 2))
        infos = report[count:].view(np.int32)[:count]
        for index in np.flatnonzero((infos != 0) | ~np.isfinite(report[:count])).tolist():
            self._routines.geam(1, n, Matrix(a.member(index).address, a.leading + 1), Matrix(self._scratch, 1))
            if pivot := failed_pivot(int(infos[index]), self._read(n)):
                raise failed_in_stack() if self._stacked else not_positive_definite(offset + pivot)

    def _read(self, size: int) -> NDArray[np.float64]:
        values = np.empty(size)
        self._blas.read(values, self._scratch)
        return values
