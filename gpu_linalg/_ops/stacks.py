"""Broadcasting of stacked matrices."""

import numpy as np

from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Operand, Shape
from gpu_linalg._signals import reraise_if_from_handler


def broadcast_stacks(a: Shape, b: Shape, function: str) -> Shape:
    try:
        return np.broadcast_shapes(a[:-2], b[:-2]) if len(a) > 2 or len(b) > 2 else ()
    except ValueError as error:
        reraise_if_from_handler(error)
        raise ValueError(f"{function}: the stacks of shapes {a} and {b} do not broadcast") from None


def without_repeats(a: Operand, b: Operand) -> tuple[Operand, Operand]:
    """Undo `np.broadcast_to` on stacks, so that a repeated matrix is uploaded once."""
    a = _collapsed(a, b.shape)
    return a, _collapsed(b, a.shape)


def _collapsed(operand: Operand, other: Shape) -> Operand:
    if not isinstance(operand, Dense) or operand.bare or operand.store or 0 not in operand.array.strides[:-2]:
        return operand
    array = operand.array
    # The other operand has to keep the dimension, or the result would lose it.
    index = [
        slice(1) if array.strides[axis] == 0 and other[axis : axis + 1] == (array.shape[axis],) else slice(None)
        for axis in range(-array.ndim, -2)
    ]
    return operand._replace(array=array[tuple(index)])
