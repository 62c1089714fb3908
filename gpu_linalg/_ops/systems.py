"""What the factorisations and solves have in common with each other, and with SciPy's."""

import functools
from typing import Any, Literal, NamedTuple

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray, DType, is_column_major
from gpu_linalg._backends.device.protocol import TABLE_BYTES_PER_SYSTEM
from gpu_linalg._loading import load
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array, Operand, Shape
from gpu_linalg._operands.reading import as_operand, as_out
from gpu_linalg._ops.stacks import broadcast_stacks, without_repeats
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import Geometry, geometry_of
from gpu_linalg._plan.kernel import Kernel

_MOST_TABLE_BYTES = 1 << 20


class Systems(NamedTuple):
    """Triangles and their right-hand sides, checked against each other."""

    operands: tuple[Operand, Operand]
    shapes: tuple[Shape, Shape]
    geometry: Geometry
    stacked: bool
    dtype: DType
    flops: int  # of one triangular solve for each
    order: Literal["C", "F"]
    scratch: tuple[int, int]

    @property
    def replayable(self) -> bool:
        """A batched solve waits for the upload of its addresses."""
        return not self.stacked

    def call(self, op: str, kernel: Kernel, flops: int, out: Any) -> Call:
        result, target = Result(self.dtype, self.order), as_out(out, self.geometry.result_shape, self.dtype)
        return Call(op, self.operands, self.shapes, self.geometry, (result,), flops, kernel, target)


def as_systems(a: Any, b: Any, function: str, name: str) -> Systems:
    """`name` is what `function` calls its triangle."""
    factor: Operand
    sides: Operand
    factor, sides = as_operand(a, name), as_operand(b, "b")
    a_shape, b_shape = shapes = factor.shape, sides.shape
    if len(a_shape) < 2 or a_shape[-1] != a_shape[-2]:
        raise ValueError(f"{function}: {name} must be square, but the shapes are {a_shape} and {b_shape}")
    n = a_shape[-1]
    if not b_shape or b_shape[-2 if len(b_shape) > 1 else 0] != n:
        raise ValueError(f"{function}: b of shape {b_shape} must have the rows of {name}, {a_shape}")
    stack = broadcast_stacks(a_shape, b_shape, function)
    if stack:
        factor, sides = without_repeats(factor, sides)
    m_letter, m = ("m", b_shape[-1]) if len(b_shape) > 1 else ("", 1)
    geometry = geometry_of(f"nn,n{m_letter}->n{m_letter}", "m", (factor.shape, sides.shape))
    return Systems(
        operands=(factor, sides),
        shapes=shapes,
        geometry=geometry,
        stacked=bool(stack),
        dtype=lapack_type(factor, sides),
        flops=geometry.batch * n * n * m,
        order="F" if m_letter and isinstance(sides, Dense) and is_column_major(sides.array) else "C",
        scratch=(TABLE_BYTES_PER_SYSTEM, min(geometry.batch * TABLE_BYTES_PER_SYSTEM, _MOST_TABLE_BYTES)),
    )


def as_pair(c_and_lower: Any, function: str) -> tuple[Any, Any]:
    if not isinstance(c_and_lower, tuple | list) or len(c_and_lower) != 2:
        raise ValueError(f"{function}: the first argument must be the pair (c, lower) that cho_factor returns")
    return c_and_lower[0], c_and_lower[1]


def one_flag(lower: Any, function: str) -> bool:
    """SciPy's `cho_factor` gives one for each matrix of a stack."""
    flags = np.asarray(lower, bool)
    if flags.any() and not flags.all():
        raise ValueError(f"{function}: lower must be the same for every matrix of a stack")
    return bool(flags.any())


def as_columns(b: Array, out: Array) -> tuple[Array, Array]:
    """One right-hand side is a matrix of one column."""
    return (b[:, None], out[..., None]) if b.ndim == 1 else (b, out)


def as_device_columns(b: DeviceArray, out: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    return (b.with_axis(1), out.with_axis(out.ndim)) if b.ndim == 1 else (b, out)


def dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def lapack_type(*operands: Operand) -> DType:
    """The one that SciPy solves in, for these operands."""
    return _lapack_type(*[operand.dtype for operand in operands])


@functools.cache
def _lapack_type(*dtypes: DType) -> DType:
    dtype: DType = scipy_linalg().get_lapack_funcs("potrf", [np.empty(0, each) for each in dtypes]).dtype
    return dtype


def scipy_linalg() -> Any:
    return load("scipy.linalg")  # takes longer than importing the rest of the library
