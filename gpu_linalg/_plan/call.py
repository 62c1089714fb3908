"""A bound call: checked operands, and everything that the one path needs to know about the operation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_linalg._backends.blas import Blas
from gpu_linalg._backends.device.array import FLOAT64, DType
from gpu_linalg._memory.store import Store
from gpu_linalg._plan.geometry import Geometry, Shape

Array = NDArray[Any]
Kernel = Callable[[Blas[Any], Sequence[Any], Any], str]


class Operand(NamedTuple):
    """An argument, normalised. A resident's host view is current only after its store's `fetch`."""

    array: Array  # a view on the host; for a sparse matrix or a bare shape, only its shape and type are real
    store: Store | None = None
    transposed: bool = False  # whether `array` is the store's transpose
    sparse: Any = None
    bare: bool = False

    @property
    def layout(self) -> str:
        flags = self.array.flags
        if self.sparse is not None:
            return "sparse"
        return "C" if flags.c_contiguous or self.bare else "F" if flags.f_contiguous else "strided"

    @property
    def device_store(self) -> Store | None:
        """The store, if BLAS can use this view of its device copy. A reversed stack is no stack of matrices."""
        usable = self.store is not None and self.store.placeable and not (self.transposed and self.array.ndim > 2)
        return self.store if usable else None

    @property
    def row_dimension(self) -> int:
        """The dimension along which the store is striped."""
        return self.array.ndim - 1 if self.transposed else 0


@dataclass(slots=True, kw_only=True)
class Call:
    """The callables take arrays and hold none, so the memo of small calls can keep them."""

    op: str
    operands: tuple[Operand, ...]
    shapes: tuple[Shape, ...]  # as the caller gave them
    geometry: Geometry
    dtype: np.dtype[Any]
    flops: int
    kernel: Kernel  # computes any box of the geometry, on any back end
    agrees: Callable[[Sequence[Array], Array, np.random.Generator], bool]  # a cheap check of such a result
    plain: Callable[..., Any] | None  # the whole call in NumPy or SciPy, for small and for sparse operands
    out: Operand | None = None
    validate: Callable[..., None] | None = None  # raises for values that no route may be given
    symmetric: bool = False  # the kernel gives one triangle
    order: Literal["C", "F"] = "C"  # of a fresh result's matrices
    scratch: tuple[int, int] = (0, 0)  # device bytes that the kernel needs at least, and can use at most
    device_types: tuple[DType, ...] = (FLOAT64,)  # of the results that a device can give
    any_strides: bool = False  # the kernel needs no matrices, so a device gets each array in the order of its memory
    renews_out: bool = False  # a resident `out` that is an operand too gets new device memory, not a host copy
    library: str = ""  # one that the kernel needs on a device, besides BLAS
    planned_kernel: str = ""  # what `explain` can say of the host's kernel beforehand
    # And of a device's, from whether it is simulated and from its scratch bytes.
    planned_device_kernel: Callable[[bool, int], str] | None = None

    @property
    def is_sparse(self) -> bool:
        return any(operand.sparse is not None for operand in self.operands)

    @property
    def stores(self) -> set[Store]:
        """Of its resident operands and `out`."""
        return {operand.store for operand in (*self.operands, self.out) if operand and operand.store}

    @property
    def is_empty(self) -> bool:
        return 0 in self.geometry.extents

    @property
    def can_fill_out(self) -> bool:
        """If not, `out` gets the result only once it is whole, so that stripes and a failover still find the inputs."""
        out = self.out
        if out is None or out.array.dtype != self.dtype:
            return False
        if out.store is not None and out.store.lent:  # an operand may be the same device memory, come back by DLPack
            shards = [shard for operand in self.operands if operand.store for shard in operand.store.shards[:]]
            if any(own.overlaps(shard) for own in out.store.shards[:] for shard in shards):
                return False
        return not any(np.may_share_memory(out.array, operand.array) for operand in self.operands)

    @property
    def can_renew_out(self) -> bool:
        """Memory that another library has seen must stay where it is."""
        out = self.out
        if not self.renews_out or out is None or (store := out.device_store) is None or store.lent:
            return False
        return out.array.dtype == self.dtype and bool(store.shards) and not self.can_fill_out
