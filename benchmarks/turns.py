"""One side of `python -m benchmarks.compare`: a process that prepares each row freely, and times it only when told to.

It reads commands on its standard input: a section's name to run that section, and then, after each message that it
sends, "next" to go on or "time" to take a turn.
"""

import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import gpu_linalg as gl
from benchmarks import processes, sections
from benchmarks.bench import Bench, Readings
from benchmarks.results import Row
from benchmarks.timing import repeated, settle

_TURN_SECONDS = 0.02


class TurnTakingBench(Bench):
    def in_turn(self, trial: Callable[[], Readings], unit: str = "s") -> None:
        readings: Readings = {}
        while _quietly_ask("turn", readings=readings, unit=unit) == "time":
            readings = trial()

    def measure(self, row: Row, name: str, call: Callable[[], Any], *, warm_up: bool) -> Any:
        result = call() if warm_up else None

        def trial() -> Readings:
            nonlocal result
            result = None  # freed outside the timed region
            timing, result = repeated(call, _TURN_SECONDS, 1, self.before)
            row.timings[name] = timing
            return {row.title(name): timing.seconds}

        self.in_turn(trial)
        return result


def serve(checkout: str, scale: float) -> None:
    if not Path(gl.__file__).resolve().is_relative_to(checkout):
        raise ImportError(f"gpu_linalg came from {gl.__file__}, not from {checkout}")
    bench = TurnTakingBench(scale, False, lambda row: _ask("row", row=asdict(row)))
    while True:
        sections.run_here(bench, _ask("idle"))


def _quietly_ask(state: str, **details: Any) -> str:
    settle()  # or threads left spinning would slow the other side's turn
    return _ask(state, **details)


def _ask(state: str, **details: Any) -> str:
    processes.send({"state": state, **details})
    command = sys.stdin.readline()
    if not command:
        sys.exit()  # the comparison is over
    return command.strip()
