"""A call's plan: its route, what has to leave the cards, and each worker's share. Running and `explain` read it."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from gpu_linalg._memory import spares
from gpu_linalg._memory.card_memory import Eviction, Tenant
from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.dense import Dense
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.conditions import Conditions
from gpu_linalg._plan.eviction import evictions_for
from gpu_linalg._plan.router import Routing, route, work_of
from gpu_linalg._plan.shares import Share, budgets_of, share_whole
from gpu_linalg.diagnostics._emit import Emitter
from gpu_linalg.policy import Policy
from gpu_linalg.policy._facts import Work

_MOST_PLANS = 4096
# A longer call hardly notices a look at the machine, and its route may turn on how many threads BLAS has.
_SHORT_SECONDS = 1e-3
_LASTING_REASONS = frozenset(
    {"mode_cpu", "with_its_rows", "below_threshold", "unsupported_type", "no_gpu_route", "empty", "no_device", "forked"}
)


@dataclass(slots=True, weakref_slot=True, eq=False)
class Plan:
    """Made from shapes, layouts, residency and the policy. One that is kept holds no array and no address."""

    policy: Policy
    routing: Routing
    work: Work  # once the evictions are done
    conditions: Conditions
    lasting: bool = False  # a short call that stays on the CPU, whose replay need not look at them
    evictions: Sequence[Eviction] = ()
    shares: Sequence[Share] = ()
    residency: Hashable = None  # the call's, which the shares were made for
    # Set once a call has gone exactly to plan: how to make it again from its arrays and `out`, and its record.
    replay: tuple[Callable[..., Any], Emitter] | None = None

    def foreseen(self, call: Call) -> Tally:
        """What running it would tally, if no device fails."""
        work, shares, kernel, geometry = self.work, self.shares, call.kernel, call.geometry
        if not shares:
            name = kernel.foreseen_on_host() if call.plain is None else kernel.plain_name
            return Tally(bytes_out=work.fetch_bytes, kernels=(name,))
        tilings = [share.tiling for share in shares if share.tiling]
        axis, extent = shares[0].axis, geometry.extents[shares[0].axis]
        types = [tilings[0].result_type if tilings else call.dtype, *geometry.types[geometry.first_result + 1 :]]
        # An `out` that is yet to be placed or renewed is in no share, and will lie where they do.
        unplaced = call.out and (store := call.out.device_store) and (call.can_renew_out or not store.shards)
        stays = unplaced and work.download_bytes < work.result_bytes and (axis in geometry.result or len(shares) == 1)
        downloaded = 0
        for position, (axes, dtype) in enumerate(zip(geometry.results, types, strict=True)):
            whole = math.prod(geometry.shape_of(axes)) * dtype.itemsize
            for share in shares:
                if position > 0 or not (stays or share.keeps_result):
                    downloaded += whole * share.demand.length // extent if axis in axes else whole
        simulated = self.routing.fleet.simulated
        return Tally(
            devices=tuple([w.ordinal for w in self.routing.workers if any(share.worker is w for share in shares)]),
            stripes=sum([tiling.stripes for tiling in tilings]),
            bytes_in=work.upload_bytes + work.shared_bytes * (len(shares) - 1),
            bytes_out=downloaded,
            kernels=tuple({kernel.foreseen_on_device(simulated, t.rings[-1].slot_bytes): None for t in tilings}),
        )


def plan_for(call: Call, policy: Policy, key_now: Callable[[], Hashable] | None = None) -> Plan:
    """The kept plan if it still holds, or a new one. `key_now` stands in for the call's signature."""
    key_now = key_now or (lambda: call.signature)
    plans, key = current_fleet().plans, key_now()
    plan: Plan | None = plans.get(key)
    if plan is not None and plan.policy is policy and plan.conditions.hold():
        return plan
    priced = call if call.for_devices is None else _in_place_of(call, call.for_devices.priced())
    plan = make_plan(priced, policy, route(priced, policy))
    if (plan.evictions or plan.routing.decision.reason == "does_not_fit") and spares.drain():
        plan = make_plan(priced, policy, route(priced, policy))
    # Each call that waits for CUDA's start brings that nearer. And another thread may have moved an operand.
    if not plan.evictions and not plan.routing.decision.forgone and key_now() == key:
        keep(key, plan, plans)
    return plan


def planned(call: Call, policy: Policy, key_now: Callable[[], Hashable] | None = None) -> tuple[Call, Plan]:
    """The call to run, and its plan."""
    plan = plan_for(call, policy, key_now)
    if call.for_devices is None:
        return call, plan
    if plan.shares or plan.routing.decision.reason == "does_not_fit":  # stand-ins only bound what a stripe needs
        real, plan = planned(_in_place_of(call, call.for_devices.real()), policy)
        if plan.routing.decision.route != "none":
            return real, plan
    if plan.routing.decision.route == "none":  # programs count on the mode "gpu" never refusing a sparse matrix
        return call, make_plan(call, policy, route(call, policy))
    return call._replace(flops=plan.work.flops), plan


def _in_place_of(call: Call, for_devices: Call) -> Call:
    """With what the call was given after it was bound."""
    return for_devices._replace(out=call.out, later_passes=call.later_passes)


def keep(key: Hashable, entry: object, plans: dict[Hashable, Any] | None = None) -> None:
    plans = current_fleet().plans if plans is None else plans
    if len(plans) >= _MOST_PLANS:
        plans.clear()
    plans[key] = entry


def make_plan(call: Call, policy: Policy, routing: Routing) -> Plan:
    workers, work, conditions = routing.workers, routing.work, Conditions(call, routing, policy)
    if not workers:
        lasting = routing.decision.reason in _LASTING_REASONS and is_short(call, routing)
        return Plan(policy, routing, work, conditions, lasting)
    residency, budgets = call.residency, budgets_of(call, workers, policy)
    evictions = evictions_for(call, workers, policy)
    for memory, leaving, reserve, room in evictions:
        siblings = [worker for worker in workers if worker.gpu.memory is memory]
        if any(
            operand.store in leaving for operand in call.operands
        ):  # it goes up again, as far as the reserve lets it
            room = min(room, reserve // len(siblings))
        budgets |= dict.fromkeys(siblings, room)
        call = _on_host(call, leaving)
        work = work_of(call, workers, room, policy)
    shares = share_whole(call, budgets, policy, may_keep_result(call, policy))
    return Plan(policy, routing, work, conditions, evictions=evictions, shares=shares, residency=residency)


def is_short(call: Call, routing: Routing, seconds: float = _SHORT_SECONDS) -> bool:
    """On the CPU."""
    return (routing.decision.cpu_seconds or call.flops * 1e-9) < seconds


def may_keep_result(call: Call, policy: Policy) -> bool:
    """Where the result goes shapes the stripes, so the chance of a spot check must not decide it deterministically."""
    return not (policy.deterministic and policy.verify) and call.can_fill_out


def _on_host(call: Call, stores: Sequence[Tenant]) -> Call:
    operands = tuple([Dense(operand.values) if operand.store in stores else operand for operand in call.operands])
    out = Dense(call.out.array) if call.out and call.out.store in stores else call.out
    return call._replace(operands=operands, out=out)
