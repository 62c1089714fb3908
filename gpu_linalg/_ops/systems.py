"""What the factorisations and solves have in common with each other, and with SciPy's."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray, is_column_major
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.device.protocol import TABLE_BYTES_PER_SYSTEM
from gpu_linalg._backends.host import all_finite
from gpu_linalg._loading import load
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array, Operand, Shape
from gpu_linalg._operands.reading import as_operand
from gpu_linalg._ops.stacks import broadcast_stacks, without_repeats
from gpu_linalg._plan.geometry import Geometry, geometry_of
from gpu_linalg._plan.kernel import Check

_MOST_TABLE_BYTES = 1 << 20
# A longer one wakes the threads of NumPy's OpenBLAS, which then spin on the cores that SciPy's needs.
_LONGEST_UNTHREADED_DOT = 10_000


class Systems(NamedTuple):
    """Triangles and their right-hand sides, checked against each other."""

    operands: tuple[Operand, Operand]
    shapes: tuple[Shape, Shape]
    geometry: Geometry
    stacked: bool
    flops: int  # of one triangular solve for each
    order: Literal["C", "F"]
    scratch: tuple[int, int]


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
        flops=geometry.batch * n * n * m,
        order="F" if m_letter and isinstance(sides, Dense) and is_column_major(sides.array) else "C",
        scratch=(TABLE_BYTES_PER_SYSTEM, min(geometry.batch * TABLE_BYTES_PER_SYSTEM, _MOST_TABLE_BYTES)),
    )


class Finite(NamedTuple):
    position: int
    function: str
    name: str

    def on_host(self, values: Array) -> None:
        if not all_finite(values):
            raise ValueError(f"{self.function}: {self.name} must not contain infs or NaNs")

    def passes_on_device(self, blas: DeviceBlas, rows: DeviceArray, start: int) -> bool:
        return False


def check_all(checks: Sequence[Check], *values: Array) -> None:
    for check in checks:
        check.on_host(values[check.position])


def surely_finite(array: Array) -> bool:
    """The squares' sum is finite if all entries are, barring overflow, and costs a third as much as looking."""
    return array.size <= _LONGEST_UNTHREADED_DOT and math.isfinite(abs(np.vdot(array, array)))


def dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def lapack_routine(name: str, *operands: Operand) -> Any:
    """SciPy's choice for these operands, whose `dtype` is that of the result."""
    return scipy_linalg().get_lapack_funcs(name, [np.empty(0, operand.dtype) for operand in operands])


def scipy_linalg() -> Any:
    return load("scipy.linalg")  # takes longer than importing the rest of the library
