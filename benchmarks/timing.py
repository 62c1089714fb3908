"""Median times, repeated by a time budget."""

import statistics
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks.results import Timing

BUDGET_SECONDS = 0.12
SLOW_SECONDS = 1.0
MIN_RUNS, MAX_RUNS = 3, 200


def measure(
    call: Callable[[], Any], *, warm_up: bool, budget: float = BUDGET_SECONDS, before: Callable[[], Any] | None = None
) -> tuple[Timing, Any]:
    """Time `call`, and return its last result too. Each run follows `before`, which is not counted.

    GPU work needs `warm_up`: its first call compiles kernels and fills pools, and is not counted.
    """
    settle()
    if warm_up:
        call()
    return repeated(call, budget, MIN_RUNS, before)


def repeated(
    call: Callable[[], Any], budget: float, min_runs: int, before: Callable[[], Any] | None = None
) -> tuple[Timing, Any]:
    times: list[float] = []
    while True:
        if before:
            before()
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        enough = len(times) >= min_runs and sum(times) >= budget
        if enough or times[0] >= SLOW_SECONDS or len(times) == MAX_RUNS:
            return Timing(statistics.median(times), len(times)), result
        del result  # freed outside the timed region


def after_pauses(call: Callable[[], Any]) -> Timing:
    """Each run starts once the BLAS threads of the run before have stopped spinning, as a script's only fit does."""
    times = []
    for _ in range(2 * MIN_RUNS - 1):
        settle()
        times.append(repeated(call, 0, 1)[0].seconds)
    return Timing(statistics.median(times), len(times))


def traced(call: Callable[[], Any]) -> tuple[Any, int]:
    """The result, and the most bytes of new host arrays that the call held at once."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def touch_memory(nbytes: int) -> None:
    """Use memory and free it. A virtual machine's first use of a page is slow, and would inflate a single run."""
    one_byte_a_page = np.empty(nbytes, np.uint8)[::4096]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda part: part.fill(0), np.array_split(one_byte_a_page, 32)))


def settle() -> None:
    """Wait for the last contender's BLAS or OpenMP threads to stop spinning, for half a second at most."""
    pause = 0.02
    for _ in range(25):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 4:
            return
