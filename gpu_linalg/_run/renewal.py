"""A resident `out` that is an operand too: the result is made beside it on the devices, and then takes its place."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.store import Store
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.dense import Dense
from gpu_linalg._plan.call import Call
from gpu_linalg._run.device_route import DeviceRun
from gpu_linalg.policy import Policy


def result_beside(call: Call, workers: Sequence[Worker], policy: Policy, tally: Tally) -> Store | None:
    """None if it finds no room, or a device fails at the end. The operands are unchanged either way."""
    if policy.deterministic:  # whether there is room would shape the stripes
        return None
    out = cast(Dense, call.out)
    spare, done = Store(np.empty_like(cast(Store, out.store).array), owned=True), False
    delivered = tally.devices, tally.kernels
    try:
        spare.place(workers, policy, tally, upload=False)
        if spare.shards and not spare.gaps(workers):
            spare.begin_overwrite()
            target = Dense(spare.array.T if out.transposed else spare.array, spare, out.transposed)
            DeviceRun(call._replace(out=target), workers, policy, tally).run(target.array, keep_result=True)
            done = all(_finishes(shard.worker, tally) for shard in spare.shards[:] if shard.current == "device")
    finally:
        if not done:
            spare.close()
            tally.devices, tally.kernels = delivered
    return spare if done else None


def _finishes(worker: Worker, tally: Tally) -> bool:
    try:
        with worker as queues:
            queues.compute.synchronize()
    except DeviceFault as fault:
        tally.note_fault(worker.gpu, fault)
        return False
    return True
