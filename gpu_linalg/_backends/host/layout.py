"""How arrays lie in memory: which ones BLAS can read as they are, and how to cut them up."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from gpu_linalg._backends.device.array import sum_type

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Index: TypeAlias = tuple[int | slice, ...]

BLAS_PREFIXES: dict[DType, str] = {
    np.dtype(np.float32): "s",
    np.dtype(np.float64): "d",
    np.dtype(np.complex64): "c",
    np.dtype(np.complex128): "z",
}
# Most builds of BLAS take 32-bit sizes.
LARGEST_SIZE = 2**31 - 1


def working_type(out: Array) -> DType:
    """The type that sums are kept in. NumPy, too, sums float16 products in float32."""
    dtype = sum_type(out.dtype)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def describe(matrix: Array, dtype: DType) -> tuple[bool, int] | None:
    """Whether BLAS sees the matrix transposed, and its leading dimension. None if BLAS cannot read it as `dtype`."""
    if matrix.dtype != dtype or dtype not in BLAS_PREFIXES or not matrix.flags.aligned:
        return None
    size = dtype.itemsize
    rows, columns = matrix.shape
    down, across = matrix.strides
    for transposed, length, count, step, gap in (
        (False, rows, columns, down, across),
        (True, columns, rows, across, down),
    ):
        leading, remainder = divmod(gap, size) if count > 1 else (length, 0)
        if (length == 1 or step == size) and not remainder and length <= leading <= LARGEST_SIZE >= count:
            return transposed, leading
    return None


def is_row_major(matrix: Array) -> bool:
    """Whether the entries of a row lie closer together than those of a column."""
    return matrix.shape[1] > 1 and abs(matrix.strides[1]) <= abs(matrix.strides[0])


def address(array: Array) -> int:
    return array.ctypes.data


def addresses(stack: Array) -> list[int]:
    """Where each matrix of a stack starts, in C order."""
    starts = np.array([address(stack)], np.int64)
    for length, stride in zip(stack.shape[:-2], stack.strides, strict=False):
        starts = (starts[:, None] + stride * np.arange(length, dtype=np.int64)).ravel()
    found: list[int] = starts.tolist()
    return found


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def spans(length: int, most: int, multiple: int = 1) -> list[slice]:
    """Nearly equal slices that cover `length`. `most` is rounded up to the `multiple` on which they start."""
    step = ceil_div(ceil_div(length, ceil_div(length, max(most, 1))), multiple) * multiple
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def pieces(shape: tuple[int, ...], most: int) -> list[Index]:
    """Indices that cover a non-empty shape, each with at most `most` entries (one at the least)."""
    inner = 1
    for axis in reversed(range(len(shape))):
        if inner * shape[axis] > most:
            parts = spans(shape[axis], most // inner)
            return [(*outer, part) for outer in np.ndindex(shape[:axis]) for part in parts]
        inner *= shape[axis]
    return [()]
