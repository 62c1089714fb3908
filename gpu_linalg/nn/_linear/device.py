"""Products that are finished before they leave the device."""

from gpu_linalg._backends.device.array import FLOAT16, FLOAT32, FLOAT64, DeviceArray, DType
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._loading import load
from gpu_linalg._ops.matmul.device import product
from gpu_linalg.nn._boxes import Boxes
from gpu_linalg.nn._ending import FINISH, Ending
from gpu_linalg.nn._space import SLACK_BYTES, Space, entries_within
from gpu_linalg.nn._views import merged, sliced, split, suits_blas

# cuBLASLt's advice for Hopper.
_FUSED_WORKSPACE_BYTES = 32 << 20
# For a tile of B, and for float32 sums that await their epilogue.
MOST_TILE_BYTES = 128 << 20


def scratch_bytes(entries: int, dtype: DType) -> tuple[int, int]:
    """The least and the most, for a result of so many entries."""
    if dtype == FLOAT16:
        sums = min(entries * FLOAT32.itemsize * 2, MOST_TILE_BYTES)
        return 2 * SLACK_BYTES, 2 * SLACK_BYTES + max(sums, _FUSED_WORKSPACE_BYTES)
    return 0, 0 if dtype == FLOAT64 else _FUSED_WORKSPACE_BYTES


def linear(blas: DeviceBlas, x: DeviceArray, weight: DeviceArray, out: DeviceArray, ending: Ending) -> str:
    if weight.ndim == 1:
        weight, out = weight.with_axis(1), out.with_axis(out.ndim)
        ending = ending.viewed(lambda term: term.with_axis(term.ndim))
    x, out, ending = as_matrices(x, out, ending)
    return finished_product(blas, x, weight, out, ending, Space.of(blas.scratch))


def finished_product(
    blas: DeviceBlas, a: DeviceArray, b: DeviceArray, out: DeviceArray, ending: Ending, space: Space
) -> str:
    """Of matrices or of stacks, which broadcast. `out` has all their dimensions."""
    if ending.epilogue.is_empty:
        return product(blas, a, b, out)
    if out.ndim == 2 and (routine := _in_cublas_lt(blas, a, b, out, ending, space)):
        return routine
    if out.dtype != FLOAT16:
        routine = product(blas, a, b, out)
        blas.launch(FINISH, out, out, ending)
        return f"{routine}, then the epilogue kernel"
    most = entries_within((space.nbytes - SLACK_BYTES // 2) // FLOAT32.itemsize, out.shape[-1])
    for index in Boxes(out.shape, most):
        block = sliced(out, index)
        sums = split(space.take(block.size // block.shape[-1], block.shape[-1], FLOAT32)[0], 0, block.shape[:-1])
        *stack, rows, columns = index
        inner = slice(0, a.shape[-1])
        routine = product(blas, _factor(a, [*stack, rows, inner]), _factor(b, [*stack, inner, columns]), sums)
        blas.launch(FINISH, sums, block, ending.at(index))
    return f"{routine}, then the epilogue kernel"


def _in_cublas_lt(
    blas: DeviceBlas, a: DeviceArray, b: DeviceArray, out: DeviceArray, ending: Ending, space: Space
) -> str:
    """The routine's name, or nothing if none has this epilogue."""
    if blas.routines.simulated:
        return ""
    load("gpu_linalg.nn._linear.cublas_lt")
    from gpu_linalg.nn._linear.cublas_lt import fused_products  # it loads CUDA's bindings

    return fused_products(blas.routines).multiply(a, b, out, ending, space)


def _factor(array: DeviceArray, index: list[slice]) -> DeviceArray:
    return sliced(array, index[len(index) - array.ndim :])


def as_matrices(x: DeviceArray, out: DeviceArray, ending: Ending) -> tuple[DeviceArray, DeviceArray, Ending]:
    """A vector becomes a row, and a stack one tall matrix if its strides allow."""
    if x.ndim == 2:
        return x, out, ending
    arrays = (x, out, *ending.arrays)
    flat = [matrix for array in arrays if (matrix := merged(array, 0, x.ndim - 1))]
    if len(flat) < len(arrays) or not (suits_blas(flat[0]) and suits_blas(flat[1])):
        return x, out, ending
    return flat[0], flat[1], Ending(ending.epilogue, tuple(flat[2:]))
