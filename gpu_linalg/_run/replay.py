"""Making a call again by its plan, with no binding and no bookkeeping.

A small call may take the device less time than the full path takes Python, and a loop makes the same one many times.
A replay that meets anything unforeseen gives up, and the full path then makes the call from its start.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.plan import Plan, is_short
from gpu_linalg._run.device_replay import DeviceReplay, GaveUp, suits_devices
from gpu_linalg._run.host_route import compute, forms_of_results, fresh_result, returned

# Each of a call's arrays is a NumPy array or a handle. On the devices it takes their list, and `out`. On the host it
# takes them one by one, after `out` if there is one, and is run with floating-point errors ignored.
Replay = Callable[..., Any]
# Operands that flush the caches make the full path take a good part of a millisecond.
_LONGEST_HOST_SECONDS = 0.02


def replay_of(call: Call, plan: Plan) -> Replay | None:
    """For a call that has just gone exactly to plan, and whose operands are its arguments as they were given."""
    if call.out is not None and call.out.view is not None:
        return None
    if plan.shares:
        return DeviceReplay(call, plan) if suits_devices(call, plan) else None
    fetches = plan.work.fetch_bytes > 0
    short = call.plain is not None or (call.out is None and is_short(call, plan.routing, _LONGEST_HOST_SECONDS))
    return _host_replay(call) if short and not fetches else None


def _host_replay(call: Call) -> Replay:
    function = call.plain or _whole_call(call._replace(operands=(), out=None))
    if call.plain and call.kernel.plain_holds:
        function = _only_while(call.kernel.plain_holds, function)
    if call.plain and call.kernel.plain_takes_out and call.out is not None and call.out.dtype == call.dtype:
        return _straight_into_out(call.plain, [at for at, each in enumerate(call.operands) if each.store])
    if any(operand.store for operand in call.operands):
        function = _on_host_views(function, [position for position, each in enumerate(call.operands) if each.store])
    return function if call.out is None else _into_out(function, several=len(call.results) > 1)


def _only_while(holds: Callable[..., bool], function: Replay) -> Replay:
    def replay(*arrays: Array) -> Any:
        if not holds(*arrays):
            raise GaveUp
        return function(*arrays)

    return replay


def _on_host_views(function: Replay, resident: list[int]) -> Replay:
    def replay(*given: Any) -> Any:
        arrays = [*given]
        for position in resident:
            arrays[position] = arrays[position]._host_view()
        return function(*arrays)

    return replay


def _straight_into_out(function: Replay, resident: list[int]) -> Replay:
    def replay(out: Any, *given: Any) -> Any:
        arrays, target = [*given], out
        for position in resident:
            arrays[position] = arrays[position]._host_view()
        if type(out) is not np.ndarray:
            target = out._host_view()
            out._store.overwrite()
        function(*arrays, out=target)
        return out

    return replay


def _into_out(function: Replay, *, several: bool) -> Replay:
    def replay(out: Any, *arrays: Any) -> Any:
        result, target = function(*arrays), out
        if type(out) is not np.ndarray:
            target = out._host_view()
            out._store.overwrite()
        target[...] = result[0] if several else result
        return (out, *result[1:]) if several else out

    return replay


def _whole_call(call: Call) -> Callable[..., Any]:
    forms = forms_of_results(call)

    def whole(*arrays: Array) -> Any:
        for check in call.kernel.checks:
            check.on_host(arrays[check.position])
        targets = [fresh_result(*form) for form in forms]
        compute(call, arrays, targets)
        return returned(targets, None)

    return whole
