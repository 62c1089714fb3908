"""A log's calls in the compact form that a replay needs."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from gpu_linalg.diagnostics._log_entries import CallEntry, EventEntry, LoggedMachine, LoggedWork
from gpu_linalg.policy._facts import Work
from gpu_linalg.policy._ops import OPS

_MOST_EXACT_SIZES = 2000
# Order matters only until a process has started CUDA. Beyond this many calls, those that are alike share an item.
_MOST_IN_ORDER = 10_000
# No threshold could have put these calls on a GPU.
_OBSTACLES = frozenset({"forked", "device_failed", "does_not_fit", "out_of_memory", "verification_failed"})


@dataclass(slots=True)
class Size:
    """Calls that the router cannot tell apart or, in a log of very many shapes, hardly."""

    work: Work
    cpu_threads: int
    before_start: tuple[float, float]  # the logged predictions for the CPU and the GPU, with no card known
    after_start: tuple[float, float]
    site: tuple[str, int]  # of the first such call
    trial: str  # this and the next as in `Machine`
    forgone_in_step: float


@dataclass(slots=True)
class Run:
    """One process."""

    index: int
    startup_seconds: float
    found_no_device: bool = False
    started: bool = False
    # By route, reason and the machine's state, and then by size.
    shared_items: defaultdict[object, dict[int, "Item"]] = field(default_factory=lambda: defaultdict(dict))


@dataclass(slots=True)
class Item:
    """A call that could move, or several alike."""

    size: int  # its place in `Workload.sizes`
    run: int
    on_gpu: bool
    reason: str
    started_cuda: bool
    ready: bool  # whether CUDA was running by its end
    calls: int
    seconds: float  # of them all


class Workload:
    """The calls that another policy could move, in order, and the totals of the rest."""

    def __init__(self) -> None:
        self.calls = self.simulated = 0
        self.elapsed = 0.0
        self.uploading = 0.0  # the seconds of it that making arrays resident took, with any start of CUDA for them
        self.cards = self.room = 0  # the most that any call saw
        self.profiles: set[str] = set()  # those that described a card in use
        self.settings: defaultdict[str, set[float | str]] = defaultdict(set)  # the values logged, by policy field
        self.deterministic = False
        self.sizes: list[Size] = []
        self.runs: dict[tuple[str, int, bool], Run] = {}
        self.items: list[Item] = []
        self._latest_settings: dict[str, object] = {}  # by operation
        self._size_index: dict[object, int] = {}

    def add(self, entry: CallEntry | EventEntry) -> None:
        self.elapsed += entry.elapsed
        if isinstance(entry, EventEntry):
            self.uploading += entry.elapsed if entry.kind == "upload" else 0.0
            return
        self.calls += 1
        self.simulated += entry.simulated
        work, machine = entry.work, entry.machine
        if work is None or machine is None:
            return
        process = (entry.run, entry.pid, entry.simulated)  # simulated devices start, and fail, on their own
        run = self.runs.get(process)
        if run is None:
            run = self.runs[process] = Run(len(self.runs), entry.startup_seconds)
        ready = machine.state == "ready"
        starts = ready and not entry.cuda_started
        if ready:
            run.started, run.found_no_device = True, False
            if machine.cards > self.cards or machine.room > self.room:
                self.cards, self.room = max(self.cards, machine.cards), max(self.room, machine.room)
            self.profiles.add(entry.profile)
        elif machine.state == "no_device":
            if run.started:  # there is a card, but this call's policy did not select it
                return
            run.found_no_device = True

        reason, route = entry.reason, entry.route
        if reason in _OBSTACLES or entry.error or entry.faults or route not in ("cpu", "gpu") or work.op not in OPS:
            return
        # With a card at hand, "no_device" means that it cannot run this call.
        if reason == "no_device" if ready else machine.state in _OBSTACLES:
            return
        predicted = cpu, gpu = entry.predicted.get("cpu", math.nan), entry.predicted.get("gpu", math.nan)
        if not 0 < cpu + gpu < math.inf:
            return
        settings = "cpu" if reason == "mode_cpu" else entry.mode, entry.deterministic, entry.thresholds
        if settings != self._latest_settings.get(work.op):
            self._latest_settings[work.op] = settings
            self._note_settings(*settings)
        index, on_gpu = self._index(entry, work, machine, predicted), route == "gpu"
        alike = run.shared_items[on_gpu, reason, machine.state]
        if not starts and (item := alike.get(index)):
            item.calls += 1
            item.seconds += entry.elapsed
            return
        if ready:
            self.sizes[index].after_start = predicted
        elif machine.state == "not_started":
            self.sizes[index].before_start = predicted
        self.items.append(Item(index, run.index, on_gpu, reason, starts, ready, 1, entry.elapsed))
        if not starts and len(self.items) > _MOST_IN_ORDER:
            alike[index] = self.items[-1]

    def _note_settings(self, mode: str, deterministic: bool, thresholds: dict[str, float | str]) -> None:
        self.deterministic |= deterministic
        self.settings["mode"].add(mode)
        for name, value in thresholds.items():
            if len(seen := self.settings[name]) < 2:  # enough to tell that the value varied
                seen.add(math.inf if value == "inf" else value)

    def _index(self, call: CallEntry, work: LoggedWork, machine: LoggedMachine, predicted: tuple[float, float]) -> int:
        situation = machine.trial, machine.forgone_in_step
        key: object = (work, machine.cpu_threads, machine.cpu_correction, machine.gpu_correction, *situation)
        index = self._size_index.get(key)
        if index is None and len(self.sizes) >= _MOST_EXACT_SIZES:
            moved = work.upload_bytes + work.download_bytes
            rows = work.rows.bit_length() // 2 if OPS[work.op].min_rows else 0
            key = (work.op, work.design or work.dtype, (work.flops**2).bit_length(), moved.bit_length(), rows)
            key = (key, work.repeats, *situation)
            index = self._size_index.get(key)
        if index is None:
            index = self._size_index[key] = len(self.sizes)
            site = call.file, call.line
            self.sizes.append(Size(work.facts(), machine.cpu_threads, predicted, predicted, site, *situation))
        return index
