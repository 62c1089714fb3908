"""Checking the operands' values where they lie."""

import sys
from collections.abc import Sequence

from gpu_linalg._backends.device.array import ITEM_BYTES, DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.shard import Shard
from gpu_linalg._memory.store import Store
from gpu_linalg._memory.tally import Tally
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.kernel import CHECK_SCRATCH_BYTES, Check
from gpu_linalg.policy import Policy

# The host reads this much of its own copy sooner than a device can answer.
_QUICKER_ON_HOST = 256 << 10


def check_values(call: Call, workers: Sequence[Worker], policy: Policy, tally: Tally) -> None:
    """Only the host words an error, so values come down if a device has any doubt."""
    for check in call.kernel.checks:
        operand = call.operands[check.position]
        if (store := operand.store) is not None:
            if workers and operand.view is None and _passes_on_devices(check, store, workers, policy):
                continue
            store.fetch(tally)
        check.on_host(operand.values)


def _passes_on_devices(check: Check, store: Store, workers: Sequence[Worker], policy: Policy) -> bool:
    if not store.bytes_to_fetch() and store.array.nbytes <= _QUICKER_ON_HOST:
        return False
    shards = store.shards
    if not shards or store.layout.gaps or any(s.current == "host" or s.worker not in workers for s in shards):
        return False
    try:
        return all(shard.worker.run(_passes, check, store, shard, policy) for shard in shards)
    except DeviceFault:  # the fetch or the call will meet it again, and deal with it
        return False


def _passes(claimed: Worker, check: Check, store: Store, shard: Shard, policy: Policy) -> bool:
    if shard not in store.shards:
        return False
    address, queues = claimed.reserve_arena(CHECK_SCRATCH_BYTES, sys.maxsize, policy), claimed.queues
    scratch = DeviceArray(address, (CHECK_SCRATCH_BYTES // ITEM_BYTES,), (1,))
    return check.passes_on_device(DeviceBlas(queues.routines, queues.compute, scratch), shard.array, shard.start)
