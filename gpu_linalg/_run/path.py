"""The way of every call: bind, decide, execute, record."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from gpu_linalg._backends.errors import DeviceError
from gpu_linalg._memory.tally import Tally
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.op import Op
from gpu_linalg._plan.router import Routing, count_forgone_saving, route
from gpu_linalg._run.executor import execute, host_values
from gpu_linalg._run.recording import forecast, record_of, refusal_of
from gpu_linalg.diagnostics._emit import Emitter
from gpu_linalg.diagnostics._record import Record, Route
from gpu_linalg.policy import Policy, get_policy


class Completed(NamedTuple):
    result: Any
    call: Call
    policy: Policy
    routing: Routing
    tally: Tally
    emitter: Emitter


def run(operation: Op, args: Sequence[Any], kwargs: Mapping[str, Any], *, only_gpu: bool = False) -> Completed:
    """Leaves exactly one record, however it ends."""
    began = perf_counter()
    policy = get_policy()
    try:
        call = operation.bind(*args, **kwargs)
        routing = route(call, policy)
    except BaseException as error:
        Emitter(refusal_of(operation.logged_as, args[: operation.operands], policy, error), policy.log).emit(
            perf_counter() - began
        )
        raise
    count_forgone_saving(routing)
    tally = Tally()
    taken: Route = "none"
    reason = routing.decision.reason
    result = failure = None
    try:
        if routing.decision.route == "none":
            raise _no_device(routing)
        if routing.workers or not only_gpu:
            for check in call.kernel.checks:
                reason = "invalid_input"
                check.on_host(host_values(call, tally)[check.position])
            taken, reason = "gpu" if routing.workers else "cpu", routing.decision.reason
            filled = execute(call, routing.workers, policy, tally)
            result = kwargs["out"] if call.out is not None else filled if filled.ndim else filled[()]
    except BaseException as error:
        failure = error
        raise
    finally:
        if tally.failover is not None and taken == "gpu":
            taken, reason = "mixed", tally.failover
        emitter = Emitter(record_of(call, policy, routing, tally, taken, reason, failure), policy.log)
        failure = None
        emitter.emit(perf_counter() - began)
    return Completed(result, call, policy, routing, tally, emitter)


def foresee(call: Call, policy: Policy, routing: Routing) -> Record:
    """The record that a call would leave, as far as it is known beforehand."""
    decision = routing.decision
    refused = decision.route == "none"
    taken: Route = "none" if refused else "cpu" if decision.route == "cpu" else "gpu"
    error = _no_device(routing) if refused else None
    return record_of(call, policy, routing, forecast(call, policy, routing), taken, decision.reason, error)


def _no_device(routing: Routing) -> DeviceError:
    work, machine = routing.work, routing.machine
    cause = machine.note or (
        f"its smallest stripe takes {work.least_bytes:,} bytes and the memory limit leaves {machine.room:,}"
    )
    return DeviceError(f"mode is 'gpu' but no device can run this {work.op}: {cause}")
