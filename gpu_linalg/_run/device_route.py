"""A call on the GPUs, with its failover: less memory, then another device, last the host."""

import random
import threading
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from gpu_linalg._backends.device.array import sum_type
from gpu_linalg._backends.errors import DeviceError, DeviceFault, DeviceLost, OutOfDeviceMemory
from gpu_linalg._memory.gpu import NoRoom, Worker
from gpu_linalg._memory.parallel import run_all
from gpu_linalg._memory.shard import Shard
from gpu_linalg._memory.tally import Tally, Tape
from gpu_linalg._operands.dense import part_of
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.eviction import evictions_for
from gpu_linalg._plan.geometry import Box, ranges_of
from gpu_linalg._plan.partition import choose_tiling
from gpu_linalg._plan.shares import Share, Span, axis_of, budget_of, demand_of, share_out
from gpu_linalg._run import host_route
from gpu_linalg._run.pipeline import Pipeline, Progress
from gpu_linalg._run.shortage import Shortages
from gpu_linalg.policy import Policy

# Its own generator, so that verifying leaves the user's random numbers alone.
_SAMPLER = random.Random()


class _Evicted(DeviceFault):
    """Another thread took a share's resident rows off the card before it began."""


class _Outcome(NamedTuple):
    target: Array
    progress: Progress
    fault: DeviceFault | None
    arena_bytes: int  # 0 if the share did not fit at all


class DeviceRun:
    """Works in rounds: all shares run, then what failed is shared out again."""

    def __init__(self, call: Call, workers: Sequence[Worker], policy: Policy, tally: Tally) -> None:
        self._call, self._selected, self._policy, self._tally = call, workers, policy, tally
        self._verifying = policy.verify > 0 and _SAMPLER.random() < policy.verify
        self._shortages: Shortages | None = None
        self._retired: set[Worker] = set()
        self._sums: list[tuple[Span, Array]] = []
        self._delivered: set[Worker] = set()
        self._kept: list[Share] = []

    def run(self, target: Array, keep_result: bool) -> None:
        """Fill `target`, except for rows that stay in a resident `out`, which `keep_result` allows."""
        call, tally = self._call, self._tally
        # Where the result goes shapes the stripes, so chance must not decide it in a deterministic call.
        keep_result = keep_result and not (self._verifying or (self._policy.deterministic and self._policy.verify))
        self._place_operands()
        if keep_result and call.out is not None and (store := call.out.device_store):
            store.place(self._selected, self._policy, tally, upload=False)
        if evictions := evictions_for(call, self._selected, self._policy):
            for eviction in evictions:
                eviction.carry_out(call)
            self._place_operands()
        axis = axis_of(call, self._selected)
        pending = [(0, call.geometry.extents[axis])]
        try:
            while pending:
                workers = [worker for worker in self._selected if worker.gpu.usable and worker not in self._retired]
                if not workers:
                    self._finish_on_host(axis, pending, target)
                    break
                shares = share_out(call, axis, pending, workers, self._policy, keep_result)
                pending = self._run_round(shares, workers, target)
        finally:
            if self._shortages:
                self._shortages.end()
        if self._sums:
            self._add_sums(target)

    def _place_operands(self) -> None:
        for operand in self._call.operands:
            if store := operand.device_store:
                store.place(self._selected, self._policy, self._tally)

    def _run_round(self, shares: list[Share], workers: list[Worker], target: Array) -> list[Span]:
        for index, operand in enumerate(self._call.operands):
            if operand.store and (self._verifying or any(share.shards[index] is None for share in shares)):
                operand.store.fetch(self._tally)

        def run_share(share: Share, cancelled: threading.Event) -> _Outcome:
            return self._run_share(share, workers, self._target_of(share.axis, share.box, target), cancelled)

        left = []
        while shares:
            outcomes = run_all(run_share, shares)
            left += [self._settle(s, outcome, workers, target) for s, outcome in zip(shares, outcomes, strict=True)]
            # The same shares again, since new ones would change the order of a sum.
            shares = self._shortages.make_room() if self._shortages else []
        if self._tally.faults:  # rows of the result that stayed on a device have gone with it
            left += [share.span for share in self._forget_lost_results()]
        return sorted([(start, stop) for start, stop in left if start < stop])

    def _forget_lost_results(self) -> list[Share]:
        lost = [share for share in self._kept if not share.worker.gpu.usable]
        for share in lost:
            self._kept.remove(share)
            cast(Shard, share.shards[-1]).current = "host"
        return lost

    def _target_of(self, axis: int, box: Box, target: Array) -> Array:
        """A part of a summed axis gives only a term of the result, which needs an array of its own."""
        geometry = self._call.geometry
        whole = axis in geometry.result or box[axis] == (0, geometry.extents[axis])
        return target if whole else np.empty_like(target, sum_type(target.dtype))

    def _run_share(self, share: Share, workers: list[Worker], target: Array, cancelled: threading.Event) -> _Outcome:
        call, policy, worker = self._call, self._policy, share.worker
        progress = Progress(share.span[0], Tally())
        demand = demand_of(call, share)
        tiling = None
        try:
            with worker as queues:
                if any(store.closed for store in call.stores):
                    raise ValueError("a resident array was closed while another thread was using it")
                if any(shard and shard.released for shard in share.shards):
                    raise _Evicted
                budget = budget_of(call, worker, workers, policy)
                if self._shortages:
                    budget = min([budget, *self._shortages.caps[worker]])
                tiling = choose_tiling(demand, budget)
                if tiling and not policy.deterministic and tiling.nbytes > (worker.arena.nbytes if worker.arena else 0):
                    budget = min(budget, worker.gpu.free_room(policy) // worker.gpu.count_in(workers))
                    tiling = choose_tiling(demand, budget)
                if tiling is None:
                    raise NoRoom(f"not even the smallest stripe fits in the {budget} bytes available")
                arena = worker.reserve_arena(tiling.nbytes, budget, policy)
                pipeline = Pipeline(call, share, tiling, queues, arena, target, progress)
                if all(share.shards) and call.kernel.replayable:
                    commands = queues.routines.recorder.taped(pipeline.run, cancelled)
                    progress.tally.tapes = (Tape(commands, cast(list[Shard], [*share.shards]), worker.arena),)
                else:
                    pipeline.run(cancelled)
        except DeviceFault as fault:
            # Its traceback would tie the operands into a reference cycle.
            return _Outcome(target, progress, fault.with_traceback(None), max(tiling.nbytes, 1) if tiling else 0)
        return _Outcome(target, progress, None, tiling.nbytes)

    def _settle(self, share: Share, outcome: _Outcome, workers: list[Worker], target: Array) -> Span:
        """Take in what a share did, and return the range that is still to do."""
        tally, done, worker = self._tally, outcome.progress.tally, share.worker
        start, stop = share.span
        if isinstance(outcome.fault, _Evicted):
            return start, stop
        if isinstance(outcome.fault, NoRoom) and self._short().can_make_room(share, workers, outcome.arena_bytes):
            return stop, stop
        tally.bytes_in += done.bytes_in
        tally.bytes_out += done.bytes_out
        tally.stripes += done.stripes
        tally.tapes += done.tapes
        reached = stop if outcome.fault is None else outcome.progress.delivered
        if reached > start and self._verifying and not self._agrees(share.axis, start, reached, outcome.target):
            tally.note_fault(worker.gpu, DeviceLost("a result failed verification on the CPU"), "verification_failed")
            self._run_on_host(share.axis, (start, stop), target)
            return stop, stop
        if reached > start:
            self._delivered.add(worker)
            tally.devices = tuple([other.ordinal for other in self._selected if other in self._delivered])
            for kernel in done.kernels:
                tally.note_kernel(kernel)
            if outcome.target is not target:
                self._sums.append((share.span, outcome.target))
            if (shard := share.shards[-1]) is not None:
                shard.current = "device"
                self._kept.append(share)
        if outcome.fault is not None:
            tally.note_fault(worker.gpu, outcome.fault)
            if isinstance(outcome.fault, OutOfDeviceMemory) and not self._short().shrink(share, outcome.arena_bytes):
                self._retired.add(worker)
                tally.failover = tally.failover or "out_of_memory"
        return reached, stop

    def _short(self) -> Shortages:
        self._shortages = self._shortages or Shortages(self._call, self._selected, self._policy)
        return self._shortages

    def _finish_on_host(self, axis: int, spans: list[Span], target: Array) -> None:
        if self._policy.mode == "gpu":
            causes = "; ".join(self._tally.faults) or "they were set aside"
            raise DeviceError(f"mode is 'gpu' and no device is left for this {self._call.op}: {causes}")
        self._tally.failover = self._tally.failover or "device_failed"
        for operand in self._call.operands:
            if operand.store:
                operand.store.fetch(self._tally)
        for span in spans:
            self._run_on_host(axis, span, target)

    def _run_on_host(self, axis: int, span: Span, target: Array) -> None:
        box = self._call.geometry.box(axis, *span)
        own = self._target_of(axis, box, target)
        self._tally.note_kernel(host_route.compute(self._call, *self._parts(box, own)))
        if own is not target:
            self._sums.append((span, own))

    def _agrees(self, axis: int, start: int, stop: int, target: Array) -> bool:
        operands, result = self._parts(self._call.geometry.box(axis, start, stop), target)
        with np.errstate(all="ignore"):
            return self._call.kernel.spot_check(operands, [result], np.random.default_rng(_SAMPLER.getrandbits(64)))

    def _parts(self, box: Box, target: Array) -> tuple[list[Array], Array]:
        geometry = self._call.geometry
        operands = [o.cut(ranges_of(axes, box)) for o, axes in zip(self._call.operands, geometry.operands, strict=True)]
        return operands, part_of(target, ranges_of(geometry.result, box))

    def _add_sums(self, target: Array) -> None:
        first, *rest = [part for _, part in sorted(self._sums, key=lambda item: item[0])]
        with np.errstate(all="ignore"):
            for part in rest:
                first += part
            target[...] = first
