"""What a running call does when memory is short: it evicts rows if that helps, and otherwise shrinks its stripes."""

from collections import defaultdict
from collections.abc import Sequence

from gpu_linalg._memory.gpu import Worker
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.eviction import Eviction, for_any_stripes, for_these_stripes
from gpu_linalg._plan.partition import least_bytes
from gpu_linalg._plan.shares import Share, demand_of
from gpu_linalg.policy import Policy

# After this many shortages a worker's share moves. Each one quarters what its stripes take beyond the least.
_MOST_SHORTAGES = 4
# Only a placement that another thread began before the reservation can undo an eviction.
_MOST_EVICTIONS = 8


class Shortages:
    def __init__(self, call: Call, selected: Sequence[Worker], policy: Policy) -> None:
        self.caps: dict[Worker, list[int]] = defaultdict(list)
        self._call, self._selected, self._policy = call, selected, policy
        self._waiting: list[tuple[Share, Eviction]] = []
        self._evictions = 0

    def can_make_room(self, share: Share, workers: Sequence[Worker], arena_bytes: int) -> bool:
        """If so, the share waits for `make_room`. `arena_bytes` is 0 if it had no room for any stripe."""
        call, gpu, policy = self._call, share.worker.gpu, self._policy
        if self._evictions >= _MOST_EVICTIONS:
            return False
        least = self._least(share)
        if policy.deterministic and arena_bytes and for_these_stripes(call, gpu, workers, policy, least):
            eviction = for_these_stripes(call, gpu, workers, policy, arena_bytes)
        else:
            eviction = for_any_stripes(call, gpu, workers, policy, kept=share.shards[-1] is not None)
            if eviction and gpu.room(policy) // gpu.count_in(workers) >= least:  # no resident array is in the way
                eviction = eviction._replace(stores=[])
        if eviction:
            self._waiting.append((share, eviction))
        return eviction is not None

    def make_room(self) -> list[Share]:
        """Returns the shares to try again. Needs no claim held, and every other share's result taken in."""
        waiting, self._waiting = self._waiting, []
        self._evictions += bool(waiting)
        for _, eviction in waiting:
            reservations = eviction.gpu.reservations
            reservations[id(self)] = max(reservations.get(id(self), 0), eviction.reserve)
            eviction.carry_out(self._call)
        return [share for share, _ in waiting]

    def shrink(self, share: Share, arena_bytes: int) -> bool:
        """Returns whether the worker should try again."""
        caps, least = self.caps[share.worker], self._least(share)
        cap = least + max(0, arena_bytes - least) // 4
        # A deterministic budget ignores other arrays, so it may be far above what they leave.
        eviction = for_these_stripes(self._call, share.worker.gpu, self._selected, self._policy, least)
        caps.append(min(cap, eviction.room) if eviction else cap)
        return arena_bytes > 0 and len(caps) < _MOST_SHORTAGES

    def end(self) -> None:
        for worker in self._selected:
            if worker.gpu.reservations.pop(id(self), 0):
                worker.gpu.closings += 1

    def _least(self, share: Share) -> int:
        demand = demand_of(self._call, share)
        return least_bytes(demand.geometry, demand.moving, demand.scratch[0])
