"""Running a call on its route, and getting the results to where the caller wants them."""

from typing import Any

import numpy as np

from gpu_linalg._backends import host
from gpu_linalg._loading import load
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.plan import Plan
from gpu_linalg._run import host_route
from gpu_linalg._run.host_route import QUIET, forms_of_results, fresh_result


def execute(call: Call, plan: Plan, tally: Tally) -> list[Array]:
    """Returns the host arrays that were filled."""
    out, on_devices = call.out, bool(plan.shares)
    store = None if out is None else out.store
    if on_devices:  # a process that stays on the CPU need not import these
        load("gpu_linalg._run.renewal")
        from gpu_linalg._run.device_route import DeviceRun
        from gpu_linalg._run.renewal import results_beside
    overwriting = False
    try:
        if on_devices and store and call.can_renew_out and (renewed := results_beside(call, plan, tally)):
            overwriting = True
            store.take_over(renewed[0])
            return [store.array, *renewed[1]]
        values = [] if on_devices else _fetched(call, tally)
        if not on_devices and (plain := call.plain) is not None:
            whole = QUIET.copy().run(plain, *values)
            targets = [np.asarray(each) for each in (whole if len(call.results) > 1 else [whole])]
            tally.note_kernel(call.kernel.plain_name)
        else:
            first, *further = forms_of_results(call)
            fills = out is not None and call.can_fill_out
            targets = [out.array if out and fills else fresh_result(*first), *[fresh_result(*form) for form in further]]
            overwriting = fills
            if store is not None and fills:
                store.overwrite()
            if on_devices:
                DeviceRun(call, plan, targets, tally).run()
            else:
                tally.note_kernel(host_route.compute(call, values, targets))
        if out is not None and not overwriting:
            if store is not None and out.view is not None:  # the rest of it keeps its values
                store.fetch(tally)
            overwriting = True
            if store is not None:
                store.overwrite()
            QUIET.copy().run(host.copy, targets[0], out.array)
    except BaseException as error:
        if overwriting and store is not None:
            store.spoil()
        if isinstance(error, np.linalg.LinAlgError):
            QUIET.copy().run(call.kernel.locate_failure, _fetched(call, tally))
        raise
    return targets


def _fetched(call: Call, tally: Tally) -> list[Any]:
    for operand in call.operands:
        if operand.store is not None:
            operand.store.fetch(tally)
    return [operand.values for operand in call.operands]
