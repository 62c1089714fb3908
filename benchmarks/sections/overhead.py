"""What the library costs a program that has no use for a GPU: time on tiny calls, and CUDA libraries loaded."""

import re
import statistics
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg

import gpu_linalg as gl
from benchmarks import checks, processes
from benchmarks.bench import Bench, Readings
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
        for log, suffix, target in ((None, "", 3), (Path(folder, "calls.jsonl"), ", with a log file", 25)):
            gl.set_policy(gl.Policy(log=str(log or "off")))
            for name, statements in _CALLS.items():
                bench.row(name + suffix, _call_row, statements, target, log, needs_gpu=False)
        gl.set_policy(gl.Policy())
    bench.row("import and small calls", _loading_row, 0.0, needs_gpu=False)
    bench.row("a script with 50 ms of linear algebra", _loading_row, 0.05, needs_gpu=False)


def small_arrays(bench: Bench) -> None:
    gl.set_policy(gl.Policy())
    for name, statements in _ARRAY_CALLS.items():
        bench.row(name, _array_row, statements, needs_gpu=False)


def _call_row(bench: Bench, row: Row, statements: tuple[str, str], target: float, log: Path | None) -> None:
    _time(bench, row, statements, _tiny_operands(), target)
    if log:
        if (logged := len(log.read_bytes().splitlines())) < _BATCHES * _CALLS_PER_BATCH:
            row.errors.append(f"only {logged:,} calls reached the log file")
        log.write_bytes(b"")


def _array_row(bench: Bench, row: Row, statements: tuple[str, str]) -> None:
    names = _tiny_operands()
    _time(bench, row, statements, names | {name.upper(): gl.asarray(names[name].copy()) for name in ("x", "w")}, None)


def _time(bench: Bench, row: Row, statements: tuple[str, str], names: dict[str, Any], target: float | None) -> None:
    timers = [timeit.Timer(statement, globals=names) for statement in statements]
    peer = "SciPy" if statements[1].startswith("scipy") else "NumPy"

    def trial() -> Readings:
        # Alternating the two keeps a drift in the machine's speed out of the difference.
        batches = [[timer.timeit(_CALLS_PER_BATCH) / _CALLS_PER_BATCH for timer in timers] for _ in range(_BATCHES)]
        for name, times in zip((LIBRARY, peer), zip(*batches, strict=True), strict=True):
            row.timings[name] = Timing(statistics.median(times), _BATCHES * _CALLS_PER_BATCH)
        extra = statistics.median(ours - theirs for ours, theirs in batches)
        row.figures = [Figure(f"more than {peer}", extra * 1e6, " µs", at_most=target)]
        return {row.name: row.timings[LIBRARY].seconds}

    bench.in_turn(trial)
    with gl.diagnostics.capture() as records:
        result, expected = (eval(statement, names) for statement in statements)
    expected = np.asarray(expected, float)
    checks.require_small(np.asarray(result) - expected, checks.rounding_bound(32, 8 * checks.norm(expected)))
    row.route = " and ".join(sorted({record.route for record in records}))
    if row.route != "cpu":
        row.errors.append("a tiny call left the CPU")


def _loading_row(bench: Bench, row: Row, seconds: float) -> None:
    if not _MAPS.exists():
        row.skipped = f"needs {_MAPS}"
        return

    def trial() -> Readings:
        [loaded] = processes.stream(loading_process, seconds, environment=_AUTOMATIC)
        row.figures, row.notes = [Figure("CUDA libraries loaded", len(loaded), "", at_most=0)], loaded[:5]
        return {row.title("CUDA libraries loaded"): len(loaded)}

    bench.in_turn(trial, "files")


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
