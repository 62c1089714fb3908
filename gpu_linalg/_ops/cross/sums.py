"""Sums over ranges of rows that the team shares out, and that are added up in one order whichever thread ends last."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.layout import Array


class Sum(NamedTuple):
    ranges: Sequence[slice]
    term: Callable[[slice], Array]  # a new array for each range
    write: Callable[[Array], None]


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

    team.run(task, len(tasks), threads, uses_blas=uses_blas)
