"""The table of a script's fits."""

import contextlib
import math
import sys
import sysconfig
import threading
import traceback
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from gpu_linalg._fit.reporting import Fit
from gpu_linalg._operands.protocol import Shape
from gpu_linalg.diagnostics._text import counted, duration, printable, shapes, site_namer, table

_MOST_LINES = 100
_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen ")
_NONE = "no fit of a class that gpu_linalg stands in for took place in this process"


class _Kind(NamedTuple):
    """The fits of a loop share a line of the table if they agree in this."""

    file: str
    line: int
    model: str
    why: str


@dataclass
class _Total:
    count: int = 0
    elapsed: float = 0.0
    largest: Shape = ()
    by_route: Counter[str] = field(default_factory=Counter)  # nanoseconds of their steps

    def route(self) -> str:
        elsewhere = [(route, time) for route, time in self.by_route.most_common() if route != "cpu"]
        if not elsewhere:
            return "cpu"
        return ", ".join(f"{route} {time / self.by_route.total():.0%}" for route, time in elsewhere)


class Fits:
    def __init__(self) -> None:
        self._totals: dict[_Kind, _Total] = {}
        self._lock = threading.RLock()

    def add(self, fit: Fit) -> None:
        kind = _Kind(*_site(), fit.model, _why(fit))
        with self._lock:
            total = self._totals.setdefault(kind, _Total(largest=fit.shape))
            total.count += 1
            total.elapsed += fit.elapsed
            total.largest = max(total.largest, fit.shape, key=math.prod)
            for step in fit.steps:
                route = "simulated gpu" if step.simulated and step.route == "gpu" else step.route
                if route != "none":
                    total.by_route[route] += math.ceil(step.elapsed * 1e9)

    def show(self) -> None:
        with contextlib.suppress(OSError, ValueError):  # the script may have closed either stream
            sys.stdout.flush()
        with contextlib.suppress(OSError, ValueError):
            print(*self._lines(), sep="\n", file=sys.__stderr__)

    def _lines(self) -> list[str]:
        totals = self._totals.copy()
        if not totals:
            return [f"gpu-linalg: {_NONE}"]
        longest = set(sorted(totals, key=lambda kind: -totals[kind].elapsed)[:_MOST_LINES])
        name = site_namer({kind.file for kind in longest})
        rows, whys = [["where", "model", "route", "X", "fits", "time"]], ["why"]
        for kind, total in totals.items():
            if kind in longest:
                figures = shapes([total.largest]) if total.largest else "", f"{total.count:,}", duration(total.elapsed)
                rows.append([printable(name(kind.file, kind.line)), kind.model, total.route(), *figures])
                whys.append(printable(kind.why))
        count, elapsed = sum(each.count for each in totals.values()), sum(each.elapsed for each in totals.values())
        lines = [f"gpu-linalg: {counted(count, 'fit')} in {duration(elapsed)}"]
        lines += [f"{row}  {why}".rstrip() for row, why in zip(table(rows, 3), whys, strict=True)]
        if len(totals) > _MOST_LINES:
            lines.append(f"and {counted(len(totals) - _MOST_LINES, 'line')} of shorter fits")
        return lines


def _why(fit: Fit) -> str:
    """The reason of the largest step stands for the fit's."""
    raised = f"; raised {fit.error}" if fit.error else ""
    if fit.steps and fit.steps[-1].op == "fit":  # an earlier one is of a fit inside this one
        return f"left to {fit.steps[-1].kernel}{raised}"
    largest = max(fit.steps, key=lambda step: step.flops, default=None)
    return f"{largest.reason if largest else 'no step was routed'}{raised}"


def _site() -> tuple[str, int]:
    """The user's own line, also behind a pipeline or a search."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if not frame.f_code.co_filename.startswith(_LIBRARIES) and module.partition(".")[0] != "gpu_linalg":
            return frame.f_code.co_filename, line
    return "", 0
