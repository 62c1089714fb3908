"""Turning what is known about a call into its record."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg._memory.store import Store
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Operand
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.eviction import evictions_for
from gpu_linalg._plan.geometry import RESULT
from gpu_linalg._plan.partition import choose_tiling
from gpu_linalg._plan.router import Routing, work_of
from gpu_linalg._plan.shares import axis_of, budget_of, demand_of, share_out
from gpu_linalg._run.host_route import PLAIN_KERNEL, plain_function
from gpu_linalg.diagnostics._emit import Emitter
from gpu_linalg.diagnostics._record import Record, Route
from gpu_linalg.policy import Policy, get_policy


def record_of(
    call: Call, policy: Policy, routing: Routing, tally: Tally, route: Route, reason: str, error: BaseException | None
) -> Record:
    decision = routing.decision
    predicted = {"cpu": decision.cpu_seconds, "gpu": decision.gpu_seconds}
    return Record(
        op=call.op,
        shape=call.shapes,
        dtype=_dtype_name(call),
        route=route,
        reason=reason,
        devices=tally.devices,
        stripes=tally.stripes,
        flops=call.flops,
        bytes_in=tally.bytes_in,
        bytes_out=tally.bytes_out,
        predicted={name: seconds for name, seconds in predicted.items() if seconds is not None},
        simulated=routing.fleet.simulated,
        error=None if error is None else _error_text(error),
        kernel=", ".join(tally.kernels),
        faults=tally.faults,
        layouts=tuple([operand.form for operand in call.operands]),
        resident=tuple([operand.store is not None for operand in call.operands]),
        mode=policy.mode,
        deterministic=policy.deterministic,
        thresholds=dict(decision.thresholds),
        cuda_started=routing.cuda_started,
        profile=routing.rates.name,
        startup_seconds=routing.rates.startup_seconds,
        work=routing.work,
        machine=routing.machine,
    )


def refusal_of(op: str, operands: Iterable[object], policy: Policy, error: BaseException) -> Record:
    """The record of a call that ended before it had a route."""
    fleet = current_fleet()
    return Record(
        op=op,
        shape=tuple(_shape_of(operand) for operand in operands if operand is not None),
        dtype="",
        route="none",
        reason="invalid_input",
        simulated=fleet.simulated,
        error=_error_text(error),
        mode=policy.mode,
        deterministic=policy.deterministic,
        cuda_started=fleet.started,
    )


@contextmanager
def refusal_recorded(op: str, *operands: object) -> Iterator[None]:
    """For a call that is made of other calls: leaves a record if the checks in the block fail."""
    began, policy = perf_counter(), get_policy()
    try:
        yield
    except (TypeError, ValueError) as error:
        Emitter(refusal_of(op, operands, policy, error), policy.log).emit(perf_counter() - began)
        raise


def conversion_of(operand: Operand, policy: Policy, tally: Tally, error: BaseException | None) -> Record:
    """The record of a resident array's being read as a host array."""
    fleet = current_fleet()
    return Record(
        op="asarray",
        shape=(operand.shape,),
        dtype=operand.dtype.name,
        route="cpu",
        reason="converted",
        bytes_out=tally.bytes_out,
        simulated=fleet.simulated,
        error=None if error is None else _error_text(error),
        faults=tally.faults,
        layouts=(operand.form,),
        resident=(True,),
        mode=policy.mode,
        deterministic=policy.deterministic,
        cuda_started=fleet.started,
    )


def forecast(call: Call, policy: Policy, routing: Routing) -> Tally:
    """What running the call would tally, if no device fails."""
    workers, work = routing.workers, routing.work
    if not workers:
        kernel = call.kernel.foreseen_on_host() if plain_function(call) is None else PLAIN_KERNEL
        return Tally(bytes_out=work.fetch_bytes, kernels=(kernel,))
    budgets = {worker: budget_of(call, worker, workers, policy) for worker in workers}
    for gpu, stores, reserve, room in evictions_for(call, workers, policy):
        siblings = [worker for worker in workers if worker.gpu is gpu]
        if any(operand.store in stores for operand in call.operands):  # it goes up again, as far as the reserve lets it
            room = min(room, reserve // len(siblings))
        budgets |= dict.fromkeys(siblings, room)
        call = _streaming(call, stores)
        work = work_of(call, workers, room, policy)
    axis = axis_of(call, workers)
    shares = share_out(call, axis, [(0, call.geometry.extents[axis])], workers, policy, not work.download_bytes)
    tilings = [tiling for share in shares if (tiling := choose_tiling(demand_of(call, share), budgets[share.worker]))]
    kept = all(share.shards[-1] is not None for share in shares) or (len(shares) == 1 and not work.download_bytes)
    terms = 1 if axis in call.geometry.result else len(shares)
    entry_bytes = (tilings[0].result_type if tilings else call.geometry.types[RESULT]).itemsize
    name = call.kernel.foreseen_on_device
    return Tally(
        devices=tuple(worker.ordinal for worker in workers if any(share.worker is worker for share in shares)),
        stripes=sum(tiling.stripes for tiling in tilings),
        bytes_in=work.upload_bytes + work.shared_bytes * (len(shares) - 1),
        bytes_out=0 if kept else terms * math.prod(call.geometry.result_shape) * entry_bytes,
        kernels=tuple({name(routing.fleet.simulated, t.rings[-1].slot_bytes): None for t in tilings}),
    )


def _streaming(call: Call, stores: list[Store]) -> Call:
    """The same call, if these arrays were on the host."""

    def on_host(operand: Any) -> Any:
        return Dense(operand.values) if operand.store in stores else operand

    return call._replace(operands=tuple(map(on_host, call.operands)), out=call.out and on_host(call.out))


def _dtype_name(call: Call) -> str:
    # `dtype.name` is computed in Python, at a cost that a small call notices.
    return "float64" if call.dtype.char == "d" else call.dtype.name


def _error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _shape_of(operand: object) -> tuple[int, ...]:
    shape = getattr(operand, "shape", ())
    return tuple(shape) if isinstance(shape, tuple) and all(isinstance(size, int) for size in shape) else ()
