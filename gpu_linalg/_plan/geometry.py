"""A call's index space: which axes its operands and result have, and which of them may be cut."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from gpu_linalg._backends.device.array import FLOAT64, DType
from gpu_linalg._operands.protocol import Shape
from gpu_linalg._plan.ragged import Ragged

Axes = tuple[int, ...]
Box = Sequence[tuple[int, int]]

# Every geometry's first axis has extent 1. Broadcast dimensions lie on it, and so does the cut of an uncuttable call.
UNIT_AXIS = 0


class Geometry(NamedTuple):
    """An axis that a result lacks is summed over, or combined in the result's own way.

    Of any two results, one has all the splittable axes of the other.
    """

    extents: Shape
    operands: tuple[Axes, ...]
    results: tuple[Axes, ...]
    splittable: Axes
    batch: int
    narrowest: int
    types: tuple[DType, ...]  # in which a device takes each operand, and holds each result
    running_sum: bool = False  # whether even one stripe adds to its first result again and again
    ragged: tuple[tuple[int, Ragged], ...] = ()  # each after its operand's position
    # Of a share: the positions of integers that the device widens, each with the bytes that an entry takes on the link.
    narrow: tuple[tuple[int, int], ...] = ()

    @property
    def arrays(self) -> tuple[Axes, ...]:
        return (*self.operands, *self.results)

    @property
    def first_result(self) -> int:
        """Its position among the `arrays`."""
        return len(self.operands)

    @property
    def result(self) -> Axes:
        return self.results[0]

    @property
    def result_shape(self) -> Shape:
        return self.shape_of(self.result)

    def shape_of(self, axes: Axes) -> Shape:
        return tuple([self.extents[axis] for axis in axes])

    def nbytes(self, position: int, extents: Sequence[int] | None = None) -> int:
        """The device memory taken by one of the `arrays`, or at most by a part of the given extents."""
        extents = extents or self.extents
        size = math.prod([extents[axis] for axis in self.arrays[position]])
        if self.ragged and (ragged := dict(self.ragged).get(position)):
            size = ragged.most_in(size)
        return self.types[position].itemsize * size

    def narrow_bytes(self, position: int, itemsize: int, extents: Sequence[int] | None = None) -> int:
        return self.nbytes(position, extents) // self.types[position].itemsize * itemsize

    def within(self, axis: int, start: int, stop: int) -> "Geometry":
        """For sizing the stripes of this range, whose ragged rows may be shorter than the others."""
        ragged = [(at, each.within(start, stop) if axis in self.operands[at] else each) for at, each in self.ragged]
        return self._replace(ragged=tuple(ragged)) if ragged else self

    def box(self, axis: int, start: int, stop: int) -> list[tuple[int, int]]:
        """Everything, but on one axis only a range."""
        box = [(0, extent) for extent in self.extents]
        box[axis] = (start, stop)
        return box


def ranges_of(axes: Axes, box: Box) -> list[tuple[int, int]]:
    return [box[axis] for axis in axes]


@functools.lru_cache(maxsize=1024)
def geometry_of(signature: str, splittable: str, shapes: tuple[Shape, ...], dtype: DType = FLOAT64) -> Geometry:
    """Read a signature such as "np,n->pp" against shapes that fit it; "1" marks a dimension of size 1.

    Dimensions before an operand's letters are a stack. Stacks broadcast, and may always be cut. Several
    results are listed as the operands are: "np->n,p".
    """
    inputs, output = signature.split("->")
    cores = inputs.split(",")
    stacks = [shape[: len(shape) - len(core)] for shape, core in zip(shapes, cores, strict=True)]
    depth = max(map(len, stacks))
    extents = [1] * (1 + depth)
    letters = {"1": UNIT_AXIS}
    operands = []
    for shape, stack, core in zip(shapes, stacks, cores, strict=True):
        axes = []
        for axis, size in enumerate(stack, 1 + depth - len(stack)):
            axes.append(UNIT_AXIS if size == 1 else axis)
            extents[axes[-1]] = size
        for letter, size in zip(core, shape[len(stack) :], strict=True):
            if letter not in letters:
                letters[letter] = len(extents)
                extents.append(size)
            axes.append(letters[letter])
        operands.append(tuple(axes))
    stack_axes = tuple(range(1, 1 + depth))
    results = tuple((*stack_axes, *(letters[letter] for letter in core)) for core in output.split(","))
    candidates = (*stack_axes, *(letters[letter] for letter in splittable if letter in letters))
    return Geometry(
        extents=tuple(extents),
        operands=tuple(operands),
        results=results,
        splittable=tuple(axis for axis in candidates if extents[axis] > 1),
        batch=math.prod(extents[1 : 1 + depth]),
        narrowest=min(extents[1 + depth :]),
        types=(dtype,) * (len(shapes) + len(results)),
    )
