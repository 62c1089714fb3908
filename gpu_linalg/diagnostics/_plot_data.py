"""Bins calls for the report's plots, so that a page is no larger for a million calls than for a few thousand."""

import math
from dataclasses import dataclass

from gpu_linalg.diagnostics._log_entries import CallEntry

_MOST_SPANS = 3000
_CELLS_PER_DECADE = 8


@dataclass(slots=True)
class Span:
    """Calls of one operation and route that ended at about the same time."""

    start: float
    end: float
    calls: int
    elapsed: float

    def absorb(self, start: float, end: float, calls: int, elapsed: float) -> None:
        if start < self.start:
            self.start = start
        if end > self.end:
            self.end = end
        self.calls += calls
        self.elapsed += elapsed


@dataclass(slots=True)
class Point:
    """Calls of one route with about the same flops and time as this one."""

    op: str
    shape: tuple[tuple[int, ...], ...]
    flops: int
    elapsed: float
    calls: int = 1


class PlotData:
    def __init__(self) -> None:
        self.spans: dict[tuple[str, str, int], Span] = {}
        self.points: dict[tuple[str, int, int], Point] = {}
        self._bin_seconds = 2.0**-16

    def add_call(self, call: CallEntry) -> None:
        end, elapsed = call.time, call.elapsed
        if end:
            key = (call.op, call.route, int(end / self._bin_seconds))
            if span := self.spans.get(key):
                span.absorb(end - elapsed, end, 1, elapsed)
            else:
                self.spans[key] = Span(end - elapsed, end, 1, elapsed)
                if len(self.spans) > _MOST_SPANS and self._bin_seconds < 1e11:
                    self._widen_bins()
        if call.flops and elapsed:
            across, up = math.log10(call.flops), math.log10(elapsed)
            cell = (call.route, int(across * _CELLS_PER_DECADE), math.floor(up * _CELLS_PER_DECADE))
            if point := self.points.get(cell):
                point.calls += 1
            else:
                self.points[cell] = Point(call.op, call.shape, call.flops, elapsed)

    def _widen_bins(self) -> None:
        self._bin_seconds *= 2
        narrow, self.spans = self.spans, {}
        for (op, route, index), span in narrow.items():
            wide = self.spans.setdefault((op, route, index // 2), span)
            if wide is not span:
                wide.absorb(span.start, span.end, span.calls, span.elapsed)
