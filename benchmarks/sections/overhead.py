"""What the library costs a program that has no use for a GPU: time on tiny calls, and CUDA libraries loaded."""

import re
import statistics
import tempfile
import time
import timeit
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg

import gpu_linalg as gl
from benchmarks import checks, processes
from benchmarks.bench import Bench
from benchmarks.results import LIBRARY, Figure, Row, Timing

_CALLS = {
    "matmul 8 × 8": ("gl.matmul(a, b)", "np.matmul(a, b)"),
    "matrix-vector 32 × 8": ("gl.matmul(x, v)", "np.matmul(x, v)"),
    "4 products of 8 × 8": ("gl.matmul(stack, stack)", "np.matmul(stack, stack)"),
    "gram 32 × 8": ("gl.gram(x, w)", "x.T @ (w[:, None] * x)"),
    "crossprod 32 × 8": ("gl.crossprod(x, y, w)", "x.T @ (w[:, None] * y)"),
    "solve_triangular 8 × 8": ("gl.solve_triangular(upper, b)", "scipy.linalg.solve_triangular(upper, b)"),
}
# The capitals are Arrays of the same values.
_ARRAY_CALLS = {
    "w + w, 32 entries": ("W + W", "w + w"),
    "2 * w": ("2 * W", "2 * w"),
    "w > 0.5": ("W > 0.5", "w > 0.5"),
    "exp(w)": ("np.exp(W)", "np.exp(w)"),
    "w.sum()": ("W.sum()", "w.sum()"),
    "x * w[:, None], 32 × 8": ("X * W[:, None]", "x * w[:, None]"),
    "x @ v": ("X @ v", "x @ v"),
    "x.T @ w": ("X.T @ W", "x.T @ w"),
}
_BATCHES, _CALLS_PER_BATCH = 21, 200
_MAPS = Path("/proc/self/maps")
_CUDA_FILE = re.compile(r"/lib(cuda|cublas|cusolver|nvrtc|nvJitLink|nvidia)[^/]*$|/(cuda|nvmath)/.*\.so")
_AUTOMATIC = {"GPU_LINALG_MODE": "auto", "GPU_LINALG_LOG": "off"}


def overhead(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "calls.jsonl")
        for setting, suffix, target in (("off", "", 3), (str(log), ", with a log file", 25)):
            environment = _AUTOMATIC | {"GPU_LINALG_LOG": setting}
            rows = list(processes.stream(timing_process, bench.section, suffix, target, environment=environment))
            logged = len(log.read_bytes().splitlines()) if log.exists() else 0
            for row in map(Row.from_json, rows):
                if suffix and logged < len(_CALLS) * _BATCHES * _CALLS_PER_BATCH:
                    row.errors.append(f"only {logged:,} calls reached the log file")
                bench.report(row)
    bench.row("import and small calls", _loading_row, 0.0, needs_gpu=False)
    bench.row("a script with 50 ms of linear algebra", _loading_row, 0.05, needs_gpu=False)


def small_arrays(bench: Bench) -> None:
    for fields in processes.stream(array_process, bench.section, environment=_AUTOMATIC):
        bench.report(Row.from_json(fields))


def array_process(section: str) -> None:
    bench, names = _sending_bench(section), _tiny_operands()
    names |= {name.upper(): gl.asarray(names[name]) for name in ("x", "w")}
    for name, statements in _ARRAY_CALLS.items():
        bench.row(name, _timing_row, statements, names, None, needs_gpu=False)


def timing_process(section: str, suffix: str, target: float) -> None:
    bench = _sending_bench(section)
    for name, statements in _CALLS.items():
        bench.row(name + suffix, _timing_row, statements, _tiny_operands(), target, needs_gpu=False)


def _sending_bench(section: str) -> Bench:
    bench = Bench(1, True, lambda row: processes.send(asdict(row)))
    bench.section = section
    return bench


def _timing_row(
    bench: Bench, row: Row, statements: tuple[str, str], names: dict[str, Any], target: float | None
) -> None:
    timers = [timeit.Timer(statement, globals=names) for statement in statements]
    # Alternating the two keeps a drift in the machine's speed out of the difference.
    batches = [[timer.timeit(_CALLS_PER_BATCH) / _CALLS_PER_BATCH for timer in timers] for _ in range(_BATCHES)]
    peer = "SciPy" if statements[1].startswith("scipy") else "NumPy"
    for name, times in zip((LIBRARY, peer), zip(*batches, strict=True), strict=True):
        row.timings[name] = Timing(statistics.median(times), _BATCHES * _CALLS_PER_BATCH)
    extra = statistics.median(ours - theirs for ours, theirs in batches)
    row.figures.append(Figure(f"more than {peer}", extra * 1e6, " µs", at_most=target))

    row.route = gl.diagnostics.recent()[-1].route
    result, expected = (np.asarray(eval(statement, names), float) for statement in statements)
    checks.require_small(result - expected, checks.rounding_bound(32, 8 * checks.norm(expected)))
    if row.route != "cpu":
        row.errors.append("a tiny call left the CPU")


def _loading_row(bench: Bench, row: Row, seconds: float) -> None:
    if not _MAPS.exists():
        row.skipped = f"needs {_MAPS}"
        return
    [loaded] = processes.stream(loading_process, seconds, environment=_AUTOMATIC)
    row.figures.append(Figure("CUDA libraries loaded", len(loaded), "", at_most=0))
    row.notes += loaded[:5]


def loading_process(seconds: float) -> None:
    names = _tiny_operands()
    for statement, _ in _CALLS.values():
        eval(statement, names)
    # Calls that a started GPU might win, but that cannot repay starting one.
    a, x, w = np.ones((1024, 1024)), np.ones((50_000, 100)), np.ones(50_000)
    start = time.perf_counter()
    while time.perf_counter() - start < seconds:
        gl.matmul(a, a)
        with gl.resident(x) as X:
            gl.gram(X, w)
    processes.send(sorted({Path(line).name for line in _MAPS.read_text().splitlines() if _CUDA_FILE.search(line)}))


def _tiny_operands() -> dict[str, Any]:
    shapes = {"a": (8, 8), "b": (8, 8), "x": (32, 8), "y": (32, 2), "v": (8,), "w": (32,), "stack": (4, 8, 8)}
    rng = np.random.default_rng(4)
    arrays = {name: rng.random(shape) for name, shape in shapes.items()}
    return {"gl": gl, "np": np, "scipy": scipy, "upper": np.triu(arrays["a"]) + 8 * np.eye(8), **arrays}
