"""Turning what is known about a call into its record."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import perf_counter

from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.protocol import Operand
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.router import Routing
from gpu_linalg._signals import reraise_if_from_handler
from gpu_linalg.diagnostics._emit import Emitter
from gpu_linalg.diagnostics._record import Record
from gpu_linalg.diagnostics._record_fields import Route
from gpu_linalg.policy import Policy, get_policy


def record_of(
    call: Call, policy: Policy, routing: Routing, tally: Tally, route: Route, reason: str, error: BaseException | None
) -> Record:
    decision = routing.decision
    predicted = {"cpu": decision.cpu_seconds, "gpu": decision.gpu_seconds}
    shown = call.shown or [(operand.form, operand.store is not None) for operand in call.operands]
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
        layouts=tuple([layout for layout, _ in shown]),
        resident=tuple([resident for _, resident in shown]),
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
        reraise_if_from_handler(error)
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


def emit_failure(record: Record, policy: Policy, error: BaseException, elapsed: float) -> None:
    """Of a replay, whose record would have been this one."""
    Emitter(dataclasses.replace(record, error=_error_text(error)), policy.log).emit(elapsed)


def _dtype_name(call: Call) -> str:
    # `dtype.name` is computed in Python, at a cost that a small call notices.
    return "float64" if call.dtype.char == "d" else call.dtype.name


def _error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _shape_of(operand: object) -> tuple[int, ...]:
    shape = getattr(operand, "shape", ())
    return tuple(shape) if isinstance(shape, tuple) and all(isinstance(size, int) for size in shape) else ()
