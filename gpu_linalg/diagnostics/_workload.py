"""A log's calls in the compact form that a replay needs: about twenty bytes each."""

import math
from array import array
from collections import defaultdict
from dataclasses import dataclass

from gpu_linalg.diagnostics._log_entries import CallEntry, EventEntry, LoggedWork
from gpu_linalg.policy._facts import Work
from gpu_linalg.policy._ops import OPS

_MOST_EXACT_SIZES = 2000
# No threshold could have put these calls on a GPU.
_OBSTACLES = frozenset({"forked", "device_failed", "does_not_fit", "out_of_memory", "verification_failed"})


@dataclass(slots=True)
class Size:
    """Calls that the router cannot tell apart or, in a log of very many shapes, hardly."""

    work: Work
    cpu_threads: int
    before_start: tuple[float, float]  # the logged predictions for the CPU and the GPU, with no card known
    after_start: tuple[float, float]


@dataclass(slots=True)
class Run:
    """One process."""

    index: int
    startup_seconds: float
    found_no_device: bool = False
    started: bool = False


class Workload:
    """The calls that another policy could move, in order, and the totals of the rest."""

    def __init__(self) -> None:
        self.calls = self.simulated = 0
        self.elapsed = 0.0
        self.cards = self.room = 0  # the most that any call saw
        self.profiles: set[str] = set()  # those that described a card in use
        self.settings: defaultdict[str, set[float | str]] = defaultdict(set)  # the values logged, by policy field
        self.deterministic = False
        self.sizes: list[Size] = []
        self.runs: dict[tuple[str, int, bool], Run] = {}
        # One item for each call that could move.
        self.size_of, self.run_of, self.seconds = array("i"), array("i"), array("d")
        self.on_gpu, self.started_cuda = array("b"), array("b")
        self._size_index: dict[object, int] = {}

    def add(self, entry: CallEntry | EventEntry) -> None:
        self.elapsed += entry.elapsed
        if isinstance(entry, EventEntry):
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
        starts = ready and entry.started_cuda()
        if ready:
            run.started, run.found_no_device = True, False
            self.cards, self.room = max(self.cards, machine.cards), max(self.room, machine.room)
            self.profiles.add(entry.profile)
        elif machine.state == "no_device":
            if run.started:  # there is a card, but this call's policy did not select it
                return
            run.found_no_device = True

        predicted = entry.predicted.get("cpu", math.nan), entry.predicted.get("gpu", math.nan)
        blocked = entry.reason in _OBSTACLES or machine.state in _OBSTACLES or entry.error or entry.faults
        if blocked or entry.route not in ("cpu", "gpu") or work.op not in OPS or not 0 < sum(predicted) < math.inf:
            return
        self._note_settings(entry)
        index = self._index(work, machine.cpu_threads, predicted)
        if ready:
            self.sizes[index].after_start = predicted
        elif machine.state == "not_started":
            self.sizes[index].before_start = predicted
        self.size_of.append(index)
        self.run_of.append(run.index)
        self.seconds.append(entry.elapsed)
        self.on_gpu.append(entry.route == "gpu")
        self.started_cuda.append(starts)

    def _note_settings(self, call: CallEntry) -> None:
        self.deterministic |= call.deterministic
        self.settings["mode"].add(call.mode)
        for field, value in call.thresholds.items():
            if len(seen := self.settings[field]) < 2:  # enough to tell that the value varied
                seen.add(math.inf if value == "inf" else value)

    def _index(self, work: LoggedWork, cpu_threads: int, predicted: tuple[float, float]) -> int:
        key: object = (work, cpu_threads)
        index = self._size_index.get(key)
        if index is None and len(self.sizes) >= _MOST_EXACT_SIZES:
            moved = work.upload_bytes + work.download_bytes
            magnitudes = int(2 * math.log2(work.flops + 1)), work.rows.bit_length() // 2, moved.bit_length()
            key = (work.op, work.dtype, magnitudes)
            index = self._size_index.get(key)
        if index is None:
            index = self._size_index[key] = len(self.sizes)
            self.sizes.append(Size(work.facts(), cpu_threads, predicted, predicted))
        return index
