"""Sums over ranges of rows that the team shares out, and that are added up in one order whichever thread ends last."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpu_linalg._backends.host import pools, team
from gpu_linalg._backends.host.layout import Array

# Work whose bits must not depend on the threads is cut up for this many, however many there are.
_STEADY_THREADS = 16


class Sum(NamedTuple):
    ranges: Sequence[slice]
    term: Callable[[slice], Array]  # a new array for each range
    write: Callable[[Array], None]


def useful_threads(cost: float) -> int:
    """On a machine that has as many."""
    return max(math.isqrt(int(cost // team.THREAD_COST)), 1)


def threads_for(cost: float, steady: bool) -> int:
    """How many to cut the work up for. If `steady`, that follows from the cost alone."""
    return min(_STEADY_THREADS, useful_threads(cost)) if steady else team.threads_for(cost)


def run(task: Callable[[int], None], count: int, threads: int, *, uses_blas: bool = True) -> None:
    """As `team.run`, on no more threads than are allowed."""
    team.run(task, count, threads if threads == 1 else min(threads, pools.cpu_threads()), uses_blas=uses_blas)


def add_up(sums: Sequence[Sum], threads: int, *, uses_blas: bool = True) -> None:
    tasks = [(at, part) for at, each in enumerate(sums) for part in range(len(each.ranges))]
    partials: list[dict[int, Array]] = [{} for _ in sums]
    lock = threading.Lock()

    def task(index: int) -> None:
        at, part = tasks[index]
        ranges, term, write = sums[at]
        total = term(ranges[part])
        with lock:
            partials[at][part] = total
            if len(partials[at]) < len(ranges):
                return
        total = partials[at].pop(0)
        for later in range(1, len(ranges)):
            total += partials[at].pop(later)
        write(total)

    run(task, len(tasks), threads, uses_blas=uses_blas)
