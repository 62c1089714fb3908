"""What every operation here does to become a call on the library's one path."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import FLOATS, DeviceArray, DType, device_type
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.device.protocol import COMPILER
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._operands.reading import as_operand, as_out
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import UNIT_AXIS, Axes, Geometry
from gpu_linalg._plan.kernel import Kernel

# A name for each dimension of an array. Dimensions of one name are cut together, and None marks a broadcast one.
Labels = Sequence[Hashable | None]


def as_dense(value: Any, name: str) -> Dense:
    operand = as_operand(value, name)
    if isinstance(operand, Sparse):
        raise TypeError(f"{name} is sparse, which gpu_linalg.nn does not take; use gpu_linalg.matmul or toarray()")
    return operand


def broadcast_labels(operand: Dense, name: str, labels: Labels, shape: Shape) -> Labels:
    """Those of an operand that is broadcast to a result of these labels and this shape."""
    own = operand.shape
    skipped = len(shape) - len(own)
    if skipped < 0 or any(size not in (1, whole) for size, whole in zip(own, shape[skipped:], strict=True)):
        hint = "; use [:, None] for one value in each row" if len(own) == 1 and own == shape[-2:-1] else ""
        raise ValueError(f"{name} of shape {own} cannot be broadcast to the result's shape, {shape}{hint}")
    return [None if size == 1 else label for size, label in zip(own, labels[skipped:], strict=True)]


class Implementation(Kernel):
    """Each callable takes any box of the operands and of the result."""

    device_types: tuple[DType, ...] = FLOATS
    library, replayable = COMPILER, True

    def __init__(
        self,
        on_host: Callable[[Sequence[Array], Array], None],
        host_kernel: str,
        on_device: Callable[[DeviceBlas, Sequence[DeviceArray], DeviceArray], str],
        scratch: tuple[int, int],
        agrees: Callable[[Sequence[Array], Array, np.random.Generator], bool],
        foreseen: Callable[[bool, int], str] | None = None,
    ) -> None:
        self._on_host, self._host_kernel, self._on_device = on_host, host_kernel, on_device
        self.scratch, self._agrees, self._foreseen = scratch, agrees, foreseen

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        with np.errstate(all="ignore"):
            self._on_host(operands, results[0])
        return self._host_kernel

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        return self._on_device(blas, operands, results[0])

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: np.random.Generator) -> bool:
        return self._agrees(operands, results[0], random)

    def foreseen_on_host(self) -> str:
        return self._host_kernel

    def foreseen_on_device(self, simulated: bool, scratch_bytes: int) -> str:
        return self._foreseen(simulated, scratch_bytes) if self._foreseen else ""


def call_of(
    op: str,
    operands: Sequence[tuple[Dense, Labels]],
    result: tuple[Shape, Labels],
    implementation: Implementation,
    *,
    splittable: Labels,
    sides: tuple[int, int, int],
    dtype: np.dtype[Any],
    out: Any,
) -> Call:
    """`sides` are those of the matrix product that takes the same flops, the last two for one group."""
    shapes = tuple([operand.shape for operand, _ in operands])
    arrays = [(shape, labels) for shape, (_, labels) in zip(shapes, operands, strict=True)]
    return Call(
        op=op,
        operands=tuple([operand for operand, _ in operands]),
        shapes=shapes,
        geometry=_geometry(arrays, result, splittable, min(sides), device_type(dtype)),
        results=(Result(dtype),),
        flops=2 * math.prod(sides),
        kernel=implementation,
        out=as_out(out, result[0], dtype),
    )


def _geometry(
    operands: list[tuple[Shape, Labels]], result: tuple[Shape, Labels], splittable: Labels, narrowest: int, dtype: DType
) -> Geometry:
    """Only an empty result makes the call empty: a sum of no terms still goes through the epilogue."""
    extents = [1]
    axis_of: dict[Hashable | None, int] = {None: UNIT_AXIS}

    def axes(shape: Shape, labels: Labels, least: int) -> Axes:
        for size, label in zip(shape, labels, strict=True):
            if label not in axis_of:
                axis_of[label] = len(extents)
                extents.append(max(size, least))
        return tuple([axis_of[label] for label in labels])

    result_axes = axes(*result, least=0)
    operand_axes = tuple([axes(*operand, least=1) for operand in operands])
    cut = tuple([axis_of[label] for label in splittable if extents[axis_of[label]] > 1])
    types = (dtype,) * (len(operands) + 1)
    return Geometry(tuple(extents), operand_axes, (result_axes,), cut, 1, narrowest, types)
