"""Choosing a resident array's layout: that of the array that it follows, or one of its own."""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack

from gpu_linalg._backends.device.array import FLOAT64
from gpu_linalg._backends.device.protocol import COMPILER
from gpu_linalg._memory import spares
from gpu_linalg._memory.gpu import Gpu, Worker
from gpu_linalg._memory.layout import RowLayout
from gpu_linalg._memory.room import VECTOR_BYTES, Occasion, can_follow, own_layout, replicated_layout, rooms_on
from gpu_linalg._memory.row_sizes import RowSizes
from gpu_linalg._memory.store import Store, live_stores
from gpu_linalg._memory.tally import Tally
from gpu_linalg.policy import Policy

# By the workers and the number of rows.
_WIDEST: weakref.WeakValueDictionary[tuple[Sequence[Worker], int], Store] = weakref.WeakValueDictionary()


def place(
    store: Store, workers: Sequence[Worker], policy: Policy, tally: Tally, leader: Store | None = None, start: int = 0
) -> None:
    """Give it the layout of `leader` from row `start` on, or of an array that it follows; failing that, what fits.

    The others of its bundle are placed with it.
    """
    members = store.members
    with members[0].lock:
        if store.closed:
            return
        leader = _to_follow(store, leader or store.leader, workers, policy)
        offered = leader.layout.window(start, store.rows) if leader else None
        now = Occasion.of(workers, offered, policy)
        if all(_is_settled(each, now, policy) for each in members):
            return
        with ExitStack() as locks:
            for each in members[1:]:
                locks.enter_context(each.lock)
            if any(each.closed for each in members):
                return
            faults = len(tally.faults)
            if store.narrowed and not store.shards and any(worker.gpu.device.lacks(COMPILER) for worker in workers):
                store.widen()
            _keep_common_rows(members, policy, tally)
            layout = _best_layout(members, now, policy, tally)
            for each in members:
                each.move_to(layout, policy, tally)
                layout = each.layout  # without what a device has refused
            for each in members:
                each.settle(now if len(tally.faults) == faults else None, leader)  # a shortage may pass
        widest = _WIDEST.get(key := (workers, store.rows))
        if not store.replicated and not (widest and widest.shards and widest.breadth >= store.breadth):
            _WIDEST[key] = store


def has_matrix_on(workers: Sequence[Worker], store: Store, policy: Policy) -> bool:
    """Whether a new array would follow a wider one that lies there."""
    leader = _to_follow(store, store, workers, policy)
    return leader is not None and leader.breadth > store.breadth


def _to_follow(store: Store, leader: Store, workers: Sequence[Worker], policy: Policy) -> Store | None:
    """A new array follows the widest of its length, unless other arrays must not change its sums."""
    members = store.members
    if leader in members and not store.shards and not policy.deterministic:
        widest = _WIDEST.get((workers, store.rows), store)
        leader = widest if widest.breadth >= store.breadth else store
    if leader in members or store.replicated or store.lent:
        return None
    return leader if leader.shards and all(shard.worker in workers for shard in leader.shards) else None


def _is_settled(store: Store, now: Occasion, policy: Policy) -> bool:
    before = store.occasion
    if before is None or (before.workers, before.offered) != (now.workers, now.offered):
        return False
    content = store.layout == now.offered if now.offered else store.is_whole_on(now.workers)
    return content or not now.is_roomier_than(before, policy)


def _keep_common_rows(members: Sequence[Store], policy: Policy, tally: Tally) -> None:
    for each in members:
        each.leave_lost_cards()
    first = members[0].layout
    common = [part for part in first.parts if all(part in each.layout.parts for each in members)]
    for each in members:
        each.move_to(RowLayout(first.rows, tuple(common)), policy, tally)


def _best_layout(members: Sequence[Store], now: Occasion, policy: Policy, tally: Tally) -> RowLayout:
    store = members[0]
    present, workers, offered = store.layout, now.workers, now.offered
    if present == offered or (offered is None and store.is_whole_on(workers)):
        return present
    rooms = rooms_on(workers, policy, max([each.reserve for each in members]), tally)
    if store.replicated:
        best = replicated_layout(present, store.row_bytes, workers, rooms)
        short = len(best.parts) < len(workers)
    else:
        sizes, breadth = RowSizes.together([each.sizes for each in members]), store.breadth
        dtype = FLOAT64 if store.bundled else store.dtype
        own = own_layout(present, sizes, breadth, dtype, workers, rooms, lambda gpu: _vectors_on(gpu, store))
        best = offered if offered and can_follow(present, offered, own, sizes, breadth, rooms) else own
        short = best != offered if offered else bool(best.gaps)
    return _best_layout(members, now, policy, tally) if short and spares.drain() else best


def _vectors_on(gpu: Gpu, matrix: Store) -> int:
    others = [store for store in live_stores() if store is not matrix and store.shards]
    alike = [store for store in others if store.rows == matrix.rows and store.breadth <= VECTOR_BYTES]
    return sum([store.bytes_on(gpu.memory) for store in alike])
