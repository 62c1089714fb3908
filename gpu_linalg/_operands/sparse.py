"""An operand that is a `scipy.sparse` matrix."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpu_linalg._backends.device.array import DType, Ranges
from gpu_linalg._operands.protocol import Array, Shape


@dataclass(frozen=True, slots=True, eq=False)
class Sparse:
    values: Any

    form: ClassVar[str] = "sparse"
    store: ClassVar[None] = None
    device_store: ClassVar[None] = None
    transposed: ClassVar[bool] = False
    view: ClassVar[None] = None
    keeper: ClassVar[None] = None
    origin: ClassVar[None] = None

    @property
    def shape(self) -> Shape:
        return tuple(self.values.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.values.dtype
        return dtype

    @property
    def nbytes(self) -> int:
        """Of its stored entries."""
        return int(self.values.nnz) * self.dtype.itemsize

    @property
    def signature(self) -> Hashable:
        return self.values.format, self.shape, self.dtype, self.nbytes

    @property
    def buffers(self) -> tuple[Array, ...]:
        entries = getattr(self.values, "data", None)
        return (entries,) if isinstance(entries, np.ndarray) else ()

    def cut(self, ranges: Ranges) -> Any:
        return self.values.tocsr()[tuple([slice(*each) for each in ranges])]


def is_sparse(matrix: Any) -> bool:
    """Of an operand's `values`."""
    return hasattr(matrix, "tocsr")


def any_sparse(operands: Iterable[object]) -> bool:
    return any(isinstance(operand, Sparse) for operand in operands)
