"""Bringing a call's resident arrays onto its workers, in layouts that agree."""

from collections.abc import Sequence

from gpu_linalg._memory.card_memory import Eviction
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.placement import place
from gpu_linalg._memory.store import Store
from gpu_linalg._memory.tally import Tally
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.eviction import overwritten_by
from gpu_linalg._plan.shares import Striped, striped_stores
from gpu_linalg.policy import Policy


def place_all(call: Call, workers: Sequence[Worker], policy: Policy, tally: Tally, keep_result: bool) -> None:
    """On each axis the heaviest goes first, and the others join it. An `out` gets memory, and no values."""
    anchors: dict[int, Striped] = {}
    bundled: set[Store] = set()
    for each in striped_stores(call, keep_result):
        store, anchor = each.store, anchors.get(each.axis)
        if store in bundled:
            continue
        bundled.update(store.members if store.bundled else ())
        start = anchor.start - each.start if anchor else -1
        if anchor and 0 <= start <= anchor.store.rows - store.rows:
            place(store, workers, policy, tally, anchor.store.leader, start)
        else:
            place(store, workers, policy, tally)
        if store.shards:
            anchors.setdefault(each.axis, each)
    for operand in call.operands:
        if held := operand.device_store:
            if held.replicated:
                place(held, workers, policy, tally)
            held.upload(workers, tally)
            _bring_source(held, workers, policy, tally)


def _bring_source(store: Store, workers: Sequence[Worker], policy: Policy, tally: Tally) -> None:
    """An offset that only its logarithm joins to X would stay behind, and each step would send that up anew."""
    source, leader = store.source() if store.source else None, store.leader
    if source is None or source.shards or source.bundled or not (source.placeable and store.shards):
        return
    if source.rows == leader.rows and (leader.bundled or source.row_bytes < leader.row_bytes):
        place(source, workers, policy, tally, leader)


def carry_out(eviction: Eviction, call: Call, workers: Sequence[Worker]) -> None:
    gpu = next(worker.gpu for worker in workers if worker.gpu.memory is eviction.memory)
    gpu.carry_out(eviction, overwritten_by(call))
