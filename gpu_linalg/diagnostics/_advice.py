"""Finds the changes that a log shows to be worth making, and what each would save."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from gpu_linalg.diagnostics._log_entries import CallEntry, EventEntry
from gpu_linalg.diagnostics._text import counted, shapes, size
from gpu_linalg.policy._cost import predict
from gpu_linalg.policy._profile_file import default_rates

_LEAST_SHARE = 0.01  # of the logged time; a smaller saving is not worth the reader's attention
_LEAST_UPLOAD = 2**16
_MOST_TRACKED = 20_000
_MOST_SEEN_ONCE = 200_000
_ITEM_BYTES = {"float32": 4, "float16": 2}
_DECLINED = ("below_threshold", "startup_cost")

_TUNE = "`gpu-linalg tune` finds thresholds that suit these calls"
# For each reason: why the calls missed the GPU, and what to do.
_REMEDIES = {
    "mode_cpu": "the mode is cpu: if this machine has a GPU, set GPU_LINALG_MODE=auto",
    "below_threshold": f"of the thresholds that are set: {_TUNE}",
    "no_device": "no GPU was usable: `gpu-linalg doctor` says what is missing",
    "forked": "their process was forked after CUDA had started: start workers with the spawn method",
    "device_failed": "a device failed: restart the process, and check the card with `gpu-linalg doctor`",
    "does_not_fit": "they did not fit: raise GPU_LINALG_MEMORY_LIMIT, or free the card",
    "out_of_memory": "device memory ran out: free the card, or lower GPU_LINALG_MEMORY_LIMIT to what is free",
}

Namer = Callable[[str, int], str]


class Advice(NamedTuple):
    kind: str
    site: str | None
    saving: float  # seconds, over the whole log
    text: str


@dataclass(slots=True)
class _Sum:
    count: int = 0
    seconds: float = 0.0
    untimed: int = 0  # those of `count` whose time is left out, as it includes starting CUDA or a fault
    sample: CallEntry | None = None


class _Finding(NamedTuple):
    kind: str
    file: str
    line: int
    words: str  # with {count} or {calls} where the number of times belongs


Key = TypeVar("Key")


def _sum_for(sums: dict[Key, _Sum], key: Key) -> _Sum:
    found = sums.get(key)
    if found is None:
        if len(sums) >= _MOST_TRACKED:
            # Forget the half that matters least, so that memory stays bounded.
            ranked = sorted(sums.items(), key=lambda item: (item[1].count - 1) * item[1].seconds)
            for unwanted, _ in ranked[: _MOST_TRACKED // 2]:
                del sums[unwanted]
        found = sums[key] = _Sum()
    return found


class Adviser:
    """Watches calls and uploads go by. Sums are kept by process, as each pays its own start-up and first upload."""

    def __init__(self) -> None:
        self._seen_once: dict[int, float | None] = {}
        self._repeats: dict[int, _Sum] = {}
        self._uploads: dict[tuple[str, int, str, int, int, tuple[int, ...]], _Sum] = {}
        self._missed: dict[tuple[str, int, str, float], _Sum] = {}
        self._on_gpu: dict[tuple[str, int, str, str], _Sum] = {}

    def add_call(self, call: CallEntry) -> None:
        work, route = call.work, call.route
        cpu, gpu = call.predicted.get("cpu", math.inf), call.predicted.get("gpu", math.inf)
        if route == "gpu":
            if 0 <= cpu < math.inf and call.timed_cleanly():
                lost = _sum_for(self._on_gpu, (call.file, call.line, call.op, call.dtype))
                lost.count += 1
                lost.seconds += call.elapsed - cpu
        elif route != "none" and 0 <= gpu < cpu and gpu < call.elapsed and call.reason in _REMEDIES:
            startup = 0.0 if call.cuda_started and call.reason not in ("no_device", "forked") else call.startup_seconds
            missed = _sum_for(self._missed, (call.run, call.pid, call.reason, startup))
            missed.count += 1
            missed.seconds += call.elapsed - gpu
        if work is not None and work.upload_bytes >= _LEAST_UPLOAD and (route == "gpu" or call.reason in _DECLINED):
            self._count_repeat(call)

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
        repeat = _sum_for(self._repeats, key)
        repeat.sample = call
        for each in times:
            repeat.count += 1
            repeat.untimed += each is None
            repeat.seconds += each or 0.0

    def add_upload(self, event: EventEntry) -> None:
        upload = _sum_for(self._uploads, (event.run, event.pid, event.file, event.line, event.bytes, event.shape))
        upload.count += 1
        if upload.count > 1:
            upload.seconds += event.elapsed

    def files(self) -> set[str]:
        return {key[2] for key in self._uploads}

    def advice(self, logged_seconds: float, name: Namer) -> list[Advice]:
        """The largest saving first."""
        merged: defaultdict[_Finding, _Sum] = defaultdict(_Sum)
        for finding, count, saving in self._findings():
            if saving > 0:
                merged[finding].count += count
                merged[finding].seconds += saving
        advice = []
        for (kind, file, line, words), total in merged.items():
            if total.seconds >= _LEAST_SHARE * logged_seconds:
                site = name(file, line) if file else None
                words = words.replace("{count}", f"{total.count:,}").replace("{calls}", counted(total.count, "call"))
                advice.append(Advice(kind, site, total.seconds, f"{site} {words}" if site else words))
        return sorted(advice, key=lambda each: -each.saving)

    def _findings(self) -> Iterator[tuple[_Finding, int, float]]:
        for repeat in self._repeats.values():
            if repeat.sample is not None and (found := _if_resident(repeat.sample, repeat)):
                yield found[0], repeat.count, found[1]
        for (_, _, file, line, moved, shape), upload in self._uploads.items():
            words = (
                f"made a {size(moved)} array ({shapes([shape])}) resident {{count}} times: "
                "if it is the same array, call `resident` once, outside the loop"
            )
            yield _Finding("hoist_resident", file, line, words), upload.count, upload.seconds
        for (_, _, reason, startup), missed in self._missed.items():
            words = f"{{calls}} took longer than a GPU should, because {_REMEDIES[reason]}"
            yield _Finding(reason, "", 0, words), missed.count, missed.seconds - startup
        for (file, line, op, dtype), lost in self._on_gpu.items():
            words = f"ran {{calls}} of {dtype} {op} on the GPU more slowly than the CPU is predicted to: {_TUNE}"
            yield _Finding("slower_on_gpu", file, line, words), lost.count, lost.seconds


def _left_to_prediction(call: CallEntry) -> bool:
    """Whether a CPU call would move to the GPU if only that were predicted to be faster."""
    usable = call.machine is not None and call.machine.state in ("ready", "not_started")
    return usable and all(limit == "auto" for limit in call.thresholds.values())


def _if_resident(call: CallEntry, repeat: _Sum) -> tuple[_Finding, float] | None:
    """What keeping the largest host matrix of a repeated call on the GPU would save."""
    resident = call.resident or (False,) * len(call.shape)
    on_host = [shape for shape, placed in zip(call.shape, resident, strict=False) if len(shape) > 1 and not placed]
    if not on_host or call.work is None or call.machine is None or repeat.untimed == repeat.count:
        return None
    shape, work, machine = max(on_host, key=math.prod), call.work.facts(), call.machine.facts()
    matrix = math.prod(shape) * _ITEM_BYTES.get(work.dtype, 8)
    if not _LEAST_UPLOAD <= matrix <= work.upload_bytes or (machine.state == "ready" and matrix > machine.room):
        return None
    # The log does not hold its machine's rates, so the default ones say only what share of the time is the upload.
    lighter = work._replace(upload_bytes=work.upload_bytes - matrix)
    upload_share = 1 - predict(lighter, default_rates(), machine)[1] / predict(work, default_rates(), machine)[1]
    each = repeat.seconds / (repeat.count - repeat.untimed)
    described = f"a {size(matrix)} matrix ({shapes([shape])})"
    remedy = "if it is the same matrix, wrap it in `resident`"
    if call.route == "gpu":
        finding = _Finding("resident", call.file, call.line, f"uploaded {described} {{count}} times: {remedy}")
        return finding, each * upload_share * (repeat.count - 1)
    gpu = call.predicted.get("gpu", math.inf)
    if not _left_to_prediction(call) or not gpu * (1 - upload_share) < call.predicted.get("cpu", 0.0):
        return None
    saving = repeat.count * (each - gpu * (1 - upload_share)) - gpu * upload_share
    if machine.state != "ready":
        saving -= 2 * call.startup_seconds  # once waiting until starting CUDA pays, and once starting it
        remedy = "if it is the same matrix and this machine has a GPU, wrap it in `resident`"
    words = f"used {described} {{count}} times on the CPU: {remedy}"
    return _Finding("resident", call.file, call.line, words), saving
