"""The CPU route of every operation against the plain NumPy or SciPy line, on all cores and on two."""

import copy
import statistics

import numpy as np

from benchmarks import checks, pinning
from benchmarks.bench import Bench
from benchmarks.results import LIBRARY, Figure, Row
from benchmarks.sweep_cases import Case, cases

PEER = "the plain line"
# A call that takes longer than so many seconds may be slower than the plain line by this factor at most.
JUDGED_FROM, MOST_SLOWER = 1e-3, 1.15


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
    row.compare(PEER, at_least=round(1 / MOST_SLOWER, 2) if row.timings[LIBRARY].seconds > JUDGED_FROM else None)
    if two_cores:
        pinning.check(row)
