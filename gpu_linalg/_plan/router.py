"""Gathering the facts for a decision, and starting CUDA when the decision calls for it."""

import itertools
import math
from typing import NamedTuple

from gpu_linalg._backends.device.array import type_name
from gpu_linalg._backends.host import cpu_threads
from gpu_linalg._memory.fleet import NOT_STARTED, Fleet, Selection, current_fleet
from gpu_linalg._memory.gpu import DEEPEST_PIPELINE, Worker
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.cards import cards_at_work, may_leave_cards_idle, quickest_workers
from gpu_linalg._plan.eviction import room_by_evicting
from gpu_linalg._plan.lessons import Lesson, has_real_times, lesson_of, may_change_route
from gpu_linalg._plan.narrow import sent_narrow
from gpu_linalg._plan.reuse import add_to_step, repeats_of, rest_of_step
from gpu_linalg._plan.shares import anchors_of, axis_of, budget_of, keeps_result, least_bytes_of, row_axis
from gpu_linalg.policy import Policy
from gpu_linalg.policy._cost import Rates, predict
from gpu_linalg.policy._decision import decide
from gpu_linalg.policy._experience import kind_of
from gpu_linalg.policy._facts import Card, Decision, Machine, Work
from gpu_linalg.policy._several_cards import rates_together


class Routing(NamedTuple):
    """A decision with all that went into it."""

    decision: Decision
    work: Work
    machine: Machine
    rates: Rates
    models: tuple[Card, ...]  # whose rates those are, each once
    workers: tuple[Worker, ...]  # empty unless the route is the GPU
    fleet: Fleet
    cuda_started: bool  # before this call
    lesson: Lesson | None = None  # if the call is to be timed


def route(call: Call, policy: Policy) -> Routing:
    fleet = current_fleet()
    started = fleet.started
    # A deterministic route must not depend on whether an earlier call has started CUDA.
    unseen = policy.mode == "cpu" or (policy.deterministic and policy.mode == "auto")
    routing = decide_for(call, policy, NOT_STARTED if unseen else fleet.select(policy), fleet, started)
    if routing.decision.route == "start":
        fleet.start()
        routing = decide_for(call, policy, fleet.select(policy), fleet, started)
    # Asking loads the library, so only a call that is bound for a device asks.
    if refusal := without_library(call, routing.workers):
        return decide_for(call, policy, refusal, fleet, started)
    return routing


def without_library(call: Call, workers: tuple[Worker, ...]) -> Selection | None:
    """The selection that is left if one of the workers lacks a library of the call's."""
    for library, worker in itertools.product(call.kernel.libraries, workers):
        if note := worker.gpu.device.lacks(library):
            return Selection("no_device", note=note)
    return None


def count_forgone_saving(call: Call, routing: Routing) -> None:
    saving, work = routing.decision.forgone, routing.work
    if not saving:
        return
    if work.later_passes:  # a whole fit, whose first step counts its own part when it is made
        cpu, gpu = predict(work._replace(later_passes=0), routing.rates, routing.machine)
        saving -= max(cpu - gpu, 0.0)
    routing.fleet.forgone += saving
    add_to_step(call, work, saving)


def decide_for(call: Call, policy: Policy, selection: Selection, fleet: Fleet, started: bool) -> Routing:
    workers = selection.workers
    routing = _decide_on(workers, call, policy, selection, fleet, started)
    work, machine, on_all = routing.work, routing.machine, routing.decision.gpu_seconds
    if machine.cards > 1 and on_all and may_leave_cards_idle(call, policy):
        quickest = quickest_workers(selection.workers, work, machine, policy)
        fewer = _decide_on(quickest, call, policy, selection, fleet, started)
        if fewer.work.least_bytes <= fewer.machine.room and (fewer.decision.gpu_seconds or 0.0) <= on_all:
            routing, workers = fewer, quickest
    if workers and on_all and has_real_times(fleet) and may_change_route(call, policy):
        return _corrected(routing, workers, policy)
    return routing


def _corrected(routing: Routing, workers: tuple[Worker, ...], policy: Policy) -> Routing:
    """Decided again, with what the process has learnt of such calls on these cards and threads."""
    decision, work, machine, rates = routing.decision, routing.work, routing.machine, routing.rates
    if decision.cpu_seconds is None or decision.gpu_seconds is None or work.least_bytes > machine.room:
        return routing
    predicted = {"cpu": decision.cpu_seconds, "gpu": decision.gpu_seconds}
    if (kind := kind_of(work, predicted)) is None:
        return routing
    lesson = lesson_of((kind, rates, policy.devices, machine.cards_used, machine.cpu_threads), predicted, routing.fleet)
    machine = lesson.correction.applied_to(machine)
    decision = decide(work, policy, machine, rates)
    taken = workers if decision.route == "gpu" else ()
    return routing._replace(decision=decision, machine=machine, workers=taken, lesson=lesson)


def _decide_on(
    workers: tuple[Worker, ...], call: Call, policy: Policy, selection: Selection, fleet: Fleet, started: bool
) -> Routing:
    room = max([budget_of(call, worker, workers, policy) for worker in workers], default=0)
    work = work_of(call, workers, room, policy)
    if workers and room < work.least_bytes:
        kept = keeps_result(call, workers, policy)
        if room < (least := least_bytes_of(call, workers, kept)):
            room = max(room, room_by_evicting(call, workers, policy, kept))
        work = work_of(call, workers, room, policy)._replace(least_bytes=least)
    selected, cards = len({worker.ordinal for worker in selection.workers}), cards_at_work(call, workers, work.dtype)
    machine = Machine(selection.state, selected, room, cpu_threads(), fleet.forgone, selection.note, len(cards))
    if not started:
        machine = machine._replace(forgone_in_step=sum(rest_of_step(call, work).values(), 0.0))
    rates = rates_together(policy, cards, work.dtype, machine.cpu_threads)
    decision = decide(work, policy, machine, rates)
    taken = workers if decision.route == "gpu" else ()
    return Routing(decision, work, machine, rates, tuple(dict.fromkeys(cards)), taken, fleet, started)


def work_of(call: Call, workers: tuple[Worker, ...], room: int, policy: Policy | None = None) -> Work:
    geometry = call.geometry
    itemsize = geometry.types[0].itemsize
    axis = axis_of(call, workers)
    anchors = anchors_of(call, call.can_fill_out) if workers else {}
    upload = shared = fetch = 0
    for index, (operand, axes) in enumerate(zip(call.operands, geometry.operands, strict=True)):
        store = operand.device_store
        if store is not None and len(workers) > 1 and not store.replicated and row_axis(operand, axes) != axis:
            store = None  # its rows lie across the shares, so no worker holds its part, and that comes from the host
        on_link = (operand.dtype if sent_narrow(call, index, workers) else geometry.types[index]).itemsize
        if store is None:
            nbytes = geometry.narrow_bytes(index, on_link)
        else:
            anchor = anchors.get(row_axis(operand, axes))
            apart = store.bytes_apart_from(anchor.store) if anchor else 0
            nbytes = max(store.bytes_to_upload(workers), apart) // store.dtype.itemsize * on_link
        if nbytes and store and policy and store.limit_has_risen(workers, policy):
            nbytes = 0  # as free as a first placement, or its rows would never get a call to go up with
        upload += nbytes
        shared += 0 if axis in axes else nbytes
        fetch += 0 if operand.store is None else operand.store.bytes_to_fetch()
    results = [geometry.nbytes(index) for index in range(geometry.first_result, len(geometry.types))]
    renewed = call.can_renew_out and not (policy and policy.deterministic)
    stays = call.out is not None and call.out.device_store and (renewed or call.can_fill_out)
    if 0 < room < shared:  # tiles then go up more than once
        edge = math.sqrt(room / (3 * DEEPEST_PIPELINE * itemsize))
        upload, shared = max(upload, int(call.flops * itemsize / edge)), 0
    return Work(
        op=call.op,
        flops=call.flops,
        rows=next((shape[0] for shape in call.shapes if shape), 1),
        batch=geometry.batch,
        narrowest=geometry.narrowest,
        operand_bytes=sum([operand.nbytes for operand in call.operands]),
        result_bytes=sum(
            [
                math.prod(geometry.shape_of(axes)) * result.dtype.itemsize
                for axes, result in zip(geometry.results, call.results, strict=True)
            ]
        ),
        upload_bytes=upload,
        shared_bytes=shared,
        download_bytes=sum(results[1:] if stays else results),
        fetch_bytes=fetch,
        least_bytes=least_bytes_of(call, workers),
        supported=call.dtype in call.kernel.device_types,
        empty=call.is_empty or _has_empty_operand(call),
        dtype="float64" if call.design[0] else type_name(geometry.types[0]),
        later_passes=call.later_passes,
        rows_on=_side_of_rows(call),
        design=call.design[0],
        dense_flops=call.design[1],
        reordered_entries=call.reordered_entries,
        repeats=repeats_of(call, workers),
    )


def _has_empty_operand(call: Call) -> bool:
    """Ragged rows are rows even if they have no entries."""
    ragged = dict(call.geometry.ragged)
    return not all(operand.size or position in ragged for position, operand in enumerate(call.operands))


def _side_of_rows(call: Call) -> str:
    """Only a product with a matrix may take an `Array` to the devices, and its vectors then follow it there."""
    stores = [operand.store for operand in call.operands if operand.keeper is not None and operand.store]
    if not stores:
        return ""
    widest = max(stores, key=lambda store: (store.bundled, store.array.size, bool(store.shards)))
    if call.kernel.moves_rows and not widest.bundled and any(each.size > widest.array.size for each in call.operands):
        return ""  # its matrix is no `Array`, and is routed as any other
    if any(shard.worker.gpu.usable for shard in widest.shards):
        return "gpu"
    is_matrix = widest.bundled or math.prod(widest.array.shape[1:]) > 1
    return "" if call.kernel.moves_rows and is_matrix else "cpu"
