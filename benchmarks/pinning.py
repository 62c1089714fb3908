"""Holds a new process, and every thread pool in it, to two cores."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from threadpoolctl import threadpool_info

from benchmarks.machine import usable_cores
from benchmarks.results import Row

_THREAD_LIMITS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "2")


def why_not() -> str:
    """Empty if `two_cores` works here."""
    possible = hasattr(os, "sched_setaffinity") and len(usable_cores()) >= 2
    return "" if possible else "cannot pin a process to two cores here"


@contextlib.contextmanager
def two_cores() -> Iterator[dict[str, str]]:
    """Yield the variables for a child, which inherits this thread's affinity: its pools are born on these two cores."""
    cores = usable_cores()
    os.sched_setaffinity(0, _two_physical(cores))
    try:
        yield _THREAD_LIMITS
    finally:
        os.sched_setaffinity(0, cores)


def check(row: Row) -> None:
    if len(usable_cores()) != 2 or any(pool["num_threads"] > 2 for pool in threadpool_info()):
        row.errors.append("the limit of two cores did not bind every thread pool")


def _two_physical(cores: list[int]) -> list[int]:
    """Two logical cores that are not hyperthreads of one, where there is a choice."""

    def siblings(core: int) -> str:
        path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        return path.read_text() if path.exists() else str(core)

    return [cores[0], next((core for core in cores if siblings(core) != siblings(cores[0])), cores[1])]
