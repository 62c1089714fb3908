"""A bound call: checked operands, and everything that the core needs to know about the operation."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from gpu_linalg._backends.device.array import DType, Ranges
from gpu_linalg._memory.row_sizes import Offsets, RowSizes
from gpu_linalg._memory.store import Store
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array, Operand, Shape
from gpu_linalg._plan.geometry import Box, Geometry, ranges_of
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


class Shown(NamedTuple):
    """What the record says of one argument."""

    layout: str
    resident: bool


class DeviceForm(NamedTuple):
    """Two ways to bind a call for the devices, without its `out` and its later passes."""

    priced: Callable[[], "Call"]  # from stand-ins, which depend on nothing but its signature
    real: Callable[[], "Call"]  # which may be costly


class Call(NamedTuple):
    op: str
    operands: tuple[Operand, ...]
    shapes: tuple[Shape, ...]  # as the caller gave them
    geometry: Geometry
    results: tuple[Result, ...]
    flops: int
    kernel: Kernel
    out: Dense | None = None  # for the first result
    later_passes: int = 0  # over the first operand, if the call is to be priced for a whole fit
    shown: tuple[Shown, ...] = ()  # its arguments, if those are not its operands
    design: tuple[str, int] = ("", 0)  # `Work.design` and `Work.dense_flops`
    reordered_entries: int = 0
    for_devices: DeviceForm | None = None  # if the devices would be given another call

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
    def signature(self) -> Hashable:
        """All that its plan depends on."""
        kernel, arrays = self.kernel, [operand.signature for operand in self.operands]
        needs = kernel.device_types, kernel.libraries, kernel.scratch, kernel.renews_out, self.plain is None
        out = self.out and (self.out.signature, self.can_fill_out)
        priced = self.flops, self.later_passes, self.design, self.reordered_entries
        return self.op, self.shapes, self.geometry, self.results, priced, needs, out, *arrays

    @property
    def residency(self) -> Hashable:
        """Where its resident operands' values are, and where a resident `out` has memory."""
        home = self.out.store.shards if self.out and self.out.store else ()
        return *[operand.store and operand.store.signature for operand in self.operands], *[each.part for each in home]

    @property
    def plain(self) -> Callable[..., Any] | None:
        """The kernel's NumPy form, where that is the better or the only way on the host."""
        kernel = self.kernel
        return (
            kernel.plain if self.flops <= kernel.plain_flops and not (self.is_empty and kernel.device_types) else None
        )

    @property
    def can_fill_out(self) -> bool:
        """If not, `out` gets the result only once it is whole, so that stripes and a failover still find the inputs."""
        out = self.out
        if out is None or out.dtype != self.dtype or out.view is not None:
            return False
        if out.store and any(operand.store and out.store.overlaps(operand.store) for operand in self.operands):
            return False
        return not any(np.may_share_memory(out.array, each) for operand in self.operands for each in operand.buffers)

    @property
    def can_renew_out(self) -> bool:
        """Memory that another library has seen must stay where it is."""
        out = self.out
        if not self.kernel.renews_out or out is None or (store := out.device_store) is None or store.lent:
            return False
        return out.dtype == self.dtype and out.view is None and bool(store.shards) and not self.can_fill_out

    def ranges_of(self, position: int, box: Box) -> Ranges:
        """The part of an operand's own array that lies in a box."""
        ranges = ranges_of(self.geometry.operands[position], box)
        offsets = self._offsets_of(position)
        return ranges if offsets is None else [offsets.of(*ranges[0])]

    def sizes_along(self, axis: int) -> RowSizes:
        """Of all its arrays that lie on the axis."""
        geometry, fixed, ragged = self.geometry, 0, []
        for position, axes in enumerate(geometry.arrays):
            if axis in axes and (offsets := self._offsets_of(position)):
                ragged.append((offsets, geometry.types[position].itemsize))
            elif axis in axes:
                fixed += geometry.nbytes(position) // geometry.extents[axis]
        return RowSizes(geometry.extents[axis], fixed, tuple(ragged))

    def _offsets_of(self, position: int) -> Offsets | None:
        for at, ragged in self.geometry.ragged:
            if at == position:
                return Offsets(self.operands[ragged.starts].values, self.operands[position].size)
        return None
