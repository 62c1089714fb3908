"""Adds up a log in one pass and in bounded memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from gpu_linalg.diagnostics._advice import Adviser
from gpu_linalg.diagnostics._coverage import Coverage
from gpu_linalg.diagnostics._log_entries import CallEntry, EventEntry
from gpu_linalg.diagnostics._reasons import meaning
from gpu_linalg.diagnostics._text import counted, site_namer

VERSION = 1
_MOST_GROUPS = 50_000
_MOST_MESSAGES = 200
_OTHER = "(other)"


class _Group(NamedTuple):
    op: str
    route: str
    reason: str
    file: str
    line: int
    dtype: str


@dataclass(slots=True)
class _Totals:
    calls: int = 0
    elapsed: float = 0.0
    bytes_in: int = 0
    bytes_out: int = 0

    def add(self, other: "_Totals") -> None:
        self.calls += other.calls
        self.elapsed += other.elapsed
        self.bytes_in += other.bytes_in
        self.bytes_out += other.bytes_out


@dataclass(slots=True)
class _Accuracy:
    calls: int = 0
    predicted: float = 0.0
    elapsed: float = 0.0


class Report:
    """Takes a log's entries one by one; `result` is what `gpu-linalg report --json` prints."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str, str, str, int, str], _Totals] = {}
        self._accuracy: defaultdict[tuple[str, str, str], _Accuracy] = defaultdict(_Accuracy)
        self._resident = _Totals()
        self._workers: defaultdict[str, _Totals] = defaultdict(_Totals)
        self._failovers: Counter[tuple[str, str, int, str]] = Counter()
        self._events: Counter[tuple[str, str]] = Counter()
        self._errors = self._simulated = self._sparse = 0
        self._adviser, self._coverage = Adviser(), Coverage()

    def add_call(self, call: CallEntry) -> None:
        self._adviser.add(call)
        self._coverage.add(call, calls=1)
        route, dtype = call.route, call.dtype
        if "design" in call.layouts:
            dtype = f"design {dtype}"
        elif "sparse" in call.layouts:
            dtype = f"sparse {dtype}"
            self._sparse += call.reason == "unsupported_type"
        key = (call.op, route, call.reason, call.file, call.line, dtype)
        totals = self._groups.get(key)
        if totals is None:
            if len(self._groups) >= _MOST_GROUPS:
                key = (call.op, route, call.reason, _OTHER, 0, dtype)
            totals = self._groups.setdefault(key, _Totals())
        totals.calls += 1
        totals.elapsed += call.elapsed
        totals.bytes_in += call.bytes_in
        totals.bytes_out += call.bytes_out
        self._simulated += call.simulated
        if call.worker:
            self._add_to_worker(call.worker, _Totals(1, call.elapsed, call.bytes_in, call.bytes_out))
        if call.faults or route == "mixed":
            failover = (call.reason, call.file, call.line, call.faults[0] if call.faults else meaning(call.reason))
            if failover not in self._failovers and len(self._failovers) >= _MOST_MESSAGES:
                failover = (call.reason, _OTHER, 0, meaning(call.reason))
            self._failovers[failover] += 1
        if call.error:
            self._errors += 1
            return
        if 0 < (predicted := call.predicted.get(route, 0.0)) < math.inf and call.timed_cleanly():
            accuracy = self._accuracy[call.op, dtype, route]
            accuracy.calls += 1
            accuracy.predicted += predicted
            accuracy.elapsed += call.elapsed

    def add_event(self, event: EventEntry) -> None:
        self._adviser.add(event)
        if event.elapsed:
            self._coverage.add(event, calls=0)
        if event.kind == "upload":
            self._resident.add(_Totals(0, event.elapsed, event.bytes, 0))
            if event.worker:
                self._add_to_worker(event.worker, _Totals(0, event.elapsed, event.bytes, 0))
        elif event.kind == "download":
            self._resident.add(_Totals(0, event.elapsed, 0, event.bytes))
        else:
            key = (event.kind, event.message)
            self._events[key if key in self._events or len(self._events) < _MOST_MESSAGES else (key[0], _OTHER)] += 1

    def _add_to_worker(self, worker: str, totals: _Totals) -> None:
        self._workers[worker if worker in self._workers or len(self._workers) < _MOST_GROUPS else _OTHER].add(totals)

    def result(self, logs: Iterable[str], warnings: Iterable[str]) -> dict[str, Any]:
        whole = _Totals()
        for totals in (*self._groups.values(), self._resident):
            whole.add(totals)
        name = site_namer(self._adviser.files)
        workers = [{"worker": worker, **asdict(totals)} for worker, totals in sorted(self._workers.items())]
        return {
            "version": VERSION,
            "logs": list(logs),
            **asdict(whole),
            "errors": self._errors,
            "simulated": self._simulated,
            "resident": {key: value for key, value in asdict(self._resident).items() if key != "calls"},
            "advice": [advice._asdict() for advice in self._adviser.verdict().advice],
            "by_process": self._coverage.rows(),
            "by_op": self._by("op"),
            "by_dtype": self._by("op", "dtype"),
            "by_route": self._by("route"),
            "by_reason": [row | {"meaning": self._meaning(row["reason"])} for row in self._by("reason")],
            "by_site": [
                {"site": name(row["file"], row["line"]), **row} for row in self._by("file", "line", "op", "route")
            ],
            **({"by_worker": workers} if workers else {}),
            "predictions": [
                {"op": op, "dtype": dtype, "route": route, **asdict(accuracy)}
                for (op, dtype, route), accuracy in sorted(self._accuracy.items(), key=lambda item: -item[1].elapsed)
            ],
            "failovers": [
                {"site": name(file, line), "reason": reason, "fault": fault, "calls": count}
                for (reason, file, line, fault), count in self._failovers.most_common()
            ],
            "events": [{"kind": kind, "message": text, "count": count} for (kind, text), count in self._events.items()],
            "warnings": list(warnings),
        }

    def _meaning(self, reason: str) -> str:
        if reason == "unsupported_type" and self._sparse:
            return f"{meaning(reason)}; {counted(self._sparse, 'call')} had a sparse operand"
        return meaning(reason)

    def _by(self, *fields: str) -> list[dict[str, Any]]:
        places = [_Group._fields.index(field) for field in fields]
        merged: defaultdict[tuple[object, ...], _Totals] = defaultdict(_Totals)
        for key, totals in self._groups.items():
            merged[tuple(key[place] for place in places)].add(totals)
        return [
            dict(zip(fields, key, strict=True)) | asdict(totals)
            for key, totals in sorted(merged.items(), key=lambda item: -item[1].elapsed)
        ]
