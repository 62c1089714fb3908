"""A convolution's settings, checked against its shapes."""

import math
import operator
from typing import Any, Literal, NamedTuple

import numpy as np

from gpu_linalg._operands.protocol import Shape
from gpu_linalg._signals import reraise_if_from_handler

# What is computed: the convolution, or one of its gradients.
Quantity = Literal["y", "dx", "dw"]


class Axis(NamedTuple):
    """Along one spatial dimension, tap t of output j reads input j × stride + t × dilation − before."""

    size: int
    taps: int
    outputs: int
    stride: int
    dilation: int
    before: int

    @property
    def span(self) -> int:
        """From the first entry that is read to the last, padding included."""
        return (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return self.before > 0 or self.span - self.before > self.size

    def part(self, outputs: slice) -> "Axis":
        return self._replace(outputs=outputs.stop - outputs.start, before=self.before - outputs.start * self.stride)

    def readers(self, inputs: slice) -> tuple[slice, "Axis"]:
        """The outputs whose filters overlap these inputs, and the axis of just those two."""
        first = max(-(((self.taps - 1) * self.dilation - self.before - inputs.start) // self.stride), 0)
        outputs = slice(first, max(min((inputs.stop - 1 + self.before) // self.stride + 1, self.outputs), first))
        part = self.part(outputs)
        return outputs, part._replace(size=inputs.stop - inputs.start, before=part.before + inputs.start)


class Window(NamedTuple):
    batch: int
    groups: int
    channels: int  # of the input, in each group
    filters: int  # in each group
    axes: tuple[Axis, ...]

    @property
    def depth(self) -> int:
        """The number of terms in one output."""
        return self.channels * math.prod(self.taps)

    @property
    def sizes(self) -> Shape:
        return tuple([axis.size for axis in self.axes])

    @property
    def taps(self) -> Shape:
        return tuple([axis.taps for axis in self.axes])

    @property
    def outputs(self) -> Shape:
        return tuple([axis.outputs for axis in self.axes])

    @property
    def result_shape(self) -> Shape:
        return (self.batch, self.groups * self.filters, *self.outputs)

    @property
    def is_pointwise(self) -> bool:
        """With one tap and no stride or padding, each image is its own matrix of patches."""
        return all((axis.taps, axis.stride, axis.before, axis.outputs) == (1, 1, 0, axis.size) for axis in self.axes)

    def of_batch(self, images: int) -> "Window":
        return self._replace(batch=images)

    def reversed(self) -> "Window":
        """For strides of 1: the convolution from y's shape back to x's, whose taps are in the opposite order."""
        axes = [a._replace(size=a.outputs, outputs=a.size, before=a.span - a.outputs - a.before) for a in self.axes]
        return self._replace(channels=self.filters, filters=self.channels, axes=tuple(axes))


def window_of(function: str, x: Shape, w: Shape, stride: Any, padding: Any, dilation: Any, groups: Any) -> Window:
    shapes = f"x has shape {x} and w has shape {w}"
    if len(x) != len(w) or not 3 <= len(x) <= 5:
        raise ValueError(
            f"{function}: x must be (batch, channels, ...) and w (filters, channels / groups, ...), with the same "
            f"1, 2 or 3 spatial dimensions, but {shapes}"
        )
    groups = whole_number(groups, "groups", 1)
    if x[1] != w[1] * groups:
        hint = "; pass np.moveaxis(x, -1, 1) for channels-last data" if x[-1] == w[1] * groups else ""
        raise ValueError(f"{function}: with groups={groups}, x needs {w[1] * groups} channels, but {shapes}{hint}")
    if w[0] % groups:
        raise ValueError(f"{function}: with groups={groups}, w needs a multiple of {groups} filters, but {shapes}")
    if 0 in w[2:]:
        raise ValueError(f"{function}: w of shape {w} has no taps")
    count = len(x) - 2
    strides = [whole_number(value, "stride", 1) for value in _for_each(stride, "stride", count)]
    dilations = [whole_number(value, "dilation", 1) for value in _for_each(dilation, "dilation", count)]
    axes = []
    for size, taps, step, gap, pad in zip(
        x[2:], w[2:], strides, dilations, _for_each(padding, "padding", count), strict=True
    ):
        reach = (taps - 1) * gap + 1
        before, after = _padding(pad, size, reach, step)
        if (padded := size + before + after) < reach:
            raise ValueError(f"{function}: the filter spans {reach} entries, and x, padded, only {padded}; {shapes}")
        axes.append(Axis(size, taps, (padded - reach) // step + 1, step, gap, before))
    return Window(x[0], groups, w[1], w[0] // groups, tuple(axes))


def as_shape(value: Any, name: str) -> Shape:
    if not _is_sequence(value):
        raise TypeError(f"{name} must be a tuple of integers, not {type(value).__name__}")
    return tuple([whole_number(size, f"each entry of {name}", 0) for size in value])


def whole_number(value: Any, name: str, least: int) -> int:
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError as error:
        reraise_if_from_handler(error)
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _for_each(value: Any, name: str, count: int) -> list[Any]:
    if not _is_sequence(value):
        return [value] * count
    if len(value) != count:
        hint = "; write [(before, after)] for unequal sides" if name == "padding" and len(value) == 2 * count else ""
        raise ValueError(
            f"{name} must be one value or one for each of {count} spatial dimensions, not {len(value)}{hint}"
        )
    return list(value)


def _padding(value: Any, size: int, reach: int, stride: int) -> tuple[int, int]:
    if isinstance(value, str):
        totals = {"valid": 0, "same": max(reach - (size % stride or stride), 0), "full": 2 * (reach - 1)}
        if (total := totals.get(value.strip().lower())) is None:
            raise ValueError(f"padding must be numbers, 'valid', 'same' or 'full', not {value!r}")
        return total // 2, total - total // 2
    sides = value if _is_sequence(value) else (value, value)
    if len(sides) != 2:
        raise ValueError(f"the padding of one dimension must be a number or a pair (before, after), not {len(sides)}")
    return whole_number(sides[0], "padding", 0), whole_number(sides[1], "padding", 0)
