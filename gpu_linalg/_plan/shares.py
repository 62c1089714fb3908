"""Which worker takes which part of a call."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from gpu_linalg._backends.device.array import DType
from gpu_linalg._backends.device.protocol import COMPILER
from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.layout import split
from gpu_linalg._memory.shard import Shard
from gpu_linalg._operands.protocol import Operand
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.geometry import RESULT, Axes, Box
from gpu_linalg._plan.partition import Demand, choose_axis, least_bytes
from gpu_linalg.policy import Policy

Span = tuple[int, int]

# A stripe cannot be interrupted, and Ctrl-C waits for those in flight.
_LONGEST_STRIPE_SECONDS = 0.15
# Flops do not foretell a longer one's time: one gemv over 2³¹ entries keeps cuBLAS busy for a minute.
_LONGEST_STRIPE = 1 << 26
# Float32 flops that a multiprocessor does in a cycle.
_FLOPS_PER_CYCLE = 256
# With less memory than this a worker's stripes get small and slow, so its share shrinks too.
_AMPLE_ROOM_BYTES = 256 << 20


class Share(NamedTuple):
    """One worker's range of the axis that is shared out."""

    worker: Worker
    axis: int
    box: Box
    shards: tuple[Shard | None, ...]  # where each operand is already on this worker, and where the result stays

    @property
    def span(self) -> Span:
        return self.box[self.axis]


def axis_of(call: Call, workers: Sequence[Worker]) -> int:
    """A resident operand is free along its own rows, and along any axis if a single worker holds it all."""
    geometry = call.geometry
    costs: list[tuple[Axes, int]] = [(geometry.result, geometry.nbytes(RESULT))]
    for index, (operand, axes) in enumerate(zip(call.operands, geometry.operands, strict=True)):
        store = operand.device_store
        if store is None:
            costs.append((axes, geometry.nbytes(index)))
        elif (len(workers) > 1 and not store.replicated) or store.bytes_to_upload(workers):
            costs.append(((axes[(-1 if operand.transposed else 0)],), geometry.nbytes(index)))
        elif store.dtype != geometry.types[index]:  # it is converted a stripe at a time
            costs.append((axes, geometry.nbytes(index)))
    return choose_axis(geometry, costs)


def share_out(
    call: Call, axis: int, spans: Sequence[Span], workers: Sequence[Worker], policy: Policy, keep_result: bool
) -> list[Share]:
    """Rows that are resident go where they are; the rest goes by speed and free memory."""
    held = [shard for shard in _anchor_shards(call, axis) if shard.worker in workers]
    parts: list[tuple[Worker, int, int]] = []
    loose: list[Span] = []
    for start, stop in spans:
        for shard in held:
            first, last = max(start, shard.start), min(stop, shard.stop)
            if first < last:
                loose.append((start, first))
                parts.append((shard.worker, first, last))
                start = last
        loose.append((start, stop))
    if loose := [(start, stop) for start, stop in loose if start < stop]:
        weights = [_weight(worker, policy) for worker in workers] if len(workers) > 1 else [1.0]
        for start, stop in loose:
            edges = itertools.pairwise(itertools.accumulate(split(stop - start, weights), initial=start))
            parts += [(worker, a, b) for worker, (a, b) in zip(workers, edges, strict=True) if a < b]
    return [_share(call, worker, axis, start, stop, keep_result) for worker, start, stop in parts]


def demand_of(call: Call, share: Share) -> Demand:
    start, stop = share.span
    gpu = share.worker.gpu
    seconds = call.flops / (gpu.speed * _FLOPS_PER_CYCLE)
    longest = max(1, min(int(call.geometry.extents[share.axis] * _LONGEST_STRIPE_SECONDS / seconds), _LONGEST_STRIPE))
    held = zip(share.shards, call.geometry.types, strict=True)
    moving = tuple([shard is None or shard.array.dtype != dtype for shard, dtype in held])
    return Demand(call.geometry, share.axis, stop - start, moving, call.kernel.scratch, gpu.device.link.stripe, longest)


def keeps_result(call: Call, workers: Sequence[Worker], policy: Policy) -> bool:
    """Whether the whole result is sure to be written where its resident `out` lies."""
    if len(workers) != 1 or policy.verify or not call.can_fill_out:
        return False
    axis = axis_of(call, workers)
    shares = share_out(call, axis, [(0, call.geometry.extents[axis])], workers, policy, keep_result=True)
    return all(share.shards[-1] is not None for share in shares)


def least_bytes_of(call: Call, workers: Sequence[Worker], kept: bool = False) -> int:
    """The memory that the call's smallest stripe takes. A result that is `kept` takes none."""
    # Before its first placement, on several workers, or to be converted, a resident needs a place in the arena too.
    moving = [
        not (store and len(workers) == 1 and store.shards and store.dtype == dtype)
        or store.bytes_to_upload(workers) > 0
        for store, dtype in zip([operand.device_store for operand in call.operands], call.geometry.types, strict=False)
    ]
    return 0 if call.is_empty else least_bytes(call.geometry, (*moving, not kept), call.kernel.scratch[0])


def budget_of(call: Call, worker: Worker, workers: Sequence[Worker], policy: Policy) -> int:
    """The worker's part of what its card's limit leaves for stripes."""
    gpu = worker.gpu
    if policy.deterministic:  # other resident arrays come and go, and must not change the stripes
        room = max(0, gpu.limit(policy) - sum([store.bytes_on(gpu) for store in call.stores]))
    else:
        room = gpu.room(policy)
    return room // gpu.count_in(workers)


def _weight(worker: Worker, policy: Policy) -> float:
    gpu = worker.gpu
    room = gpu.limit(policy)
    if not policy.deterministic:
        with suppress(DeviceFault):  # its share will meet the same fault, and report it
            room = gpu.free_room(policy)
    # In powers of two, so that equal cards get equal shares although their free memory differs a little.
    return gpu.speed * min(1.0, 2.0 ** room.bit_length() / _AMPLE_ROOM_BYTES)


def _anchor_shards(call: Call, axis: int) -> list[Shard]:
    """The shards of the largest resident operand that is striped along this axis."""
    stores = [
        store
        for operand, axes in zip(call.operands, call.geometry.operands, strict=True)
        if (store := operand.device_store)
        and store.shards
        and not store.replicated
        and axes[(-1 if operand.transposed else 0)] == axis
    ]
    return list(max(stores, key=lambda store: store.array.size).shards) if stores else []


def _share(call: Call, worker: Worker, axis: int, start: int, stop: int, keep_result: bool) -> Share:
    geometry = call.geometry
    box = geometry.box(axis, start, stop)
    found = [_shard(o, axes, box, worker) for o, axes in zip(call.operands, geometry.operands, strict=True)]
    shards = [shard if shard and _serves(shard, t) else None for shard, t in zip(found, geometry.types, strict=False)]
    result = _shard(call.out, geometry.result, box, worker) if keep_result and call.out is not None else None
    if result is not None and call.out is not None:
        # A shard is either all on the device or all on the host, so the share has to be exactly its rows.
        rows = geometry.result[(-1 if call.out.transposed else 0)]
        whole = rows == axis or stop - start == geometry.extents[axis]
        result = result if whole and box[rows] == (result.start, result.stop) else None
    return Share(worker, axis, box, (*shards, result))


def _serves(shard: Shard, dtype: DType) -> bool:
    """Where no kernel can convert its rows, they are sent from the host."""
    return shard.current != "host" and (shard.array.dtype == dtype or not shard.worker.gpu.device.lacks(COMPILER))


def _shard(operand: Operand, axes: Axes, box: Box, worker: Worker) -> Shard | None:
    store = operand.device_store
    return None if store is None else store.shard_with(worker, *box[axes[(-1 if operand.transposed else 0)]])
