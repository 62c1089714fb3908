"""Taking resident rows off a card when a call cannot run beside them. They stream from the host, or go up again."""

from collections.abc import Sequence

from gpu_linalg._memory.card_memory import Eviction
from gpu_linalg._memory.gpu import Gpu, Worker
from gpu_linalg._memory.store import Store, live_stores
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.narrow import with_narrow_operands
from gpu_linalg._plan.partition import least_bytes
from gpu_linalg._plan.shares import budget_of, keeps_result, least_bytes_of
from gpu_linalg.policy import Policy


def evictions_for(call: Call, workers: Sequence[Worker], policy: Policy) -> list[Eviction]:
    """One for each card where only that lets the call run."""
    least = least_bytes_of(call, workers)
    short = [worker for worker in workers if budget_of(call, worker, workers, policy) < least]
    if not short:
        return []
    kept = keeps_result(call, workers, policy)
    least = least_bytes_of(call, workers, kept)
    gpus = dict.fromkeys(worker.gpu for worker in short if budget_of(call, worker, workers, policy) < least)
    return [eviction for gpu in gpus if (eviction := for_any_stripes(call, gpu, workers, policy, kept))]


def room_by_evicting(call: Call, workers: Sequence[Worker], policy: Policy, kept: bool) -> int:
    """The most memory that an eviction would give any one worker."""
    evictions = [for_any_stripes(call, worker.gpu, workers, policy, kept) for worker in workers]
    return max([eviction.room for eviction in evictions if eviction], default=0)


def for_any_stripes(call: Call, gpu: Gpu, workers: Sequence[Worker], policy: Policy, kept: bool) -> Eviction | None:
    """The call's own arrays go last, and its `out` only if the result is not `kept` there. None if nothing helps."""
    out = overwritten_by(call)
    stores = [s for s in live_stores() if (not (kept or s.exported) if s is out else s.evictable)]
    moving = (*[True] * len(call.operands), not kept)
    least = least_bytes(with_narrow_operands(call, workers), moving, call.kernel.scratch[0])
    # The bare least would leave stripes of one row.
    return _plan(call, gpu, workers, policy, stores, least, gpu.memory.stripe_reserve(policy))


def for_these_stripes(call: Call, gpu: Gpu, workers: Sequence[Worker], policy: Policy, nbytes: int) -> Eviction | None:
    """Only other arrays go, since the call's own shape its stripes. None if that is not enough."""
    own = call.stores
    return _plan(call, gpu, workers, policy, [s for s in live_stores() if s.evictable and s not in own], nbytes, 0)


def _plan(
    call: Call, gpu: Gpu, workers: Sequence[Worker], policy: Policy, movable: list[Store], least: int, spare: int
) -> Eviction | None:
    own = call.stores
    movable = sorted(movable, key=lambda store: (store in own, -store.array.size))
    return gpu.memory.plan_eviction([*{*live_stores(), *movable}], movable, least, spare, gpu.count_in(workers), policy)


def overwritten_by(call: Call) -> Store | None:
    """The resident `out`, if the call has no use for its old values."""
    return call.out.store if call.out is not None and call.can_fill_out else None
