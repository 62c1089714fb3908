"""The CPU route of every operation against the plain NumPy or SciPy line, on all cores and on two."""

import copy
import statistics
import time

import numpy as np

import gpu_linalg as gl
from benchmarks import checks, pinning
from benchmarks.bench import Bench
from benchmarks.results import LIBRARY, Figure, Row, Timing
from benchmarks.sweep_cases import Case, cases
from benchmarks.timing import measure

PEER = "the plain line"
# A call that takes longer than so many seconds may be slower than the plain line by this factor at most.
JUDGED_FROM, MOST_SLOWER = 1e-3, 1.15
# A call that seems to lose is timed again for so many seconds, in at least so many turns.
TURNS_SECONDS, LEAST_TURNS = 2.0, 7


def all_cores(bench: Bench) -> None:
    _sweep(bench, two_cores=False)


def two_cores(bench: Bench) -> None:
    _sweep(bench, two_cores=True)


def _sweep(bench: Bench, *, two_cores: bool) -> None:
    bench = copy.copy(bench)
    bench.budget /= 4  # there are hundreds of rows
    rows = [bench.row(case.name, _row, case, two_cores, needs_gpu=False) for case in cases(bench.data)]
    gains = [gain for row in rows if (gain := row.speedup(PEER))]
    mean = statistics.geometric_mean(gains) if len(gains) == len(rows) else None
    bench.report(Row(bench.section, "geometric mean", figures=[Figure(f"against {PEER}", mean)]))


def _row(bench: Bench, row: Row, case: Case, two_cores: bool) -> None:
    expected = np.asarray(case.plain())
    bound = np.sqrt(np.finfo(expected.dtype).eps) * checks.norm(expected.astype(float))

    def check(result: object) -> None:
        checks.require_small(np.subtract(result, expected, dtype=float), 10 * bound)

    bench.library(row, case.ours, check, "cpu", short_calls=True)
    bench.cpu_peer(row, PEER, case.plain, check)
    if row.timings[LIBRARY].seconds > JUDGED_FROM and (row.speedup(PEER) or 1) < 1 / MOST_SLOWER:
        _time_in_turns(bench, row, case)
    row.compare(PEER, at_least=round(1 / MOST_SLOWER, 2) if row.timings[LIBRARY].seconds > JUDGED_FROM else None)
    if two_cores:
        pinning.check(row)


def _time_in_turns(bench: Bench, row: Row, case: Case) -> None:
    """A shared machine's speed drifts by more than the margin, so a loss has to hold when the two sides alternate."""
    calls = {LIBRARY: case.ours, PEER: case.plain}
    turns: dict[str, list[Timing]] = {name: [] for name in calls}
    deadline = time.monotonic() + TURNS_SECONDS
    with gl.policy_context(mode="cpu"):
        while len(turns[PEER]) < LEAST_TURNS or time.monotonic() < deadline:
            for name, call in calls.items():
                turns[name].append(measure(call, warm_up=True, budget=bench.budget / 3)[0])
    for name, timings in turns.items():
        row.timings[name] = Timing(statistics.median(t.seconds for t in timings), sum(t.runs for t in timings))
