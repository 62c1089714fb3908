"""Which worker takes which part of a call, and in what stripes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpu_linalg._backends.device.array import type_name
from gpu_linalg._backends.device.protocol import COMPILER
from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg._memory.gpu import Gpu, Worker
from gpu_linalg._memory.layout import RowLayout, Span, divide
from gpu_linalg._memory.shard import Shard
from gpu_linalg._memory.store import Store
from gpu_linalg._operands.protocol import Operand
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.geometry import Axes, Box
from gpu_linalg._plan.narrow import read_narrow, with_narrow_operands
from gpu_linalg._plan.partition import Demand, Tiling, choose_axis, choose_tiling, least_bytes
from gpu_linalg.policy import Policy
from gpu_linalg.policy._cards import float64_ratio

# A stripe cannot be interrupted, and Ctrl-C waits for those in flight.
_LONGEST_STRIPE_SECONDS = 0.15
# Flops do not foretell a longer one's time: one gemv over 2³¹ entries keeps cuBLAS busy for a minute.
_LONGEST_STRIPE = 1 << 26
# With less memory than this a worker's stripes get small and slow, so its share shrinks too.
AMPLE_ROOM_BYTES = 256 << 20


class Share(NamedTuple):
    """One worker's range of the axis that is shared out. It names no array and no address."""

    worker: Worker
    axis: int
    box: Box
    # For each operand that is on this worker already, and last for an `out` that stays there: its stored rows.
    held: tuple[Span | None, ...]
    demand: Demand
    tiling: Tiling | None  # None if not even the smallest stripe fitted

    @property
    def span(self) -> Span:
        return self.box[self.axis]

    @property
    def keeps_result(self) -> bool:
        return self.held[-1] is not None


def row_axis(operand: Operand, axes: Axes) -> int:
    """The axis along which a resident operand's store is striped."""
    return axes[-1 if operand.transposed else 0]


def stored_rows(operand: Operand, rows: Span) -> Span:
    """A range of a resident operand's rows, as its store counts them."""
    first = operand.view.starts[0] if operand.view else 0
    return first + rows[0], first + rows[1]


def needs_slot(call: Call, position: int, store: Store) -> bool:
    """Whether a resident operand's rows are copied on their device, for their type or their strides."""
    if read_narrow(call, position, store):
        return False
    view = call.operands[position].view
    return store.dtype != call.geometry.types[position] or not (
        view is None or view.suits_blas or call.kernel.any_strides
    )


def axis_of(call: Call, workers: Sequence[Worker]) -> int:
    """A resident operand is free along its own rows, and along any axis if a single worker holds it all."""
    geometry = call.geometry
    costs = [(axes, geometry.nbytes(index)) for index, axes in enumerate(geometry.results, geometry.first_result)]
    for index, (operand, axes) in enumerate(zip(call.operands, geometry.operands, strict=True)):
        store = operand.device_store
        if store is None:
            costs.append((axes, geometry.nbytes(index)))
        elif (len(workers) > 1 and not store.replicated) or store.bytes_to_upload(workers):
            costs.append(((row_axis(operand, axes),), geometry.nbytes(index)))
        elif needs_slot(call, index, store):  # it is converted a stripe at a time
            costs.append((axes, geometry.nbytes(index)))
    return choose_axis(geometry, costs)


class Striped(NamedTuple):
    """A resident array whose rows lie along one of a call's axes."""

    store: Store
    axis: int
    start: int  # the stored row at which the axis begins
    length: int

    @property
    def layout(self) -> RowLayout:
        """Of the axis."""
        return self.store.layout.window(self.start, self.length)


def striped_stores(call: Call, keep_result: bool) -> list[Striped]:
    """The widest come first, and of those the earlier operands. An `out` that has no memory yet comes last."""
    found = []
    for operand, axes in zip((*call.operands, call.out if keep_result else None), call.geometry.arrays, strict=False):
        if operand is not None and (store := operand.device_store) and not store.replicated:
            axis = row_axis(operand, axes)
            width = 0 if operand is call.out and not store.shards else store.leader.breadth
            found.append((width, Striped(store, axis, stored_rows(operand, (0, 0))[0], call.geometry.extents[axis])))
    return [striped for _, striped in sorted(found, key=lambda each: -each[0])]


def anchors_of(call: Call, keep_result: bool) -> dict[int, Striped]:
    """For each axis, the resident array whose layout the others on that axis take."""
    return {each.axis: each for each in reversed(striped_stores(call, keep_result)) if each.store.shards}


def share_out(
    call: Call,
    axis: int,
    spans: Sequence[Span],
    budgets: Mapping[Worker, int],
    policy: Policy,
    keep_result: bool,
) -> list[Share]:
    """Rows that are resident go where they are; the rest goes to the workers by speed and free memory."""
    workers, anchor = list(budgets), anchors_of(call, keep_result).get(axis)
    placed = [part for part in anchor.layout.parts if part.worker in workers] if anchor else []
    parts: list[tuple[Worker, int, int]] = []
    loose: list[Span] = []
    for start, stop in spans:
        for part in placed:
            first, last = max(start, part.start), min(stop, part.stop)
            if first < last:
                loose.append((start, first))
                parts.append((part.worker, first, last))
                start = last
        loose.append((start, stop))
    if loose := [(start, stop) for start, stop in loose if start < stop]:
        dtype = type_name(call.geometry.types[0])
        weights = [weight_of(worker.gpu, dtype, policy) for worker in workers] if len(workers) > 1 else [1.0]
        sizes = call.sizes_along(axis)
        for start, stop in loose:
            edges = divide(sizes, start, stop, weights)
            parts += [(worker, a, b) for worker, (a, b) in zip(workers, edges, strict=True) if a < b]
    return [_share(call, worker, axis, (start, stop), budgets[worker], keep_result) for worker, start, stop in parts]


def share_whole(call: Call, budgets: Mapping[Worker, int], policy: Policy, keep_result: bool) -> list[Share]:
    axis = axis_of(call, tuple(budgets))
    return share_out(call, axis, [(0, call.geometry.extents[axis])], budgets, policy, keep_result)


def shards_of(share: Share, stores: Sequence[Store | None]) -> list[Shard | None] | None:
    """Of the operands' stores and that of `out`. None if rows have left since the share was planned."""
    shards: list[Shard | None] = [None] * len(stores)
    for position, rows in enumerate(share.held):
        if rows is not None:
            store = stores[position]
            shard = shards[position] = store.shard_with(share.worker, *rows) if store else None
            if shard is None or (shard.current == "host" and position < len(stores) - 1):
                return None
    return shards


def keeps_result(call: Call, workers: Sequence[Worker], policy: Policy) -> bool:
    """Whether the whole result is sure to be written where its resident `out` lies."""
    if len(workers) != 1 or policy.verify or not call.can_fill_out:
        return False
    return all(share.keeps_result for share in share_whole(call, {workers[0]: 0}, policy, keep_result=True))


def least_bytes_of(call: Call, workers: Sequence[Worker], kept: bool = False) -> int:
    """The memory that the call's smallest stripe takes. A result that is `kept` takes none."""
    # Before its first placement, on several workers, or to be converted, a resident needs a place in the arena too.
    moving = [
        not (store and len(workers) == 1 and store.shards)
        or needs_slot(call, position, store)
        or store.bytes_to_upload(workers) > 0
        for position, store in enumerate([operand.device_store for operand in call.operands])
    ]
    geometry = with_narrow_operands(call, workers)
    return 0 if call.is_empty else least_bytes(geometry, (*moving, not kept), call.kernel.scratch[0])


def budget_of(call: Call, worker: Worker, workers: Sequence[Worker], policy: Policy) -> int:
    """The worker's part of what its card's limit leaves for stripes."""
    memory = worker.gpu.memory
    if policy.deterministic:  # other resident arrays come and go, and must not change the stripes
        room = max(0, memory.limit(policy) - sum([store.bytes_on(memory) for store in call.stores]))
        if any(operand.keeper is not None for operand in call.operands):
            # A fit's other results cannot be taken off the card, so a crowded one gives only what rows never take.
            least = least_bytes_of(call, workers) * worker.gpu.count_in(workers)
            room = min(room, max(memory.stripe_reserve(policy) // 2, 2 * least, room // 8))
    else:
        room = memory.room(policy)
    return room // worker.gpu.count_in(workers)


def budgets_of(call: Call, workers: Sequence[Worker], policy: Policy) -> dict[Worker, int]:
    return {worker: budget_of(call, worker, workers, policy) for worker in workers}


def weight_of(gpu: Gpu, dtype: str, policy: Policy) -> float:
    """What rows that are not resident are shared by."""
    memory = gpu.memory
    room = memory.limit(policy)
    if not policy.deterministic:
        with suppress(DeviceFault):  # its share will meet the same fault, and report it
            room = memory.free_room(policy)
    # In powers of two, so that equal cards get equal shares although their free memory differs a little.
    return gpu.speeds[dtype] * min(1.0, 2.0 ** room.bit_length() / AMPLE_ROOM_BYTES)


def _share(call: Call, worker: Worker, axis: int, span: Span, budget: int, keep_result: bool) -> Share:
    geometry, gpu = call.geometry, worker.gpu
    box = geometry.box(axis, *span)
    held, moving = [], []
    for position, (operand, axes) in enumerate(zip(call.operands, geometry.operands, strict=True)):
        shard, store = _shard(operand, axes, box, worker), operand.store
        copied = store is None or needs_slot(call, position, store)
        # Where no kernel can copy its rows, they are sent from the host.
        serves = shard is not None and shard.current != "host" and not (copied and gpu.device.lacks(COMPILER))
        held.append(stored_rows(operand, box[row_axis(operand, axes)]) if serves else None)
        moving.append(copied or not serves)
    home = _home(call, worker, axis, box) if keep_result else None
    held.append(None if home is None else (home.start, home.stop))
    moving.append(home is None or home.array.dtype != geometry.types[geometry.first_result])
    seconds = max(call.flops, 1) / (gpu.speeds["float32"] / float64_ratio(gpu.device.card))  # without tensor cores
    longest = max(1, min(int(geometry.extents[axis] * _LONGEST_STRIPE_SECONDS / seconds), _LONGEST_STRIPE))
    length, own = span[1] - span[0], with_narrow_operands(call, [worker], held).within(axis, *span)
    demand = Demand(own, axis, length, tuple(moving), call.kernel.scratch, gpu.device.link.stripe, longest)
    return Share(worker, axis, box, tuple(held), demand, choose_tiling(demand, budget))


def _home(call: Call, worker: Worker, axis: int, box: Box) -> Shard | None:
    """A shard is either all on the device or all on the host, so the share has to give exactly its rows."""
    geometry, out = call.geometry, call.out
    if out is None or (shard := _shard(out, geometry.result, box, worker)) is None:
        return None
    rows = row_axis(out, geometry.result)
    whole = rows == axis or box[axis] == (0, geometry.extents[axis])
    return shard if whole and box[rows] == (shard.start, shard.stop) else None


def _shard(operand: Operand, axes: Axes, box: Box, worker: Worker) -> Shard | None:
    store = operand.device_store
    return None if store is None else store.shard_with(worker, *stored_rows(operand, box[row_axis(operand, axes)]))
