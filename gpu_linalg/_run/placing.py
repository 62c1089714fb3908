"""Bringing a call's resident arrays onto its workers, in layouts that agree."""

from collections.abc import Sequence

from gpu_linalg._memory.card_memory import Eviction
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.store import Store
from gpu_linalg._memory.tally import Tally
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.eviction import overwritten_by
from gpu_linalg._plan.shares import striped_stores
from gpu_linalg.policy import Policy


def place_all(call: Call, workers: Sequence[Worker], policy: Policy, tally: Tally, keep_result: bool) -> None:
    """On each axis the heaviest goes first, and the others join it. An `out` gets memory, and no values."""
    anchors: dict[int, Store] = {}
    for store, axis in sorted(striped_stores(call, keep_result), key=lambda found: -found[0].leader.row_bytes):
        store.place(workers, policy, tally, anchors[axis].leader if axis in anchors else None)
        if store.shards:
            anchors.setdefault(axis, store)
    for operand in call.operands:
        if held := operand.device_store:
            if held.replicated:
                held.place(workers, policy, tally)
            held.upload(workers, tally)


def carry_out(eviction: Eviction, call: Call, workers: Sequence[Worker]) -> None:
    gpu = next(worker.gpu for worker in workers if worker.gpu.memory is eviction.memory)
    gpu.carry_out(eviction, overwritten_by(call))
