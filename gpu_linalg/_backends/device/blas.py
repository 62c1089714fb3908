"""The BLAS protocol on device arrays: layouts become flags for column-major routines, never copies."""

import itertools
from collections.abc import Callable, Iterator

from gpu_linalg._backends.device.array import FLOAT16, ITEM_BYTES, DeviceArray, dense
from gpu_linalg._backends.device.cholesky import DeviceCholesky
from gpu_linalg._backends.device.protocol import LARGEST_BATCH, Matrix, Routines, Stream
from gpu_linalg._backends.device.rows import row_dots
from gpu_linalg._backends.device.widening import widened_blocks

# syrk does half of gemm's flops but cannot spread a small result over the card.
_NARROWEST_SYRK = 768
# Blocks of rows that are whole BLAS tiles, with aligned columns.
_BLOCK_ALIGNMENT = 64
TABLE_BYTES_PER_SYSTEM = 16


class DeviceBlas:
    """Queues one stripe's arithmetic. With `add`, products are added to `out`, which holds earlier stripes' sum."""

    def __init__(
        self,
        routines: Routines,
        stream: Stream,
        scratch: DeviceArray,
        adds: tuple[bool, ...] = (False,),
        last: bool = True,
    ) -> None:
        self.routines = routines
        self._stream = stream
        self.scratch = scratch
        self.adds = adds  # for each result, whether it holds the value of earlier stripes
        self.add = adds[0]
        self.last = last  # whether no later stripe of this worker's adds to the first result

    def adding(self, add: bool) -> "DeviceBlas":
        return DeviceBlas(self.routines, self._stream, self.scratch, (add,), self.last)

    def within(self, scratch_bytes: int) -> "DeviceBlas":
        entries = min(self.scratch.size, -(-scratch_bytes // ITEM_BYTES))
        return DeviceBlas(self.routines, self._stream, self.scratch.rows(0, entries), self.adds, self.last)

    def product(self, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> str:
        if b.ndim == 1:
            b, out = b.with_axis(1), out.with_axis(out.ndim)
        if a.ndim == 1:
            a, out = a.with_axis(0), out.with_axis(out.ndim - 1)
        if out.ndim == 2:
            return self._named(self._multiply(a, b, out, self.add))
        for count, strides, matrices in _batches((a, b, out), LARGEST_BATCH):
            self._gemm(matrices[0], matrices[1], matrices[2], self.add, count, strides)
        return self._named("batched gemm")

    def gram(self, x: DeviceArray, weights: DeviceArray | None, out: DeviceArray) -> str:
        if weights is not None and x.dtype == FLOAT16:
            return self._widened(DeviceBlas.gram, (x, weights), out)
        out = _column_major_side(out)
        refusal = self.routines.fused_cross(x, None, weights, out, self.scratch, self.add)
        if refusal is None:
            return "fused kernel"
        wide = x.shape[1] >= _NARROWEST_SYRK and x.dtype != FLOAT16
        for block, scaled, add in self._weighted_blocks(x, x, weights):
            if wide:
                rows, columns = block.shape
                a, b = as_matrix(block.T), as_matrix(scaled.T)
                if a.transposed == b.transposed:
                    self.routines.syrk(columns, rows, a, b, as_matrix(out), add)
                    continue
            self._gemm(block.T, scaled, out, add)
        return self._named("syrk" if wide else "gemm", refusal)

    def cross(self, x: DeviceArray, y: DeviceArray, weights: DeviceArray | None, out: DeviceArray) -> str:
        if weights is not None and x.dtype == FLOAT16:
            return self._widened(DeviceBlas.cross, (x, y, weights), out)
        if y.ndim == 1:
            y, out = y.with_axis(1), out.with_axis(1)
        refusal = self.routines.fused_cross(x, y, weights, out, self.scratch, self.add)
        if refusal is None:
            return "fused kernel"
        if y.shape[1] > x.shape[1]:  # weight the narrower side
            x, y, out = y, x, out.T
        for block, scaled, add in self._weighted_blocks(x, y, weights):
            routine = self._multiply(block.T, scaled, out, add)
        return self._named(routine, refusal)

    def solve(
        self, a: DeviceArray, b: DeviceArray, out: DeviceArray, *, lower: bool, transpose: bool, unit_diagonal: bool
    ) -> str:
        if b.ndim == 1:
            b, out = b.with_axis(1), out.with_axis(out.ndim)
        if b is not out:
            self._copy(b, out)
        table = self.scratch
        largest = min(LARGEST_BATCH, table.shape[0] * ITEM_BYTES // TABLE_BYTES_PER_SYSTEM)
        for count, (a_stride, b_stride), (factor, sides) in _batches((a, out), largest):
            stored = as_matrix(factor, a_stride)
            # Row-major right-hand sides are their transpose to BLAS, which then solves XᵀAᵀ = Bᵀ.
            right = sides.as_column_major()[0]
            sides = sides.T if right else sides
            self.routines.trsm(
                sides.shape[0],
                sides.shape[1],
                stored._replace(transposed=stored.transposed ^ transpose ^ right),
                as_matrix(sides, b_stride),
                not right,
                lower ^ stored.transposed,
                unit_diagonal,
                count,
                table.address,
            )
        return self._named("trsm")

    def solve_factored(self, factor: DeviceArray, b: DeviceArray, out: DeviceArray, *, lower: bool) -> str:
        if b.ndim == 1:
            b, out = b.with_axis(1), out.with_axis(out.ndim)
        self.solve(factor, b, out, lower=lower, transpose=not lower, unit_diagonal=False)
        return self.solve(factor, out, out, lower=lower, transpose=lower, unit_diagonal=False)

    def cholesky(self, a: DeviceArray, out: DeviceArray) -> str:
        solver = DeviceCholesky(self.routines, self._stream, self.scratch, stacked=out.ndim > 2)
        runs = _batches((a, out), min(LARGEST_BATCH, solver.longest_run))
        routines = [
            solver.factorise(out.shape[-1], as_matrix(source, a_stride), as_matrix(target, out_stride), count)
            for count, (a_stride, out_stride), (source, target) in runs
        ]
        return f"{self.routines.solver_name} {routines[0]}"

    def quadratic_diag(self, x: DeviceArray, a: DeviceArray, out: DeviceArray) -> str:
        rows, columns = x.shape
        step = self.scratch.shape[0] // columns
        if step > _BLOCK_ALIGNMENT:
            step -= step % _BLOCK_ALIGNMENT
        for start in range(0, rows, step):
            stop = min(rows, start + step)
            block = x.rows(start, stop)
            product = dense(self.scratch.address, block.shape, not x.as_column_major()[0])
            self._gemm(block, a, product, False)
            row_dots(self.routines, block, product, out.rows(start, stop))
        return self._named("gemm")

    def mirror(self, out: DeviceArray) -> None:
        self.routines.mirror(out.shape[0], as_matrix(_column_major_side(out)))

    def _named(self, routine: str, refusal: str = "") -> str:
        return f"{self.routines.name} {routine}" + (f" ({refusal})" if refusal else "")

    def _widened(self, method: Callable[..., str], operands: tuple[DeviceArray, ...], out: DeviceArray) -> str:
        for number, (blocks, rest) in enumerate(widened_blocks(self.routines, self.scratch, *operands)):
            routine = method(DeviceBlas(self.routines, self._stream, rest, (self.add or number > 0,)), *blocks, out)
        return f"{routine} in float32"

    def _multiply(self, a: DeviceArray, b: DeviceArray, out: DeviceArray, add: bool) -> str:
        if out.shape[0] == 1:
            a, b, out = b.T, a.T, out.T
        if out.shape[1] > 1 or a.dtype == FLOAT16:
            self._gemm(a, b, out, add)
            return "gemm"
        m, k = a.shape
        self.routines.gemv(m, k, as_matrix(a), b.address, b.strides[0], out.address, out.strides[0], add)
        return "gemv"

    def _gemm(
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

    def _weighted_blocks(
        self, x: DeviceArray, y: DeviceArray, weights: DeviceArray | None
    ) -> Iterator[tuple[DeviceArray, DeviceArray, bool]]:
        """Row blocks of X and of WY, the latter in the scratch memory, and whether each adds to a running sum."""
        if weights is None:
            yield x, y, self.add
            return
        rows, columns = y.shape
        step = self.scratch.nbytes // (columns * y.dtype.itemsize)
        row_major = y.as_column_major()[0]
        for start in range(0, rows, step):
            stop = min(rows, start + step)
            scaled = dense(self.scratch.address, (stop - start, columns), not row_major, y.dtype)
            source, target = (y.rows(start, stop).T, scaled.T) if row_major else (y.rows(start, stop), scaled)
            m, n = target.shape
            address, weight_step = weights.rows(start, stop).address, weights.strides[0]
            self.routines.dgmm(m, n, as_matrix(source), address, weight_step, as_matrix(target), not row_major)
            yield x.rows(start, stop), scaled, self.add or start > 0

    def _copy(self, source: DeviceArray, out: DeviceArray) -> None:
        gapless = (dense(out.address, out.shape, False), dense(out.address, out.shape, True))
        if source.shape == out.shape and source.strides == out.strides and out in gapless:
            self._stream.copy(out.address, source.address, out.nbytes)
            return
        for _, _, (one, target) in _batches((source, out), 1):
            if target.as_column_major()[0]:
                one, target = one.T, target.T
            self.routines.geam(target.shape[0], target.shape[1], as_matrix(one), as_matrix(target))


def as_matrix(array: DeviceArray, stride: int = 0) -> Matrix:
    transposed, leading = array.as_column_major()
    return Matrix(array.address, leading, transposed, stride, array.dtype)


def _column_major_side(symmetric: DeviceArray) -> DeviceArray:
    return symmetric.T if symmetric.as_column_major()[0] else symmetric


def _batches(stacks: tuple[DeviceArray, ...], largest: int) -> Iterator[tuple[int, tuple[int, ...], list[DeviceArray]]]:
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
