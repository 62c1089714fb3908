"""Running a call on its route, and getting the result to where the caller wants it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends import host
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.call import Call
from gpu_linalg._run import host_route
from gpu_linalg._run.device_route import DeviceRun
from gpu_linalg._run.renewal import result_beside
from gpu_linalg.policy import Policy


def host_values(call: Call, tally: Tally) -> list[Any]:
    for operand in call.operands:
        if operand.store is not None:
            operand.store.fetch(tally)
    return [operand.values for operand in call.operands]


def execute(call: Call, workers: Sequence[Worker], policy: Policy, tally: Tally) -> Array:
    """With no workers it runs on the host. Returns the host array that was filled."""
    out = call.out
    store = None if out is None else out.store
    overwriting = False
    try:
        if workers and store and call.can_renew_out and (result := result_beside(call, workers, policy, tally)):
            overwriting = True
            store.take_over(result)
            return store.array
        values = [] if workers else host_values(call, tally)
        if not workers and (plain := host_route.plain_function(call)) is not None:
            target = np.asarray(host_route.QUIET.copy().run(plain, *values))
            tally.note_kernel(host_route.PLAIN_KERNEL)
        else:
            if out is not None and call.can_fill_out:
                target, overwriting = out.array, True
                if store is not None:
                    store.begin_overwrite()
            else:
                target = host_route.fresh_result(call.geometry.result_shape, call.dtype, call.results[0].order)
            if workers:
                DeviceRun(call, workers, policy, tally).run(target, keep_result=overwriting)
            else:
                tally.note_kernel(host_route.compute(call, values, target))
        if out is not None and not overwriting:
            overwriting = True
            if store is not None:
                store.begin_overwrite()
            host_route.QUIET.copy().run(host.copy, target, out.array)
    except BaseException:
        for worker in workers:
            worker.end_claim()
        if overwriting and store is not None:
            store.spoil()
        raise
    return target
