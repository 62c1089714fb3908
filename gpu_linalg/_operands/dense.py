"""An operand that is a strided array."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpu_linalg._backends.device.array import DType, Ranges
from gpu_linalg._memory.store import Store
from gpu_linalg._operands.labels import Origin
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._operands.view import View
from gpu_linalg._signals import reraise_if_from_handler


class Dense(NamedTuple):
    array: Array  # a view on the host
    store: Store | None = None
    transposed: bool = False
    bare: bool = False  # whether only its shape and type are real
    origin: Origin | None = None
    view: View | None = None
    keeper: Any = None

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def size(self) -> int:
        return self.array.size

    @property
    def dtype(self) -> DType:
        return self.array.dtype

    @property
    def nbytes(self) -> int:
        return self.array.nbytes

    @property
    def form(self) -> str:
        flags = self.array.flags
        return "C" if flags.c_contiguous or self.bare else "F" if flags.f_contiguous else "strided"

    @property
    def signature(self) -> Hashable:
        array = self.array
        held = self.store and (self.store.signature, self.transposed, self.view, self.keeper is None)
        return array.shape, array.strides, array.dtype, self.bare, held

    @property
    def values(self) -> Array:
        return self.array

    @property
    def buffers(self) -> tuple[Array, ...]:
        return (self.array,)

    @property
    def device_store(self) -> Store | None:
        """A reversed stack is no stack of matrices."""
        usable = self.store is not None and self.store.placeable and not (self.transposed and self.array.ndim > 2)
        return self.store if usable and (self.view is None or self.view.suits_shards) else None

    def cut(self, ranges: Ranges) -> Array:
        return part_of(self.array, ranges)


def part_of(array: Array, ranges: Ranges) -> Array:
    return array[tuple([slice(*each) for each in ranges])] if ranges else array


def bare_operand(shape: Shape, dtype: DTypeLike = np.float64) -> Dense:
    """An operand that takes no memory."""
    try:
        return Dense(np.broadcast_to(np.zeros((), dtype), shape), bare=True)
    except ValueError as error:
        reraise_if_from_handler(error)
        raise ValueError(f"no array can have the shape {shape}") from None
