"""A bound call: checked operands, and everything that the core needs to know about the operation."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gpu_linalg._backends.device.array import DType
from gpu_linalg._memory.store import Store
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array, Operand, Shape
from gpu_linalg._plan.geometry import Geometry
from gpu_linalg._plan.kernel import Kernel


def add(parts: Sequence[Array]) -> Array:
    total, *rest = parts
    for part in rest:
        total += part
    return total


class Result(NamedTuple):
    dtype: DType
    order: Literal["C", "F"] = "C"  # of a fresh one's matrices
    # Makes it from the parts that ranges of an axis it lacks gave, in their order. It may write to them.
    combine: Callable[[Sequence[Array]], Array] = add


class Call(NamedTuple):
    op: str
    operands: tuple[Operand, ...]
    shapes: tuple[Shape, ...]  # as the caller gave them
    geometry: Geometry
    results: tuple[Result, ...]
    flops: int
    kernel: Kernel
    out: Dense | None = None  # for the first result

    @property
    def dtype(self) -> DType:
        return self.results[0].dtype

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
        if out is None or out.dtype != self.dtype:
            return False
        if out.store is not None and out.store.lent:  # an operand may be the same device memory, come back by DLPack
            shards = [shard for operand in self.operands if operand.store for shard in operand.store.shards[:]]
            if any(own.overlaps(shard) for own in out.store.shards[:] for shard in shards):
                return False
        return not any(np.may_share_memory(out.array, each) for operand in self.operands for each in operand.buffers)

    @property
    def can_renew_out(self) -> bool:
        """Memory that another library has seen must stay where it is."""
        out = self.out
        if out is None or (store := out.device_store) is None or store.lent:
            return False
        return out.dtype == self.dtype and bool(store.shards) and not self.can_fill_out
