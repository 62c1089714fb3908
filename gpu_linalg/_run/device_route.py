"""A plan's shares on the GPUs, with the failover: less memory, then another device, last the host."""

import random
import threading
from collections.abc import Sequence

import numpy as np

from gpu_linalg._backends.errors import DeviceError, DeviceFault, DeviceLost, OutOfDeviceMemory
from gpu_linalg._loading import load
from gpu_linalg._memory.card_memory import NoRoom
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.layout import Span
from gpu_linalg._memory.parallel import run_all
from gpu_linalg._memory.shard import Shard
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.dense import part_of
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.eviction import evictions_for
from gpu_linalg._plan.geometry import ranges_of
from gpu_linalg._plan.partition import Tiling, choose_tiling
from gpu_linalg._plan.plan import Plan, may_keep_result
from gpu_linalg._plan.shares import (
    Share,
    budget_of,
    budgets_of,
    row_axis,
    shards_of,
    share_out,
    share_whole,
    stored_rows,
)
from gpu_linalg._run import host_route
from gpu_linalg._run.partial_results import combine, targets_for
from gpu_linalg._run.pipeline import Pipeline, Progress
from gpu_linalg._run.placing import carry_out, place_all
from gpu_linalg._run.shortage import Shortages
from gpu_linalg._run.stripes import stripes_of

# Its own generator, so that verifying leaves the user's random numbers alone.
_SAMPLER = random.Random()


class _RowsLeft(DeviceFault):
    """Another thread took a share's resident rows off the card before it began."""


class DeviceRun:
    """Works in rounds: all shares run, then what failed is shared out again."""

    def __init__(self, call: Call, plan: Plan, targets: Sequence[Array], tally: Tally) -> None:
        self._call, self._plan, self._targets, self._tally = call, plan, targets, tally
        self._selected, self._policy = plan.routing.workers, plan.policy
        self._verifying = self._policy.verify > 0 and _SAMPLER.random() < self._policy.verify
        self._keep_result = not self._verifying and may_keep_result(call, self._policy)
        self._shortages = Shortages(call, self._selected, self._policy)
        self._retired: set[Worker] = set()
        self._delivered: set[Worker] = set()
        self._done: list[tuple[Span, Sequence[Array]]] = []
        self._kept: dict[Shard, Span] = {}

    def run(self) -> None:
        """Fill the targets, except for rows that stay in a resident `out`."""
        call, policy = self._call, self._policy
        shares = self._plan.shares
        workers = self._prepare()
        if self._verifying or self._tally.replanned or workers != self._selected:
            self._tally.replanned = True
            shares = share_whole(call, budgets_of(call, workers, policy), policy, self._keep_result) if workers else []
        axis = (shares or self._plan.shares)[0].axis
        pending = [(0, call.geometry.extents[axis])]
        try:
            while shares and (pending := self._run_round(shares, workers)):
                self._tally.replanned, workers = True, self._usable()
                budgets = budgets_of(call, workers, policy)
                shares = share_out(call, axis, pending, budgets, policy, self._keep_result) if workers else []
        finally:
            self._shortages.end()
        if pending:
            self._finish_on_host(axis, pending)
        combine(call, self._done, self._targets)

    def _usable(self) -> tuple[Worker, ...]:
        return tuple([worker for worker in self._selected if worker.gpu.usable and worker not in self._retired])

    def _prepare(self) -> tuple[Worker, ...]:
        """Place and evict. Returns the workers that are left."""
        call, workers, policy, tally = self._call, self._selected, self._policy, self._tally
        place_all(call, workers, policy, tally, self._keep_result)
        if self._plan.evictions or call.residency != self._plan.residency:
            tally.replanned = True
            if evictions := evictions_for(call, workers, policy):
                for eviction in evictions:
                    carry_out(eviction, call, workers)
                place_all(call, workers, policy, tally, keep_result=False)
        return self._usable()

    def _run_round(self, shares: Sequence[Share], workers: Sequence[Worker]) -> list[Span]:
        """Returns the ranges that are still to do."""
        for share in shares:
            self._fetch(share.axis, share.span, () if self._verifying else share.held)
        left = []
        while shares:
            outcomes = run_all(lambda share, cancelled: self._run_share(share, workers, cancelled), shares)
            left += [self._settle(share, *outcome, workers) for share, outcome in zip(shares, outcomes, strict=True)]
            # The same shares again, since new ones would change the order of a sum.
            shares = self._shortages.make_room()
        # Rows of the result that stayed on a device have gone with it.
        if self._tally.faults and (lost := [shard for shard in self._kept if not shard.worker.gpu.usable]):
            left += [self._kept.pop(shard) for shard in lost]
            self._note_kept()
        return sorted([(start, stop) for start, stop in left if start < stop])

    def _fetch(self, axis: int, span: Span, held: Sequence[Span | None] = ()) -> None:
        """The rows that a range reads from the host."""
        geometry = self._call.geometry
        for position, (operand, axes) in enumerate(zip(self._call.operands, geometry.operands, strict=True)):
            if operand.store and not (held and held[position]):
                striped = operand.device_store and row_axis(operand, axes) == axis
                operand.store.fetch(self._tally, stored_rows(operand, span) if striped else None)

    def _run_share(
        self, share: Share, workers: Sequence[Worker], cancelled: threading.Event
    ) -> tuple[Progress, Shard | None]:
        """Also returns the shard that the result stays in."""
        call = self._call
        progress = Progress(targets_for(call, share.axis, share.span, self._targets), share.span[0], Tally())

        def task(claimed: Worker) -> Shard | None:
            if any(store.closed for store in call.stores):
                raise ValueError("a resident array was closed while another thread was using it")
            shards = shards_of(
                share, [*(operand.store for operand in call.operands), call.out.store if call.out else None]
            )
            if shards is None:
                raise _RowsLeft
            tiling, budget = self._fitted(share, claimed, workers)
            progress.tiling = tiling
            arena = claimed.reserve_arena(tiling.nbytes, budget, self._policy)
            stripes = stripes_of(call, share, tiling, arena, shards, progress.targets, self._policy.deterministic)
            Pipeline(call, share, tiling, claimed, progress).run(stripes, cancelled)
            return shards[-1]

        try:
            return progress, share.worker.run(task)
        except DeviceFault as fault:
            progress.fault = fault.with_traceback(None)  # which would tie the operands into a reference cycle
            return progress, None

    def _fitted(self, share: Share, claimed: Worker, workers: Sequence[Worker]) -> tuple[Tiling, int]:
        """The planned stripes and their budget, unless other threads or other users of the card have left less."""
        policy, gpu, arena = self._policy, claimed.gpu, claimed.arena
        budget = self._shortages.capped(share.worker, budget_of(self._call, share.worker, workers, policy))
        tiling = share.tiling
        if tiling is None or tiling.nbytes > budget:
            tiling = choose_tiling(share.demand, budget)
        if tiling and not policy.deterministic and tiling.nbytes > (arena.nbytes if arena else 0):
            budget = min(budget, gpu.memory.free_room(policy) // gpu.count_in(workers))
            tiling = tiling if tiling.nbytes <= budget else choose_tiling(share.demand, budget)
        if tiling is None:
            raise NoRoom(f"not even the smallest stripe fits in the {budget} bytes available")
        return tiling, budget

    def _settle(self, share: Share, progress: Progress, home: Shard | None, workers: Sequence[Worker]) -> Span:
        """Take in what a share did, and return the range that is still to do."""
        tally, done, worker, fault = self._tally, progress.tally, share.worker, progress.fault
        start, stop = share.span
        arena_bytes = max(progress.tiling.nbytes, 1) if progress.tiling else 0
        tally.replanned |= fault is not None or progress.tiling is not share.tiling
        if isinstance(fault, _RowsLeft):
            return start, stop
        if isinstance(fault, NoRoom) and self._shortages.can_make_room(share, workers, arena_bytes):
            return stop, stop
        tally.bytes_in += done.bytes_in
        tally.bytes_out += done.bytes_out
        tally.stripes += done.stripes
        reached = stop if fault is None else progress.delivered
        if reached > start and self._verifying and not self._spot_check(share.axis, (start, reached), progress.targets):
            tally.note_fault(worker.gpu, DeviceLost("a result failed verification on the CPU"), "verification_failed")
            self._run_on_host(share.axis, share.span)
            return stop, stop
        if reached > start:
            self._delivered.add(worker)
            tally.devices = tuple([other.ordinal for other in self._selected if other in self._delivered])
            for kernel in done.kernels:
                tally.note_kernel(kernel)
            self._done.append((share.span, progress.targets))
            if home is not None:
                self._kept[home] = share.span
                self._note_kept()
        if fault is not None:
            tally.note_fault(worker.gpu, fault)
            if isinstance(fault, OutOfDeviceMemory) and not self._shortages.shrink(share, arena_bytes):
                self._retired.add(worker)
                tally.failover = tally.failover or "out_of_memory"
        return reached, stop

    def _note_kept(self) -> None:
        if (out := self._call.out) and out.store:
            out.store.overwrite(self._kept)

    def _finish_on_host(self, axis: int, spans: list[Span]) -> None:
        if self._policy.mode == "gpu":
            causes = "; ".join(self._tally.faults) or "they were set aside"
            raise DeviceError(f"mode is 'gpu' and no device is left for this {self._call.op}: {causes}")
        self._tally.failover = self._tally.failover or "device_failed"
        for span in spans:
            self._fetch(axis, span)
            self._run_on_host(axis, span)

    def _run_on_host(self, axis: int, span: Span) -> None:
        own = targets_for(self._call, axis, span, self._targets)
        self._tally.note_kernel(host_route.compute(self._call, *self._parts(axis, span, own)))
        self._done.append((span, own))

    def _spot_check(self, axis: int, span: Span, targets: Sequence[Array]) -> bool:
        generator = load("numpy.random").default_rng(_SAMPLER.getrandbits(64))
        with np.errstate(all="ignore"):
            return self._call.kernel.spot_check(*self._parts(axis, span, targets), generator)

    def _parts(self, axis: int, span: Span, targets: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        call, geometry = self._call, self._call.geometry
        box = geometry.box(axis, *span)
        results = zip(targets, geometry.results, strict=True)
        return (
            [operand.cut(call.ranges_of(position, box)) for position, operand in enumerate(call.operands)],
            [part_of(target, ranges_of(axes, box)) for target, axes in results],
        )
