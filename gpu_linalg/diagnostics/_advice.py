"""Finds the changes that a log shows to be worth making, and what each would save, for both `report` and `tune`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpu_linalg.diagnostics._crossings import Crossings
from gpu_linalg.diagnostics._findings import Finding, Sum, sum_for, upload_share
from gpu_linalg.diagnostics._log_entries import CallEntry, EventEntry
from gpu_linalg.diagnostics._replay import Replay
from gpu_linalg.diagnostics._text import Namer, counted, shapes, site_namer, size
from gpu_linalg.diagnostics._tuning import Proposal, best_proposal
from gpu_linalg.diagnostics._workload import Workload

_LEAST_SHARE = 0.01  # of the logged time; a smaller saving is not worth the reader's attention
_LEAST_UPLOAD = 2**16
_MOST_SEEN_ONCE = 200_000
_ITEM_BYTES = {"float32": 4, "float16": 2}
_DECLINED = ("below_threshold", "startup_cost")
_KEEP_IT = "wrap it in `resident`, or in `gl.asarray` to keep the vectors computed from it there too"

# For each reason that no threshold overcomes: why the calls missed the GPU, and what to do.
_REMEDIES = {
    "no_device": "no GPU was usable: `gpu-linalg doctor` says what is missing",
    "forked": "their process was forked after CUDA had started: start workers with the spawn method",
    "device_failed": "a device failed: restart the process, and check the card with `gpu-linalg doctor`",
    "does_not_fit": "they did not fit: raise GPU_LINALG_MEMORY_LIMIT, or free the card",
    "out_of_memory": "device memory ran out: free the card, or lower GPU_LINALG_MEMORY_LIMIT to what is free",
}
# For each cause that other settings would remove: what the calls did.
_MISROUTED = {
    "startup_cost": "waited on the CPU until starting CUDA was predicted to pay",
    "mode_cpu": "stayed on the CPU because the mode is cpu",
    "below_threshold": "stayed on the CPU although a GPU should be faster",
    "slower_on_gpu": "ran on the GPU although the CPU should be faster, counting the start of CUDA",
}


class Advice(NamedTuple):
    kind: str
    site: str | None
    saving: float  # seconds, over the whole log
    text: str
    settings: dict[str, str]  # the variables to export; empty if the change is of another sort


class Verdict(NamedTuple):
    advice: list[Advice]  # the largest saving first
    proposal: Proposal | None  # behind the advice that has settings
    lacks_gpu: bool


class Adviser:
    """Watches calls and uploads go by. Sums are kept by process, as each pays its own start-up and first upload."""

    def __init__(self) -> None:
        self.workload = Workload()
        self.files: set[str] = set()
        self._crossings = Crossings()
        self._seen_once: dict[int, float | None] = {}
        self._repeats: dict[int, Sum] = {}
        self._uploads: dict[tuple[str, int, str, int, int, tuple[int, ...]], Sum] = {}
        self._missed: dict[tuple[str, int, str, float], Sum] = {}

    def add(self, entry: CallEntry | EventEntry) -> None:
        self.workload.add(entry)
        if isinstance(entry, CallEntry):
            self.files.add(entry.file)
            if not entry.error:
                self._add_call(entry)
        elif entry.kind == "upload":
            self.files.add(entry.file)
            self._add_upload(entry)
        elif entry.kind == "download":
            self.files.add(entry.file)
            self._crossings.add_download(entry)

    def _add_call(self, call: CallEntry) -> None:
        work, route = call.work, call.route
        if call.reason in _REMEDIES and route in ("cpu", "mixed"):
            self._count_miss(call)
        if self._crossings.add_call(call):
            return
        if work is not None and work.upload_bytes >= _LEAST_UPLOAD and (route == "gpu" or call.reason in _DECLINED):
            self._count_repeat(call)

    def _count_miss(self, call: CallEntry) -> None:
        cpu, gpu = call.predicted.get("cpu", math.inf), call.predicted.get("gpu", math.inf)
        if 0 <= gpu < min(cpu, call.elapsed):
            startup = 0.0 if call.cuda_started and call.reason not in ("no_device", "forked") else call.startup_seconds
            missed = sum_for(self._missed, (call.run, call.pid, call.reason, startup), Sum)
            missed.count += 1
            missed.seconds += call.elapsed - gpu

    def _count_repeat(self, call: CallEntry) -> None:
        # Most shapes of a varied log never come again, so a first sighting keeps only a hash and a time.
        site = call.run, call.pid, call.file, call.line
        key = hash((site, call.op, call.dtype, call.shape, call.resident, call.route))
        seconds = call.elapsed if call.timed_cleanly() else None
        if key in self._repeats:
            times = [seconds]
        elif key in self._seen_once:
            times = [self._seen_once.pop(key), seconds]
        else:
            if len(self._seen_once) >= _MOST_SEEN_ONCE:
                self._seen_once.clear()
            self._seen_once[key] = seconds
            return
        repeat = sum_for(self._repeats, key, Sum)
        repeat.sample = call
        for each in times:
            repeat.count += 1
            repeat.untimed += each is None
            repeat.seconds += each or 0.0

    def _add_upload(self, event: EventEntry) -> None:
        upload = sum_for(self._uploads, (event.run, event.pid, event.file, event.line, event.bytes, event.shape), Sum)
        upload.count += 1
        if upload.count > 1:
            upload.seconds += event.elapsed

    def verdict(self) -> Verdict:
        name, replay = site_namer(self.files), Replay(self.workload)
        advice = self._beyond_settings(name, replay.lacks_gpu)
        if proposal := best_proposal(replay):
            advice.append(_change_of_settings(proposal, replay, name))
        return Verdict(sorted(advice, key=lambda each: -each.saving), proposal, replay.lacks_gpu)

    def _beyond_settings(self, name: Namer, lacks_gpu: bool) -> list[Advice]:
        merged: defaultdict[Finding, Sum] = defaultdict(Sum)
        for finding, count, saving in self._findings(lacks_gpu):
            if saving > 0 or finding.always:
                merged[finding].count += count
                merged[finding].seconds += saving
        advice = []
        for (kind, file, line, words, always), total in merged.items():
            if always or total.seconds >= _LEAST_SHARE * self.workload.elapsed:
                site = name(file, line) if file else None
                words = words.replace("{count}", f"{total.count:,}").replace("{calls}", counted(total.count, "call"))
                advice.append(Advice(kind, site, total.seconds, f"{site} {words}" if site else words, {}))
        return advice

    def _findings(self, lacks_gpu: bool) -> Iterator[tuple[Finding, int, float]]:
        yield from self._crossings.findings()
        for repeat in self._repeats.values():
            if repeat.sample is not None and not lacks_gpu and (found := _if_resident(repeat.sample, repeat)):
                yield found[0], repeat.count, found[1]
        for (_, _, file, line, moved, shape), upload in self._uploads.items():
            words = (
                f"made a {size(moved)} array ({shapes([shape])}) resident {{count}} times: "
                "if it is the same array, call `gl.asarray` or `resident` once, outside the loop"
            )
            yield Finding("hoist_resident", file, line, words), upload.count, upload.seconds
        for (_, _, reason, startup), missed in self._missed.items():
            words = f"{{calls}} took longer than a GPU should, because {_REMEDIES[reason]}"
            yield Finding(reason, "", 0, words), missed.count, missed.seconds - startup


def _change_of_settings(proposal: Proposal, replay: Replay, name: Namer) -> Advice:
    """Named for the cause whose calls would save most."""
    workload = replay.workload
    saved: defaultdict[str, float] = defaultdict(float)
    calls: Counter[str] = Counter()
    sites: dict[str, tuple[str, int]] = {}
    for item, seconds in sorted(replay.moves(proposal.policy), key=lambda move: -move[1]):
        cause = "slower_on_gpu" if item.on_gpu else item.reason if item.reason in _MISROUTED else "below_threshold"
        saved[cause] += seconds
        calls[cause] += item.calls
        sites.setdefault(cause, workload.sizes[item.size].site)
    if saved:
        kind = max(saved, key=saved.__getitem__)
        site = name(*sites[kind])
        finding = f"{counted(calls[kind], 'call')}, as at {site}, {_MISROUTED[kind]}"
    else:
        kind, site, finding = "slower_on_gpu", None, "CUDA was started for calls that did not use it"
    condition = "if this machine has a GPU, " if proposal.outcome.to_gpu and not workload.cards else ""
    variables = " ".join(f"{variable}={value}" for variable, value in proposal.variables.items())
    text = f"{finding}: {condition}set `{variables}`, as `gpu-linalg tune` does"
    return Advice(kind, site, workload.elapsed - proposal.outcome.elapsed, text, proposal.variables)


def _left_to_prediction(call: CallEntry) -> bool:
    """Whether a CPU call would move to the GPU if only that were predicted to be faster."""
    usable = call.machine is not None and call.machine.state in ("ready", "not_started")
    return usable and all(limit == "auto" for limit in call.thresholds.values())


def _if_resident(call: CallEntry, repeat: Sum) -> tuple[Finding, float] | None:
    """What keeping the largest host matrix of a repeated call on the GPU would save."""
    resident = call.resident or (False,) * len(call.shape)
    on_host = [shape for shape, placed in zip(call.shape, resident, strict=False) if len(shape) > 1 and not placed]
    if not on_host or call.work is None or call.machine is None or repeat.untimed == repeat.count:
        return None
    shape, work, machine = max(on_host, key=math.prod), call.work.facts(), call.machine.facts()
    matrix, noun = math.prod(shape) * _ITEM_BYTES.get(work.dtype, 8), "matrix"
    if dict(zip(call.shape, call.layouts, strict=False)).get(shape) in ("design", "sparse"):
        arrays = [
            own for own, layout in zip(call.shape, call.layouts, strict=False) if layout not in ("design", "sparse")
        ]
        matrix = min(work.operand_bytes - 8 * sum(map(math.prod, arrays)), work.upload_bytes)
        noun = "design" if "design" in call.layouts else "sparse matrix"
    if not _LEAST_UPLOAD <= matrix <= work.upload_bytes or (machine.state == "ready" and matrix > machine.room):
        return None
    share = upload_share(call, matrix)
    each = repeat.seconds / (repeat.count - repeat.untimed)
    described = f"a {size(matrix)} {noun} ({shapes([shape])})"
    remedy = f"if it is the same matrix, {_KEEP_IT}"
    if call.route == "gpu":
        finding = Finding("resident", call.file, call.line, f"uploaded {described} {{count}} times: {remedy}")
        return finding, each * share * (repeat.count - 1)
    gpu = call.predicted.get("gpu", math.inf)
    if not _left_to_prediction(call) or not gpu * (1 - share) < call.predicted.get("cpu", 0.0):
        return None
    saving = repeat.count * (each - gpu * (1 - share)) - gpu * share
    if machine.state != "ready":
        saving -= 2 * call.startup_seconds  # once waiting until starting CUDA pays, and once starting it
        remedy = f"if it is the same matrix and this machine has a GPU, {_KEEP_IT}"
    words = f"used {described} {{count}} times on the CPU: {remedy}"
    return Finding("resident", call.file, call.line, words), saving
