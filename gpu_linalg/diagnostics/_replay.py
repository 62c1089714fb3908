"""What a logged workload would have taken under another policy. The routes come from the router's own rule."""

import bisect
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_linalg.diagnostics._workload import Item, Size, Workload
from gpu_linalg.policy._cost import Rates, predict
from gpu_linalg.policy._decision import decide_by_times
from gpu_linalg.policy._facts import Machine
from gpu_linalg.policy._settings import Policy

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_NEAR = 4  # a timing corrects the prediction for calls within this factor of its flops


class Outcome(NamedTuple):
    elapsed: float  # of the whole log
    to_gpu: int  # calls that change their route
    to_cpu: int
    measured: int  # those of them whose new time was measured in the log, on a call of the same size


def _timed_alike(size: Size, route: str) -> object:
    """What a route's time depends on. The CPU's is the same whether or not an operand is also on a device."""
    work = size.work._replace(least_bytes=0, repeats=1)
    if route == "cpu":
        work = work._replace(upload_bytes=0, shared_bytes=0, download_bytes=0)
    return work, size.cpu_threads


def _kind(size: Size) -> tuple[str, str, bool]:
    """Predictions err alike only for calls of one type that are equally resident."""
    return size.work.op, size.work.design or size.work.dtype, 2 * size.work.upload_bytes < size.work.operand_bytes


class Replay:
    """`rates` replace the logged predictions; with `other_gpu` they stand for a card that the log did not have."""

    def __init__(self, workload: Workload, rates: Rates | None = None, *, other_gpu: bool = False) -> None:
        self.workload, self._rates = workload, rates
        sizes, runs = workload.sizes, list(workload.runs.values())
        self.lacks_gpu = not other_gpu and not workload.cards and any(run.found_no_device for run in runs)
        # A process that never looked for a GPU is taken to have what the others found.
        usable = np.array([other_gpu or not (self.lacks_gpu or run.found_no_device) for run in runs], dtype=bool)
        self._items = items = sorted(workload.items, key=lambda item: item.run)
        self._run = np.array([item.run for item in items], dtype=int)
        self._size = np.array([item.size for item in items], dtype=int)
        self._calls = np.array([item.calls for item in items], dtype=int)
        self._on_gpu = np.array([item.on_gpu for item in items], dtype=bool)
        self._movable = usable[self._run]
        self._first_of_run = np.searchsorted(self._run, np.arange(len(runs)))
        self._startup_expected = rates.startup_seconds if rates else max((r.startup_seconds for r in runs), default=0)

        seconds = np.array([item.seconds for item in items], dtype=float)
        starter = np.array([item.started_cuda for item in items], dtype=bool)
        self._unmoved = max(workload.elapsed - float(seconds.sum()), 0.0)
        self._before_start = [self._predicted(size, started=False) for size in sizes]
        self._after_start = [self._predicted(size, started=True) for size in sizes]
        predicted = np.array([times for _, times in self._after_start]).reshape(-1, 2)
        on_gpu = self._on_gpu & (not other_gpu)
        cpu, self._cpu_measured = self._estimates("cpu", predicted[:, 0], seconds, ~self._on_gpu & ~starter)
        gpu, self._gpu_measured = self._estimates("gpu", predicted[:, 1], seconds, on_gpu & ~starter)

        # The call that started CUDA is split into the start, which is measured thereby, and its own work.
        self._startup = np.full(len(runs), float(self._startup_expected))
        own = np.where(self._on_gpu[starter], gpu[self._size[starter]], cpu[self._size[starter]])
        own = np.minimum(own, seconds[starter])
        starting = self._run[starter]
        if not other_gpu:
            self._startup[starting] = np.bincount(starting, seconds[starter] - own)[starting]
        seconds[starter] = own
        # Where something else started it, such as a resident array, that time is in the array's upload.
        started_anyway = np.array([run.started for run in runs], dtype=bool)
        started_anyway[starting] = False
        self._startup[started_anyway] = 0.0
        self._running_anyway = started_anyway[self._run] & np.array([item.ready for item in items], dtype=bool)
        self._cpu_seconds = np.where(self._on_gpu, cpu[self._size] * self._calls, seconds)
        self._gpu_seconds = np.where(on_gpu, seconds, gpu[self._size] * self._calls)
        self._decisions: dict[object, Floats] = {}
        self.sizes_of_op: dict[str, list[int]] = {}
        for index, size in enumerate(sizes):
            self.sizes_of_op.setdefault(size.work.op, []).append(index)

    def _predicted(self, size: Size, *, started: bool) -> tuple[Machine, tuple[float, float]]:
        machine = Machine("not_started", 0, 0, size.cpu_threads, 0.0)
        if started:
            machine = Machine("ready", self.workload.cards or 1, self.workload.room or 2**62, size.cpu_threads, 0.0)
        if self._rates:
            return machine, predict(size.work, self._rates, machine)
        if started:
            return machine._replace(trial=size.trial), size.after_start
        return machine._replace(forgone_in_step=size.forgone_in_step), size.before_start

    def _estimates(self, route: str, predicted: Floats, seconds: Floats, timed: Flags) -> tuple[Floats, Flags]:
        """Each size's time on one route: its mean in the log, else the prediction, corrected by a similar size."""
        sizes = self.workload.sizes
        groups: dict[object, int] = {}
        group_of = np.array([groups.setdefault(_timed_alike(size, route), len(groups)) for size in sizes], dtype=int)
        members = group_of[self._size[timed]]
        counts = np.bincount(members, self._calls[timed], len(groups))[group_of]
        means = np.bincount(members, seconds[timed], len(groups))[group_of] / np.maximum(counts, 1)
        measured = counts > 0
        keys = [(_kind(size), size.work.flops + 1) for size in sizes]
        known = sorted((keys[index], index) for index in np.flatnonzero(measured & (predicted > 0)).tolist())
        estimates = np.where(measured, means, predicted)
        for index in np.flatnonzero(~measured).tolist():
            key = keys[index]
            place = bisect.bisect(known, (key, 0))
            beside = known[max(place - 1, 0) : place + 1]
            near = [(abs(math.log(other[1] / key[1])), at) for other, at in beside if other[0] == key[0]]
            if near and min(near)[0] <= math.log(_NEAR):
                nearest = min(near)[1]
                estimates[index] *= means[nearest] / predicted[nearest]
        return estimates, measured

    def _decide(self, index: int, policy: Policy) -> tuple[float, bool, bool]:
        """Before CUDA starts: the saving forgone, and whether the call starts it regardless. After: the route."""
        work = self.workload.sizes[index].work
        early = decide_by_times(work, policy, *self._before_start[index], self._startup_expected)
        late = decide_by_times(work, policy, *self._after_start[index], self._startup_expected)
        return early.forgone, early.route == "start", late.route == "gpu"

    def _decide_all(self, policy: Policy) -> Floats:
        table = np.empty((len(self.workload.sizes), 3))
        for op, indices in self.sizes_of_op.items():
            key = (op, policy.mode, policy.deterministic, policy._limits[op])
            if key not in self._decisions:
                self._decisions[key] = np.array([self._decide(index, policy) for index in indices])
            table[indices] = self._decisions[key]
        return table

    def _routes(self, policy: Policy) -> tuple[Flags, float]:
        """Which calls take the GPU, and the time that their processes spend starting CUDA."""
        forgone, starts, takes_gpu = self._decide_all(policy).T
        # A call that starts CUDA regardless counts as one whose saving alone pays for the start.
        saving = np.where(starts > 0, 2 * self._startup_expected + 1, forgone)[self._size] * self._calls * self._movable
        total = np.concatenate([[0.0], np.cumsum(saving)])
        paid = total[1:] - total[self._first_of_run][self._run] > self._startup_expected
        on_gpu = (paid | self._running_anyway) & (takes_gpu > 0)[self._size] & self._movable
        starting = np.zeros(len(self._startup), dtype=bool)
        starting[self._run[paid]] = True
        return on_gpu, float(self._startup[starting].sum())

    def elapsed(self, policy: Policy) -> float:
        on_gpu, startup = self._routes(policy)
        unmoved = self._unmoved - (self.workload.uploading if policy.mode == "cpu" else 0.0)
        return unmoved + startup + float(np.where(on_gpu, self._gpu_seconds, self._cpu_seconds).sum())

    def outcome(self, policy: Policy) -> Outcome:
        on_gpu, _ = self._routes(policy)
        moved = self._calls * (on_gpu != self._on_gpu)
        measured = np.where(on_gpu, self._gpu_measured[self._size], self._cpu_measured[self._size])
        return Outcome(self.elapsed(policy), *(int(moved[which].sum()) for which in (on_gpu, ~on_gpu, measured)))

    def moves(self, policy: Policy) -> list[tuple[Item, float]]:
        """The calls that change their route, each with the seconds that it saves."""
        on_gpu, _ = self._routes(policy)
        saved = np.where(on_gpu, 1, -1) * (self._cpu_seconds - self._gpu_seconds)
        return [(self._items[index], float(saved[index])) for index in np.flatnonzero(on_gpu != self._on_gpu)]

    def gains(self) -> Floats:
        """For each size, the seconds by which the GPU beats the CPU over all its calls."""
        gain = (self._cpu_seconds - self._gpu_seconds) * self._movable
        return np.bincount(self._size, gain, len(self.workload.sizes)).astype(np.float64)
