"""The entry of every public operation: short calls that are known to stay on the CPU skip all planning."""

from collections.abc import Callable, Hashable
from time import perf_counter
from typing import Any

import numpy as np
from numpy import ndarray

from gpu_linalg._memory.fleet import Fleet, current_fleet
from gpu_linalg._operands.handle import Handle
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.op import Op
from gpu_linalg._run import host_route
from gpu_linalg._run.host_route import QUIET
from gpu_linalg._run.path import Completed, run
from gpu_linalg._run.replay import run_into_resident
from gpu_linalg.policy import Policy, get_policy

_MOST_SHORTCUTS = 4096
# A longer call hardly notices the planning, and its route may turn on how many threads BLAS has.
_LONGEST_SECONDS = 1e-3
_LASTING_REASONS = frozenset({"mode_cpu", "below_threshold", "unsupported_type", "empty", "no_device", "forked"})


# What the decision rested on (the policy, the fleet, whether it had started), the computation, and its record.
_shortcuts: dict[Hashable, tuple[Policy, Fleet, bool, Callable[..., Any], Callable[[float], None]]] = {}


def dispatch(operation: Op, operands: tuple[Any, ...], options: tuple[Any, ...], out: Any) -> Any:
    """`operands` and `options` are the public function's positional arguments; a missing operand is None."""
    began = perf_counter()
    key: Hashable | None = (operation.logged_as, *options) if options else operation.logged_as
    arrays = []
    for operand in operands:
        if type(operand) is ndarray:
            key = (key, operand.shape, operand.strides, operand.dtype)
        elif operand is None:
            continue
        elif isinstance(operand, Handle) and not operand._store.shards and not operand._store.closed:
            operand = operand._store.array.T if operand._transposed else operand._store.array
            key = (key, operand.shape, operand.strides, operand.dtype, True)
        else:
            key = None
            break
        arrays.append(operand)
    if out is not None:
        if isinstance(out, Handle):
            return run_into_resident(operation, operands + options, out)
        key = (key, "out", out.shape, out.dtype) if key and type(out) is ndarray else None
    if key is not None:
        try:
            policy, fleet, started, function, emit = _shortcuts[key]
            if policy is get_policy() and fleet is current_fleet() and started is fleet.started:
                result = QUIET.copy().run(function, *arrays)
                if out is not None:
                    QUIET.copy().run(np.copyto, out, result)
                    result = out
                emit(perf_counter() - began)
                return result
        except (KeyError, ValueError):  # not seen yet, or bad values: the full path words the error and records it
            pass
        except TypeError:  # an option that cannot be hashed
            key = None
    completed = run(operation, operands + options, {} if out is None else {"out": out})
    if key is not None:
        _remember(key, completed, arrays)
    return completed.result


def _remember(key: Hashable, completed: Completed, arrays: list[Array]) -> None:
    call, routing = completed.call, completed.routing
    decision, work = routing.decision, routing.work
    if decision.route != "cpu" or decision.reason not in _LASTING_REASONS:
        return
    plain = host_route.plain_function(call)
    short = plain is not None or (call.out is None and (decision.cpu_seconds or work.flops * 1e-9) < _LONGEST_SECONDS)
    as_given = all(
        (operand.shape, operand.dtype) == (array.shape, array.dtype)
        for operand, array in zip(call.operands, arrays, strict=True)
    )
    if short and as_given:
        if len(_shortcuts) >= _MOST_SHORTCUTS:
            _shortcuts.clear()
        function = plain or _whole_call(call._replace(operands=()))
        _shortcuts[key] = completed.policy, routing.fleet, routing.cuda_started, function, completed.emitter.emit


def _whole_call(call: Call) -> Callable[..., Any]:
    def compute(*arrays: Array) -> Any:
        for check in call.kernel.checks:
            check.on_host(arrays[check.position])
        target = host_route.fresh_result(call.geometry.result_shape, call.dtype, call.results[0].order)
        host_route.compute(call, arrays, target)
        return target if target.ndim else target[()]

    return compute
