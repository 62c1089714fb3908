"""Times probes on both routes, from small to large, for as long as time and memory allow."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np

from gpu_linalg import Record, policy_context, resident
from gpu_linalg._cli.calibrate.probes import Operands, footprint, runnable
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.op import Probe
from gpu_linalg.diagnostics import capture

Route = Literal["cpu", "gpu"]

_REPEAT_SECONDS, _MOST_REPEATS = 0.006, 8
_FEW_RUNS_SECONDS = 0.02  # there are at least three runs, unless they take longer than this
_WARM_ENOUGH_SECONDS = 0.25  # a CPU call this long gains nothing from a run before it
_LONGEST_CALL_SECONDS = 2.0
_FAIR_SHARES = 3  # one trial may take this many times its even share of the time left
_SAMPLED_ENTRIES = 251


class Trial(NamedTuple):
    probe: Probe
    entries: int
    route: Route
    resident: bool  # whether the largest operand is


class Round(NamedTuple):
    probes: Sequence[Probe]
    entries: int


class Timing(NamedTuple):
    trial: Trial
    record: Record
    seconds: float
    excerpt: Array  # some entries of the result, at places that depend only on its shape


def sweep(
    rounds: Sequence[Round],
    *,
    deadline: float,
    most_bytes: int,
    thorough: bool = False,
    progress: Callable[[float], None] = lambda share: None,
) -> Iterator[Timing]:
    """`deadline` is on `time.monotonic`'s clock. A probe that gets too slow or too large goes no further.

    A `thorough` sweep also times resident operands on the CPU, and lets its threads rest after every call.
    """
    operands = Operands()
    latest: dict[tuple[Probe, Route, bool], tuple[int, int, float]] = {}
    planned = [_trials(runnable(probes), entries, resident_on_cpu=thorough) for probes, entries in rounds]
    done, total = itertools.count(1), sum(map(len, planned))
    for trials in planned:
        phase: object = None
        for index, trial in enumerate(trials):
            call, key = trial.probe.bind(trial.entries), (trial.probe, trial.route, trial.resident)
            nbytes = footprint(call)
            flops_before, bytes_before, seconds_before = latest.get(key, (1, 1, 0.0))
            forecast = seconds_before * max(call.flops / flops_before, nbytes / bytes_before)
            allowance = (deadline - time.monotonic()) * min(1, _FAIR_SHARES / (len(trials) - index))
            if nbytes <= most_bytes and forecast < min(allowance / 2, _LONGEST_CALL_SECONDS):
                # Operations, and some of their shapes, differ in which pool of threads they use on the CPU.
                before, phase = phase, "gpu" if trial.route == "gpu" else trial if thorough else call.op
                if phase != before:
                    _settle()
                timing = _time(trial, operands.of(trial.probe, trial.entries))
                latest[key] = call.flops, nbytes, timing.seconds
                yield timing
            progress(next(done) / total)


def _trials(probes: Sequence[Probe], entries: int, *, resident_on_cpu: bool) -> list[Trial]:
    """Grouped by route, as each change of route costs a pause."""
    on_gpu = [Trial(probe, entries, "gpu", held) for probe in probes for held in (False, True)]
    return on_gpu + [trial._replace(route="cpu") for trial in on_gpu if resident_on_cpu or not trial.resident]


def _settle() -> None:
    """BLAS threads spin for a while after a call, and would take the cores from the next one."""
    pause = 0.015
    for _ in range(20):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 2:
            return


@contextmanager
def call_of(trial: Trial, arrays: list[Array]) -> Iterator[Callable[[], Any]]:
    """It takes the route that the policy gives when it is made."""
    arguments = list[Any](arrays)
    with ExitStack() as stack:
        if trial.resident:
            largest = max(range(len(arrays)), key=lambda index: math.prod(arrays[index].shape))
            with policy_context(mode="gpu"):
                arguments[largest] = stack.enter_context(resident(arrays[largest]))
        yield trial.probe.on(arguments, trial.entries)


def _time(trial: Trial, arrays: list[Array]) -> Timing:
    with call_of(trial, arrays) as call, policy_context(mode=trial.route):
        # The first run compiles kernels and fills pools.
        with capture() as records:
            excerpt = _excerpt(call())
        record = records[-1]
        if record.route != trial.route:
            raise RuntimeError(f"the GPU did not finish a {record.op}, so it cannot be timed. {record.detail}")
        times = [record.elapsed] if trial.route == "cpu" and record.elapsed > _WARM_ENOUGH_SECONDS else []
        while len(times) < _MOST_REPEATS and sum(times) < (_REPEAT_SECONDS if len(times) > 2 else _FEW_RUNS_SECONDS):
            times.append(_once(call))
        # Disturbances only add time, and one can outlast most of so few runs.
        seconds = min(times) if len(times) > 1 else min(times[0], record.elapsed)
    return Timing(trial, record, seconds, excerpt)


def _once(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - began
    del result  # freeing it is no part of the call
    return seconds


def _excerpt(value: Any) -> Array:
    result = np.atleast_1d(value[0] if isinstance(value, tuple) else value)
    places = np.linspace(0, result.size - 1, min(result.size, _SAMPLED_ENTRIES)).astype(np.intp)
    return result[np.unravel_index(places, result.shape)].astype(np.float64)
