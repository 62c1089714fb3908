"""A resident `out` that is an operand too: the result is made beside it on the devices, and then takes its place."""

from typing import cast

import numpy as np

from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.placement import place
from gpu_linalg._memory.store import Store
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.plan import Plan
from gpu_linalg._run.device_route import DeviceRun
from gpu_linalg._run.host_route import forms_of_results, fresh_result


def results_beside(call: Call, plan: Plan, tally: Tally) -> tuple[Store, list[Array]] | None:
    """None if it finds no room, or a device fails at the end. The operands are unchanged either way."""
    workers, policy, out = plan.routing.workers, plan.policy, cast(Dense, call.out)
    if policy.deterministic:  # whether there is room would shape the stripes
        return None
    old, tally.replanned = cast(Store, out.store), True
    spare, done = Store(np.empty_like(old.array), owned=True), False
    further = [fresh_result(*form) for form in forms_of_results(call)[1:]]
    delivered = tally.devices, tally.kernels
    try:
        place(spare, workers, policy, tally, old.leader)
        if spare.shards and spare.layout.rows_on_host <= old.layout.rows_on_host:
            spare.overwrite()
            target = Dense(spare.array.T if out.transposed else spare.array, spare, out.transposed)
            DeviceRun(call._replace(out=target), plan, [target.array, *further], tally).run()
            done = all(_finishes(shard.worker, tally) for shard in spare.shards if shard.current == "device")
    finally:
        if not done:
            spare.close()
            tally.devices, tally.kernels = delivered
    return (spare, further) if done else None


def _finishes(worker: Worker, tally: Tally) -> bool:
    try:
        worker.synchronize()
    except DeviceFault as fault:
        tally.note_fault(worker.gpu, fault)
        return False
    return True
