"""Starts the GPU that is to be measured, takes the samples and fits the rates."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpu_linalg import get_policy, matmul, policy_context
from gpu_linalg._backends.device.compiling import waiting_for_kernels
from gpu_linalg._backends.host import cpu_threads
from gpu_linalg._backends.host.memory import host_memory
from gpu_linalg._cli.calibrate.probes import CORE_PROBES, FURTHER_PROBES
from gpu_linalg._cli.calibrate.timing import Round, sweep
from gpu_linalg._cli.calibrate.untimed import stand_ins
from gpu_linalg._cli.explain.stand_ins import CARD_KEYS
from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg.policy import Policy
from gpu_linalg.policy._cost import Rates
from gpu_linalg.policy._facts import Card
from gpu_linalg.policy._fitting import Sample, fit_rates
from gpu_linalg.policy._profiles import describe_machine, rates_for

# The rest of half a minute is for Python's start, a kernel that is still compiling, and the fit.
SECONDS = 26.0
SIZES = (1_000, 25_000, 300_000, 2_000_000, 8_000_000, 32_000_000)
_ASSUMED_HOST_BYTES = 4 << 30


class Bench(NamedTuple):
    """A started GPU and its host."""

    card: Card
    cpu_threads: int
    startup_seconds: float | None  # None if CUDA was running already
    most_bytes: int  # that one call's operands and result may take


@contextmanager
def started_gpu() -> Iterator[Bench]:
    """Confines calls to the policy's first GPU, as rates are for one card, and keeps them out of the log."""
    if get_policy().mode == "cpu":
        raise RuntimeError("the mode is cpu, which forbids starting CUDA; run this with GPU_LINALG_MODE=auto")
    with policy_context(log="off", verify=0.0, deterministic=False) as policy:
        fleet, threads = current_fleet(), cpu_threads()
        was_running, began = fleet.started, time.perf_counter()
        fleet.start()
        selection = fleet.select(policy)
        if not selection.workers:
            raise RuntimeError(
                f"there is no GPU to measure: {selection.note}. Every call runs on the CPU, which needs no "
                "calibration; `gpu-linalg doctor` shows what a GPU needs"
            )
        gpu = selection.workers[0].gpu
        with policy_context(mode="gpu", devices=[gpu.device.ordinal]), waiting_for_kernels():
            matmul(np.ones((16, 16)), np.ones((16, 16)))
            startup = None if was_running else time.perf_counter() - began
            yield Bench(
                gpu.device.card, threads, startup, min(_host_bytes() // 4, gpu.memory.free_room(policy) * 3 // 4)
            )


def _host_bytes() -> int:
    """The memory that this process can count on."""
    limits = [whole] if (whole := host_memory()) else []
    with suppress(OSError, ValueError, IndexError):
        limits.append(1024 * int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0]))
    return min(limits, default=_ASSUMED_HOST_BYTES)


def take_samples(
    bench: Bench, sizes: Sequence[int], deadline: float, progress: Callable[[float], None] = lambda share: None
) -> list[Sample]:
    """The raw timings, as `fit_rates` takes them. Called inside `started_gpu`."""
    # The further probes stay one size behind, so that wherever the time ends, it has served both kinds.
    rounds = [Round(CORE_PROBES, sizes[0])]
    for smaller, larger in itertools.pairwise(sizes):
        rounds += [Round(CORE_PROBES, larger), Round(FURTHER_PROBES, smaller)]
    rounds.append(Round(FURTHER_PROBES, sizes[-1]))
    timings = sweep(rounds, deadline=deadline, most_bytes=bench.most_bytes, progress=progress)
    return [(each.record.work, each.trial.route, each.seconds) for each in timings if each.record.work]


def uncalibrated_rates(bench: Bench) -> Rates:
    """The card's shipped profile, or else its estimate."""
    return rates_for(Policy(deterministic=True), bench.card, bench.cpu_threads)


def machine_table(bench: Bench) -> dict[str, str | float]:
    """With what `explain --profile` needs to plan for the card."""
    return {**describe_machine(bench.card, bench.cpu_threads), **{key: getattr(bench.card, key) for key in CARD_KEYS}}


def fit(bench: Bench, samples: Sequence[Sample]) -> Rates:
    prior = uncalibrated_rates(bench)
    return fit_rates(
        [*samples, *stand_ins(samples, SIZES, prior, bench.card, bench.cpu_threads)],
        prior,
        name=f"calibration of {bench.card.name}",
        cpu_threads=bench.cpu_threads,
        startup_seconds=bench.startup_seconds,
        card=bench.card,
    )
