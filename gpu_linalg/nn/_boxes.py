"""Boxes that cover an array."""

import math
from collections.abc import Iterator

from gpu_linalg._backends.host.layout import ceil_div
from gpu_linalg._operands.protocol import Shape


class Boxes:
    """Of at most `most` entries and about one size, in C order. A list of them could outgrow the workspace."""

    def __init__(self, shape: Shape, most: int) -> None:
        self._shape, self.steps = shape, [1] * len(shape)
        for axis, size in reversed(list(enumerate(shape))) if all(shape) else ():
            self.steps[axis] = ceil_div(size, ceil_div(size, max(most, 1)))
            most //= size
        self._counts = [ceil_div(size, step) for size, step in zip(shape, self.steps, strict=True)]

    def __len__(self) -> int:
        return math.prod(self._counts)

    def __getitem__(self, number: int) -> list[slice]:
        parts: list[slice] = []
        for size, step, count in zip(self._shape[::-1], self.steps[::-1], self._counts[::-1], strict=True):
            number, position = divmod(number, count)
            parts.insert(0, slice(position * step, min((position + 1) * step, size)))
        return parts

    def __iter__(self) -> Iterator[list[slice]]:
        return map(self.__getitem__, range(len(self)))
