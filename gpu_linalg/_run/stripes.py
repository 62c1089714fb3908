"""Where each stripe of a share lies on its device, and queueing its arithmetic."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from gpu_linalg._backends.device.array import ITEM_BYTES, DeviceArray, DType, Ranges, dense, dense_like, is_column_major
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.nvtx_ranges import stage
from gpu_linalg._memory.gpu import Queues
from gpu_linalg._memory.shard import Shard
from gpu_linalg._memory.store import Store
from gpu_linalg._operands.protocol import Array, Operand
from gpu_linalg._operands.view import View
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.geometry import Box, ranges_of
from gpu_linalg._plan.partition import Tiling, blocks_of
from gpu_linalg._plan.shares import Share


class Piece(NamedTuple):
    """Part of an operand or of a result, and its slot in the arena."""

    position: int  # among the operands, or among the results
    ranges: Ranges
    slot: DeviceArray


class Stripe(NamedTuple):
    box: Box
    operands: list[DeviceArray]
    results: list[DeviceArray]
    scratch: DeviceArray
    adds: tuple[bool, ...]  # for each result, whether earlier stripes have begun it
    last: bool  # whether it completes the first result's block
    uploads: list[Piece]
    downloads: list[Piece]
    promoted: list[tuple[DeviceArray, DeviceArray]]  # rows of another type on the device, and their slots
    home: DeviceArray | None  # the resident rows that a first result of another type is converted into
    deterministic: bool


class _Slots:
    """Each array's pieces take the slots of its ring in turn."""

    def __init__(self, tiling: Tiling, arena: int, any_strides: bool) -> None:
        self._rings, self._arena, self._any_strides = tiling.rings, arena, any_strides
        self._latest: dict[int, tuple[Ranges, DeviceArray, int]] = {}

    def take(self, index: int, ranges: Ranges, host: Array, dtype: DType) -> tuple[DeviceArray, bool]:
        """Where this piece goes, and whether it differs from the previous stripe's."""
        latest, ring = self._latest.get(index), self._rings[index]
        if latest is not None and latest[0] == ranges:
            return latest[1], False
        turn = 0 if latest is None else (latest[2] + 1) % ring.slots
        shape = tuple([stop - start for start, stop in ranges])
        address = self._arena + ring.offset + turn * ring.slot_bytes
        if self._any_strides:
            slot = dense_like(address, shape, host, dtype)
        else:
            slot = dense(address, shape, is_column_major(host), dtype)
        self._latest[index] = ranges, slot, turn
        return slot, True


def rows_in(shard: Shard, operand: Operand, ranges: Ranges) -> DeviceArray:
    """A part of a resident operand that lies within the shard's rows."""
    view = operand.view or View.whole(shard.array.shape)
    whole = view.in_shard(shard.array, cast(Store, operand.store).span_of(shard.start, shard.stop)[0])
    return (whole.T if operand.transposed else whole).cut(ranges)


def stripes_of(
    call: Call,
    share: Share,
    tiling: Tiling,
    arena: int,
    shards: Sequence[Shard | None],
    targets: Sequence[Array],
    deterministic: bool,
) -> Iterator[Stripe]:
    """`shards` are from `shards_of`, and `targets` are the results' host arrays."""
    geometry, slots, spare = call.geometry, _Slots(tiling, arena, call.kernel.any_strides), tiling.rings[-1]
    scratch = DeviceArray(arena + spare.offset, (spare.slot_bytes // ITEM_BYTES,), (1,))
    result_types = (tiling.result_type, *geometry.types[geometry.first_result + 1 :])
    narrow_rings = {at: ring for ring, (at, _) in enumerate(share.demand.geometry.narrow, len(geometry.types))}
    for box, adds, lasts in blocks_of(geometry, share.box, share.axis, tiling.tile):
        operands, uploads, promoted = [], [], []
        for position, operand in enumerate(call.operands):
            ranges, shard, dtype = call.ranges_of(position, box), shards[position], geometry.types[position]
            rows = None if shard is None else rows_in(shard, operand, ranges)
            if rows is not None and not share.demand.moving[position]:
                operands.append(rows)
                continue
            slot, fresh = slots.take(position, ranges, operand.values, dtype)
            operands.append(slot)
            fresh = fresh and slot.size > 0
            if fresh and rows is None and position in narrow_rings:
                rows = slots.take(narrow_rings[position], ranges, operand.values, operand.dtype.newbyteorder("="))[0]
                uploads.append(Piece(position, ranges, rows))
            if fresh and rows is not None:
                promoted.append((rows, slot))
            elif fresh:
                uploads.append(Piece(position, ranges, slot))
        results, downloads, home = [], [], None
        for position, (axes, dtype) in enumerate(zip(geometry.results, result_types, strict=True)):
            ranges, kept = ranges_of(axes, box), shards[-1] if position == 0 else None
            rows = rows_in(kept, call.out, ranges) if kept and call.out else None
            if rows is not None and rows.dtype == dtype:
                results.append(rows)
                continue
            results.append(slots.take(geometry.first_result + position, ranges, targets[position], dtype)[0])
            if lasts[position] and rows is not None:
                home = rows
            elif lasts[position]:
                downloads.append(Piece(position, ranges, results[-1]))
        yield Stripe(box, operands, results, scratch, adds, lasts[0], uploads, downloads, promoted, home, deterministic)


def queue_arithmetic(call: Call, stripe: Stripe, queues: Queues) -> str:
    """Returns the routine's name."""
    with stage(call.op):
        for rows, slot in stripe.promoted:
            queues.routines.convert(rows, slot)
        blas = DeviceBlas(
            queues.routines, queues.compute, stripe.scratch, stripe.adds, stripe.last, stripe.deterministic
        )
        routine = call.kernel.on_device(blas, stripe.operands, stripe.results)
        if stripe.home is not None:
            queues.routines.convert(stripe.results[0], stripe.home)
    return routine
