"""What share of each process's wall time its logged calls cover, in bounded memory."""

from array import array
from typing import Any

import numpy as np

from gpu_linalg.diagnostics._log_entries import CallEntry, EventEntry

_MOST_PROCESSES = 50_000
_MOST_INTERVALS = 4096  # of one process
_KEPT_INTERVALS = 512


class _Process:
    """Times are in seconds after `origin`, since a date as a float cannot hold a tiny call's length."""

    __slots__ = ("calls", "ends", "exact", "imported", "last", "origin", "starts", "worker")

    def __init__(self, first: CallEntry | EventEntry) -> None:
        self.origin, self.imported, self.worker = first.time, first.imported, first.worker
        self.starts, self.ends = array("d"), array("d")
        self.last = 0.0
        self.calls = 0
        self.exact = True

    def join(self) -> None:
        """Join the intervals that overlap. If many remain, close the shortest gaps, which keeps the total length."""
        order = np.argsort(self.starts)
        starts, ends = np.asarray(self.starts)[order], np.maximum.accumulate(np.asarray(self.ends)[order])
        before = np.concatenate([[-np.inf], ends[:-1]])
        gaps, lengths = starts - before, ends - np.maximum(starts, before)
        widest = np.argsort(-gaps)[:_KEPT_INTERVALS]
        firsts = np.sort(widest[gaps[widest] > 0])
        self.last = max(self.last, float(ends[-1]))
        self.starts = array("d", starts[firsts].tobytes())
        self.ends = array("d", (starts[firsts] + np.add.reduceat(lengths, firsts)).tobytes())

    def row(self) -> dict[str, Any]:
        self.join()
        span = self.last - self.starts[0]
        covered = min(sum(self.ends) - sum(self.starts), span)
        since_import = max(self.last + (self.origin - self.imported), span) if self.imported else None
        return {
            "worker": self.worker,
            "calls": self.calls,
            "covered": covered,
            "span": span,
            "share": covered / span if span else None,
            "since_import": since_import,
            "share_since_import": covered / since_import if since_import else None,
            "exact": self.exact,
        }


class Coverage:
    """Takes a log's calls and transfers, in any order."""

    def __init__(self) -> None:
        self._processes: dict[tuple[int, str], _Process] = {}

    def add(self, entry: CallEntry | EventEntry, calls: int) -> None:
        if not entry.time:
            return
        process = self._processes.get((entry.pid, entry.run))
        if process is None:
            if len(self._processes) >= _MOST_PROCESSES:
                return
            process = self._processes[entry.pid, entry.run] = _Process(entry)
        process.calls += calls
        # Logs that lack `imported` date a worker's call by the arrival of its record.
        if entry.worker and not entry.imported:
            process.exact = False
        end = entry.time - process.origin
        process.starts.append(end - entry.elapsed)
        process.ends.append(end)
        if len(process.ends) >= _MOST_INTERVALS:
            process.join()

    def rows(self) -> list[dict[str, Any]]:
        """One for each process, the longest first."""
        rows = [{"pid": pid, "run": run, **process.row()} for (pid, run), process in self._processes.items()]
        return sorted(rows, key=lambda row: -row["span"])
