"""Products that are finished before they leave the device."""

from collections.abc import Sequence

from gpu_linalg._backends.device.array import FLOAT16, FLOAT32, FLOAT64, DeviceArray, DType
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._ops.matmul.device import product
from gpu_linalg.nn._device.kernels import Ending, kernels_of
from gpu_linalg.nn._device.space import SLACK_BYTES, Space, entries_within, longest_row, pitch_of
from gpu_linalg.nn._device.views import merged, sliced, split, suits_blas
from gpu_linalg.nn._tiles import Boxes

# cuBLASLt's advice for Hopper.
_FUSED_WORKSPACE_BYTES = 32 << 20
# For a tile of B, and for float32 sums that await their epilogue.
_MOST_TILE_BYTES = 128 << 20


def linear_scratch(entries: int, dtype: DType) -> tuple[int, int]:
    """The least and the most, for a result of so many entries."""
    if dtype == FLOAT16:
        sums = min(entries * FLOAT32.itemsize * 2, _MOST_TILE_BYTES)
        return 2 * SLACK_BYTES, 2 * SLACK_BYTES + max(sums, _FUSED_WORKSPACE_BYTES)
    return 0, 0 if dtype == FLOAT64 else _FUSED_WORKSPACE_BYTES


def gather_scratch(k: int, n: int, entries: int, dtype: DType) -> tuple[int, int]:
    """Half is for the tile, which has at least one column."""
    tile = min(k * pitch_of(n) * dtype.itemsize, _MOST_TILE_BYTES)
    sums = min(entries * FLOAT32.itemsize * 2, _MOST_TILE_BYTES) if dtype == FLOAT16 else 0
    least = 2 * (k * dtype.itemsize + SLACK_BYTES + 16)
    return least, least + 2 * max(tile, sums)


def linear(blas: DeviceBlas, x: DeviceArray, weight: DeviceArray, out: DeviceArray, ending: Ending) -> str:
    if weight.ndim == 1:
        weight, out = weight.with_axis(1), out.with_axis(out.ndim)
        ending = ending.viewed(lambda term: term.with_axis(term.ndim))
    x, out, ending = _as_matrices(x, out, ending)
    return finished_product(blas, x, weight, out, ending, Space.of(blas.scratch))


def gathered_product(blas: DeviceBlas, operands: Sequence[DeviceArray], out: DeviceArray, ending: Ending) -> str:
    a, data, rows, columns = operands[:4]
    a, out, ending = _as_matrices(a, out, ending)
    space, (k,), (n,) = Space.of(blas.scratch), rows.shape, columns.shape
    width = longest_row((space.nbytes // 2 - SLACK_BYTES) // (k * a.dtype.itemsize))
    for (part,) in Boxes((n,), width):
        tile, rest = space.take(k, part.stop - part.start, a.dtype)
        kernels_of(blas.routines).gather(data, rows, sliced(columns, [part]), tile)
        index = [*[slice(0, size) for size in out.shape[:-1]], part]
        routine = finished_product(blas, a, tile, sliced(out, index), ending.at(index), rest)
    return f"gathered tiles into {routine}"


def finished_product(
    blas: DeviceBlas, a: DeviceArray, b: DeviceArray, out: DeviceArray, ending: Ending, space: Space
) -> str:
    """Of matrices or of stacks, which broadcast. `out` has all their dimensions."""
    kernels = kernels_of(blas.routines)
    if ending.epilogue.is_empty:
        return product(blas, a, b, out)
    if out.ndim == 2 and (routine := kernels.fused_product(a, b, out, ending, space)):
        return routine
    if out.dtype != FLOAT16:
        routine = product(blas, a, b, out)
        kernels.finish(out, out, ending)
        return f"{routine}, then the epilogue kernel"
    most = entries_within((space.nbytes - SLACK_BYTES // 2) // FLOAT32.itemsize, out.shape[-1])
    for index in Boxes(out.shape, most):
        block = sliced(out, index)
        sums = split(space.take(block.size // block.shape[-1], block.shape[-1], FLOAT32)[0], 0, block.shape[:-1])
        *stack, rows, columns = index
        inner = slice(0, a.shape[-1])
        routine = product(blas, _factor(a, [*stack, rows, inner]), _factor(b, [*stack, inner, columns]), sums)
        kernels.finish(sums, block, ending.at(index))
    return f"{routine}, then the epilogue kernel"


def _factor(array: DeviceArray, index: list[slice]) -> DeviceArray:
    return sliced(array, index[len(index) - array.ndim :])


def _as_matrices(x: DeviceArray, out: DeviceArray, ending: Ending) -> tuple[DeviceArray, DeviceArray, Ending]:
    """A vector becomes a row, and a stack one tall matrix if its strides allow."""
    if x.ndim == 2:
        return x, out, ending
    arrays = (x, out, *ending.arrays)
    flat = [matrix for array in arrays if (matrix := merged(array, 0, x.ndim - 1))]
    if len(flat) < len(arrays) or not (suits_blas(flat[0]) and suits_blas(flat[1])):
        return x, out, ending
    return flat[0], flat[1], Ending(ending.epilogue, tuple(flat[2:]))
