"""Measure this machine, so that the automatic route fits it."""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpu_linalg._cli.calibrate import machine as calibrate_machine
from gpu_linalg._cli.calibrate.crossovers import crossover_table
from gpu_linalg._cli.output import tell
from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg.diagnostics._text import counted, duration, printable, size
from gpu_linalg.policy import Policy, PolicyError, get_policy
from gpu_linalg.policy._profile_file import read_profile
from gpu_linalg.policy._profiles import calibration_path, write_profile

# Beyond this, predictions are too far from the sizes that were timed.
_LARGEST_CROSSOVER_BYTES = 2 * 10**9


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", metavar="FILE", type=Path, help="write the profile here instead of to the cache")


def _check_writable(target: Path) -> None:
    """Before the measuring, so that it is not done in vain."""
    folder = next(parent for parent in target.resolve().parents if parent.exists())
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {target}: it is not a regular file; name a file with --output")
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(f"cannot write {target}: {folder} is not a writable folder; name another with --output")


def _check_replaceable(target: Path) -> None:
    """Only an earlier calibration can be had again."""
    if target.is_file() and target.stat().st_size:
        try:
            settings = read_profile(target).settings
        except PolicyError:
            raise ValueError(f"--output would overwrite {target}, which is not a profile; name another file") from None
        if settings:
            raise ValueError(f"--output would overwrite the settings in {target}; name another file")


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = ("Timing both routes", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    # Drawn only between timings: a thread that refreshes it would disturb them.
    with Progress(*columns, console=console, auto_refresh=False, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda share: bar.update(task, completed=share, refresh=True)


def _how_it_is_used(policy: Policy, cached: bool) -> str:
    if not cached:
        return "To use it, name it in GPU_LINALG_PROFILE."
    if policy.rates is not None:
        return "It is not used while GPU_LINALG_PROFILE names a profile that has rates."
    if policy.deterministic:
        return "The policy is deterministic, so it is used only if GPU_LINALG_PROFILE names it."
    return "It is used from now on, with this GPU, driver, CPU, BLAS and number of threads."


def run(arguments: argparse.Namespace) -> int:
    deadline, policy = time.monotonic() + calibrate_machine.SECONDS, get_policy()
    output = arguments.output and arguments.output.expanduser()
    if output:
        _check_writable(output)
        _check_replaceable(output)
    with calibrate_machine.started_gpu() as bench:
        target = output or calibration_path(bench.card, bench.cpu_threads)
        _check_writable(target)
        print(printable(f"Calibrating {bench.card.name} against {counted(bench.cpu_threads, 'CPU thread')}."))
        with _progress_bar() as progress:
            samples = calibrate_machine.take_samples(bench, calibrate_machine.SIZES, deadline, progress)
    if not samples:
        raise RuntimeError("there was no time or no memory to take any timing; try again when the machine is idle")
    rates = calibrate_machine.fit(bench, samples)
    try:
        write_profile(rates, calibrate_machine.machine_table(bench), target)
    except OSError as error:
        raise ValueError(f"cannot write {target}: {error.strerror or error}") from error
    current_fleet().plans.clear()  # a short call's plan would outlast the rates that it names
    if bench.startup_seconds is not None:
        print(f"Starting CUDA took {duration(bench.startup_seconds)}.")
    print(f"By {counted(len(samples), 'timing')}, the GPU is predicted to be faster from these sizes on:\n")
    print("\n".join(crossover_table(bench.card, rates, _LARGEST_CROSSOVER_BYTES)))
    print(f"\nShapes are the first operand's. Never: at no size up to {size(_LARGEST_CROSSOVER_BYTES)}.", flush=True)
    tell("wrote", f"{target}. {_how_it_is_used(policy, cached=not output)}")
    return 0
