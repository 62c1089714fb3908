"""The full way of a call: bind, plan, check, execute, record."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from gpu_linalg._backends.device.compiling import allow_stand_ins
from gpu_linalg._backends.errors import DeviceError
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.alignment import warn_if_misaligned
from gpu_linalg._operands.handle import Handle
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.op import Op
from gpu_linalg._plan.plan import Plan, keep, planned
from gpu_linalg._plan.router import Routing, count_forgone_saving
from gpu_linalg._run.checking import check_values
from gpu_linalg._run.executor import execute
from gpu_linalg._run.host_route import returned
from gpu_linalg._run.recording import record_of, refusal_of
from gpu_linalg._run.replay import replay_of
from gpu_linalg._run.row_results import row_result_of, with_row_result
from gpu_linalg._run.timing import emitter_for_replays, note_time
from gpu_linalg._signals import in_own_context
from gpu_linalg.diagnostics._emit import Emitter
from gpu_linalg.diagnostics._record import Record
from gpu_linalg.diagnostics._record_fields import Route
from gpu_linalg.policy import get_policy


class Repeatable(NamedTuple):
    """A call's arrays as they were given, and the key by which the entry would now look for its plan."""

    key_now: Callable[[], Hashable]
    arrays: Sequence[Any]

    def describes(self, call: Call) -> bool:
        """Not if binding converted or reshaped any of them."""
        return len(self.arrays) == len(call.operands) and all(
            operand.store is array._store if isinstance(array, Handle) else operand.values is array
            for operand, array in zip(call.operands, self.arrays, strict=True)
        )


@in_own_context
def run(
    op: Op,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    only_gpu: bool = False,
    repeatable: Repeatable | None = None,
    faults: tuple[str, ...] = (),
) -> Any:
    """Leaves exactly one record, however it ends. `faults` are those that a replay of this call has just met."""
    began = perf_counter()
    policy = get_policy()
    try:
        call = op.bind(*args, **kwargs)
        warn_if_misaligned([operand.origin for operand in call.operands], call.geometry.operands)
        key_now = repeatable.key_now if repeatable and repeatable.describes(call) else None
        out = kwargs.get("out")
        if rows := row_result_of(call):
            if key_now is not None:
                keep(key_now(), rows)
            (call, out), key_now = with_row_result(call, rows), None
        bound = call
        call, plan = planned(bound, policy, key_now)
        if call.operands is not bound.operands:  # a sparse matrix was converted, and a replay would not do that
            key_now = None
    except BaseException as error:
        Emitter(refusal_of(op.logged_as, args[: op.operands], policy, error), policy.log).emit(perf_counter() - began)
        raise
    routing, tally = plan.routing, Tally(faults=faults)
    count_forgone_saving(call, routing)
    passed_over = allow_stand_ins(not policy.deterministic)
    taken: Route = "none"
    reason = routing.decision.reason
    result = failure = None
    try:
        if routing.decision.route == "none":
            raise _no_device(routing)
        if routing.workers or not only_gpu:
            reason = "invalid_input"
            check_values(call, routing.workers, policy, tally)
            tally.replanned = tally.bytes_out > 0
            taken, reason = "gpu" if routing.workers else "cpu", routing.decision.reason
            result = returned(execute(call, plan, tally), out)
    except BaseException as error:
        failure = error
        raise
    finally:
        if tally.failover is not None and taken == "gpu":
            taken, reason = "mixed", tally.failover
        emitter = Emitter(record_of(call, policy, routing, tally, taken, reason, failure), policy.log)
        failure = None
        emitter.emit(elapsed := perf_counter() - began)
    as_planned = not (tally.replanned or tally.faults or passed_over)
    note_time(routing, elapsed if as_planned and taken != "none" else math.inf)
    if key_now is not None and plan.replay is None and as_planned:
        again = replay_of(call, plan)
        plan.replay = again and (again, emitter_for_replays(plan, emitter))
    return result


def foresee(call: Call, plan: Plan) -> Record:
    """The record that a call would leave, as far as it is known beforehand."""
    routing = plan.routing
    refused = routing.decision.route == "none"
    taken: Route = "none" if refused else "cpu" if routing.decision.route == "cpu" else "gpu"
    error = _no_device(routing) if refused else None
    return record_of(call, plan.policy, routing, plan.foreseen(call), taken, routing.decision.reason, error)


def _no_device(routing: Routing) -> DeviceError:
    work, machine = routing.work, routing.machine
    cause = machine.note or (
        f"its smallest stripe takes {work.least_bytes:,} bytes and the memory limit leaves {machine.room:,}"
    )
    return DeviceError(f"mode is 'gpu' but no device can run this {work.op}: {cause}")
