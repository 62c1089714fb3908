"""What a reduction computes, in NumPy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import FLOAT64, DType
from gpu_linalg._operands.protocol import Array

# What joins two values. In the order of reduce.cu's enum.
JOINS: dict[str, np.ufunc] = {
    "sum": np.add,
    "squares": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "any": np.logical_or,
    "all": np.logical_and,
}


@dataclass(frozen=True, slots=True)
class Reduction:
    name: str
    axes: tuple[int, ...]
    keepdims: bool
    dtype: DType  # of the result
    working: DType  # of the running value

    def partial(self, x: Array, keepdims: bool = True) -> Any:
        """In the working type."""
        if self.name == "squares":
            x = np.square(np.abs(x) if x.dtype.kind == "c" else x, dtype=self.working)
        return JOINS[self.name].reduce(x, self.axes, self.working, keepdims=keepdims)

    def whole(self, x: Array) -> Any:
        result = self.partial(x, self.keepdims)
        return result if self.working is self.dtype else result.astype(self.dtype)

    def joined(self, parts: Sequence[Array] | Array) -> Any:
        """In their order."""
        return JOINS[self.name].reduce(parts, 0, self.working)

    def with_all_axes(self, result: Array) -> Array:
        return result if self.keepdims else np.expand_dims(result, self.axes)


def reduction_of(name: str, given: DType, axes: tuple[int, ...], keepdims: bool, asked: Any) -> Reduction:
    """Short floats are summed in double precision."""
    if name not in JOINS:
        raise ValueError(f"there is no reduction {name!r}; choose from {', '.join(JOINS)}")
    if name == "squares":
        given = np.finfo(given).dtype if given.kind in "fc" else FLOAT64
    dtype = JOINS[name].reduce(np.zeros(1, given), dtype=asked, keepdims=True).dtype
    widens = JOINS[name] is np.add and dtype.char in "efF"
    return Reduction(name, axes, keepdims, dtype, np.promote_types(dtype, FLOAT64) if widens else dtype)
