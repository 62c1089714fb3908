"""From a function and its operands' shapes to the arguments that it takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpu_linalg import cho_solve, nn
from gpu_linalg._operands.dense import bare_operand
from gpu_linalg._operands.protocol import Shape
from gpu_linalg._plan.call import Call
from gpu_linalg._run.explain import bind_shapes

Function = Callable[..., Any]

# These take a shape itself after their two arrays.
GRADIENTS: tuple[Function, ...] = (nn.conv_backward_data, nn.conv_backward_filter)
CONVOLUTIONS: tuple[Function, ...] = (nn.conv, *GRADIENTS)


def array_shapes(function: Function, shapes: Sequence[Shape]) -> Sequence[Shape]:
    return shapes[:2] if function in GRADIENTS else shapes


def is_offsets(function: Function, position: int) -> bool:
    return function is nn.gather_matmul and position >= 2


def arguments_of(function: Function, arrays: Sequence[Any], shapes: Sequence[Shape]) -> Sequence[Any]:
    """`cho_solve` takes its factor as one of a pair."""
    return [(arrays[0], False), *arrays[1:]] if function is cho_solve else [*arrays, *shapes[len(arrays) :]]


def bind_call(function: Function, shapes: Sequence[Shape], dtype: str, options: Mapping[str, Any]) -> Call:
    """The call on operands that take no memory."""
    arrays = [
        bare_operand(shape, np.intp if is_offsets(function, position) else dtype)
        for position, shape in enumerate(array_shapes(function, shapes))
    ]
    return bind_shapes(function, *arguments_of(function, arrays, shapes), **options)
