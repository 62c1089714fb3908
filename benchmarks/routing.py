"""Time calls on both routes, and score the automatic choice against the better one."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import gpu_linalg as gl
from benchmarks import routing_cases
from benchmarks.checks import WrongResultError
from benchmarks.routing_scores import Rule, Timed, automatic, best_threshold, best_thresholds, corrected, score
from gpu_linalg._cli.calibrate import machine as calibrate_machine
from gpu_linalg._cli.calibrate.machine import Bench, fit, machine_table, started_gpu, take_samples, uncalibrated_rates
from gpu_linalg._cli.calibrate.probes import Operands
from gpu_linalg._cli.calibrate.timing import Round, Timing, Trial, call_of, sweep
from gpu_linalg.diagnostics._text import duration, number, shapes, table
from gpu_linalg.policy._cost import Rates
from gpu_linalg.policy._facts import Card, Machine, Work
from gpu_linalg.policy._profile_file import profile_text, read_profile
from gpu_linalg.policy._profiles import describe_machine, estimate_for, rates_for, write_profile

VERSION = 1
SECONDS = 90.0
_SHOWN_MISSES = 8
_REPEATS = 30  # of each call, for the router to correct its predictions
# The operands are positive, so the routes differ by rounding alone: far less than this share of the largest entry.
_TOLERANCES = {"float64": 1e-9, "float32": 1e-3, "float16": 4e-3}

Run = dict[str, Any]  # the JSON document


def _paired(on_gpu: Timing, on_cpu: Timing) -> dict[str, Any]:
    record, trial = on_gpu.record, on_gpu.trial
    label = f"{record.op} {shapes(record.shape)} {record.dtype} {trial.probe.order}{' resident' * trial.resident}"
    error = np.abs(on_gpu.excerpt - on_cpu.excerpt).max() / np.abs(on_cpu.excerpt).max()
    return {
        "label": label,
        "work": record.work._asdict(),
        "machine": record.machine._asdict(),
        "cpu": on_cpu.seconds,
        "gpu": on_gpu.seconds,
        "kernels": {"cpu": on_cpu.record.kernel, "gpu": record.kernel},
        "stripes": record.stripes,
        "agree": bool(error <= _TOLERANCES[record.dtype]),
    }


def _timed(call: dict[str, Any]) -> Timed:
    work, machine = Work(**call["work"]), Machine(**call["machine"])
    return Timed(call["label"], work, machine, call["cpu"], call["gpu"], call.get("settled", ""))


def _settled_route(trial: Trial, operands: Operands, rates: Rates) -> str:
    """Where a loop of the call ends up, trials aside."""
    with call_of(trial, operands.of(trial.probe, trial.entries)) as call, gl.policy_context(mode="auto", rates=rates):
        for _ in range(_REPEATS):
            call()
        while True:
            with gl.diagnostics.capture() as records:
                call()
            if records[-1].reason != "trial":
                return records[-1].route


def _repeat_the_misses(calls: dict[Trial, dict[str, Any]], estimate: Rates) -> None:
    operands = Operands()
    for trial, call in calls.items():
        if score([_timed(call)], automatic(estimate)).misses:
            call["settled"] = _settled_route(trial, operands, estimate)


def measure(*, calibrate: bool, scale: float, seconds: float) -> Run:
    def scaled(sizes: Sequence[int]) -> list[int]:
        return [max(1, round(size * scale)) for size in sizes]

    began = time.monotonic()
    with started_gpu() as bench:
        deadline = began + calibrate_machine.SECONDS
        samples = take_samples(bench, scaled(calibrate_machine.SIZES), deadline) if calibrate else []
        calibrated = time.monotonic()
        on_gpu: dict[Trial, Timing] = {}
        calls: dict[Trial, dict[str, Any]] = {}
        cases, sizes = routing_cases.CASES, scaled(routing_cases.SIZES)
        rounds = [Round(cases, entries) for entries in sizes]
        for timing in sweep(rounds, deadline=calibrated + seconds, most_bytes=bench.most_bytes, thorough=True):
            if timing.trial.route == "gpu":
                on_gpu[timing.trial] = timing
            elif twin := on_gpu.get(timing.trial._replace(route="gpu")):
                calls[timing.trial] = _paired(twin, timing)
        ended = time.monotonic()
        _repeat_the_misses(calls, estimate_for(bench.card, bench.cpu_threads))
    cached = rates_for(gl.Policy(), bench.card, bench.cpu_threads)
    return {
        "version": VERSION,
        "machine": describe_machine(bench.card, bench.cpu_threads),
        "bench": bench._asdict() | {"card": bench.card._asdict()},
        "seconds": {"calibration": calibrated - began, "calls": ended - calibrated},
        "planned": 2 * len(cases) * len(sizes),
        "cached_profile": None if cached == uncalibrated_rates(bench) else profile_text(cached, {}),
        "samples": [{"work": work._asdict(), "route": route, "seconds": taken} for work, route, taken in samples],
        "calls": list(calls.values()),
    }


def bench_of(run: Run) -> Bench:
    card = run["bench"]["card"]
    return Bench(**run["bench"] | {"card": Card(**card | {"capability": tuple(card["capability"])})})


def calls_of(run: Run) -> list[Timed]:
    return [_timed(call) for call in run["calls"]]


def calibration_of(run: Run) -> Rates | None:
    """Fitted anew if the run has samples; otherwise the calibration that its machine had, if any."""
    if run["samples"]:
        return fit(bench_of(run), [(Work(**each["work"]), each["route"], each["seconds"]) for each in run["samples"]])
    if run["cached_profile"] is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "cached.toml")).write_text(run["cached_profile"], encoding="utf-8")
        return read_profile(path).rates


def report(run: Run, calibration: Rates | None) -> list[str]:
    calls = calls_of(run)
    single, by_op = best_threshold(calls), best_thresholds(calls)
    bench = bench_of(run)
    estimate = estimate_for(bench.card, bench.cpu_threads)
    profiles = [rates for rates in (calibration, uncalibrated_rates(bench), estimate) if rates]
    automatics = {f"auto, {rates.name}": automatic(rates) for rates in profiles}
    automatics[f"auto, the estimate after {_REPEATS} calls"] = corrected(estimate, _REPEATS)
    rules: dict[str, Rule] = automatics | {
        "best threshold for each operation": lambda call: call.work.flops >= by_op[call.work.op],
        f"best single threshold ({number(single)} flops)": lambda call: call.work.flops >= single,
        "always the CPU": lambda call: False,
        "always the GPU": lambda call: True,
    }
    scores = {name: score(calls, rule) for name, rule in rules.items()}
    rows = [
        (name, f"{s.geometric_mean:.3f}", f"{s.worst:.2f}", f"{s.bad_share:.1%}", str(s.wrong))
        for name, s in scores.items()
    ]
    lines = [
        ", ".join(f"{key} {value}" for key, value in run["machine"].items()),
        f"{len(calls)} of {run['planned']} calls timed on both routes in {duration(run['seconds']['calls'])}; "
        f"the GPU is faster on {sum(call.gpu < call.cpu for call in calls)}.",
        f"{len(run['samples'])} calibration samples in {duration(run['seconds']['calibration'])}."
        if run["samples"]
        else "The calibration is the cached one."
        if calibration
        else "This machine has no calibration: add --calibrate.",
        "",
        *table(
            [("time against the better route", "geometric mean", "worst over 1 ms", "beyond 1.5", "wrong"), *rows], 1
        ),
        "",
        "Thresholds, chosen on these same calls: " + ", ".join(f"{op} {number(n)}" for op, n in by_op.items()),
    ]
    for name in automatics:
        if misses := scores[name].misses[:_SHOWN_MISSES]:
            rows = [(call.label, duration(call.cpu), duration(call.gpu), f"{ratio:.2f}") for ratio, call in misses]
            lines += ["", *table([(f"worst of {name}", "cpu", "gpu", "slowdown"), *rows], 1)]
    return lines


def _replayed(path: Path) -> Run:
    run = json.loads(path.read_text(encoding="utf-8-sig"))
    if not isinstance(run, dict) or run.get("version") != VERSION or not run.keys() >= {"bench", "samples", "calls"}:
        raise ValueError(f"{path} is not version {VERSION} of what --json writes")
    return run


def _run(arguments: argparse.Namespace) -> None:
    if arguments.json:
        arguments.json.parent.mkdir(parents=True, exist_ok=True)
    if arguments.replay:
        run = _replayed(arguments.replay)
    else:
        run = measure(calibrate=arguments.calibrate, scale=arguments.scale, seconds=arguments.seconds)
    if arguments.json:
        arguments.json.write_text(json.dumps(run, allow_nan=False) + "\n", encoding="utf-8")
    if not run["calls"]:
        raise ValueError("no call was timed on both routes")
    calibration = calibration_of(run)
    print("\n".join(report(run, calibration)))
    if arguments.save_profile:
        if calibration is None:
            raise ValueError("there is no calibration to save")
        # Named apart from a calibration, since the machines that use it were not the one measured.
        shipped = replace(calibration, name=f"reference rates for {run['machine']['card']}")
        write_profile(shipped, machine_table(bench_of(run)) | run["machine"], arguments.save_profile)
    if wrong := [call["label"] for call in run["calls"] if not call["agree"]]:
        raise WrongResultError(f"the routes' results differ for {'; '.join(wrong)}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.routing", description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--calibrate", action="store_true", help="calibrate first, leaving the cached profile alone")
    source.add_argument("--replay", metavar="FILE", type=Path, help="refit and rescore a run's JSON; needs no GPU")
    parser.add_argument("--json", metavar="FILE", type=Path, help="write every timing here")
    parser.add_argument("--save-profile", metavar="FILE", type=Path, help="write the calibration here, as a profile")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the operands' sizes")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="leave out calls that would end after this")
    try:
        _run(parser.parse_args(argv))
    except (ValueError, OSError, RuntimeError, WrongResultError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
