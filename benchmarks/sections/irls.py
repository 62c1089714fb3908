"""The README's loop, against the same lines in CuPy and in NumPy."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

import gpu_linalg as gl
from benchmarks import checks, peers, pinning
from benchmarks.bench import Bench
from benchmarks.data import LARGEST_SHAPE, Array, label
from benchmarks.readme import STEPS, Program, counts_for
from benchmarks.results import LIBRARY, Figure, Row
from benchmarks.timing import after_pauses, measure

Shape = tuple[int, int]

_LARGE = ((10_000_000, 20), (1_000_000, 100), LARGEST_SHAPE)
_SMALL = ((100_000, 20), (1_000_000, 20))
# NumPy takes seconds a step, and every step is the same work.
_STEPS_ON_ALL_CORES, _STEPS_ON_TWO = 3, 2
_THREADED_SOLVE = 100  # columns from which `np.linalg.solve` wakes OpenBLAS's threads
_MOST_PARTS = 8  # of XᵀWX that come back from one call, one for each card


class Problem:
    def __init__(self, bench: Bench, shape: Shape) -> None:
        [self.x] = bench.data.arrays(shape)
        self.counts = counts_for(self.x)
        self.check = checks.poisson_optimum(self.x, self.counts)
        self._cupy_form = ""

    def in_cupy(self, row: Row) -> Program:
        # The weights are positive, so √w is allowed too.
        forms = peers.WEIGHTED_FORMS | {"syrk on √w·X": lambda x, _, w: peers.cupy_root_gram(x, w)}
        if not self._cupy_form:
            x, w = peers.upload(self.x, np.ones(len(self.x)))
            self._cupy_form = peers.fastest_weighted_form(x, x, w, forms)
        row.notes.append(f"CuPy ran {self._cupy_form}")
        return Program.of_peer(peers.load("cupy"), forms[self._cupy_form])


def on_the_gpu(bench: Bench) -> None:
    for shapes, there, from_numpy in ((_SMALL, 0.7, 1), (_LARGE, 1.4, 3)):
        for shape in _scaled(bench, shapes):
            problem = cache(partial(Problem, bench, shape))
            bench.row(f"{label(shape)}, X and y there", _there_row, problem, there)
            # A small fit may rightly not repay its upload.
            route = "gpu" if shapes is _LARGE else ""
            bench.row(f"{label(shape)}, from NumPy", _from_numpy_row, problem, from_numpy, route)


def on_all_cores(bench: Bench) -> None:
    _every_cpu_shape(bench, _STEPS_ON_ALL_CORES, 3, two_cores=False)


def on_two_cores(bench: Bench) -> None:
    _every_cpu_shape(bench, _STEPS_ON_TWO, 1.5, two_cores=True)


def _every_cpu_shape(bench: Bench, steps: int, target: float, *, two_cores: bool) -> None:
    for shape in _scaled(bench, _LARGE):
        name = f"{label(shape)}, {steps} of the {STEPS} steps on both sides"
        bench.row(name, _cpu_row, shape, steps, target, two_cores, needs_gpu=False)


def _scaled(bench: Bench, shapes: tuple[Shape, ...]) -> list[Shape]:
    return [(max(bench.data.rows(n), 20 * p), p) for n, p in shapes]  # with fewer rows a fit would not converge in time


def _there_row(bench: Bench, row: Row, make_problem: Callable[[], Problem], target: float) -> None:
    problem, ours = make_problem(), Program()
    with gl.policy_context(mode="gpu"):
        X, y = ours.place(problem.x, problem.counts)
    bench.library(row, partial(ours.loop, X, y), problem.check, "auto", route="gpu", short_calls=True)
    with gl.policy_context(mode="auto"), gl.diagnostics.capture() as records:
        ours.loop(X, y)
    n, p = problem.x.shape
    if (moved := max(record.bytes_in + record.bytes_out for record in records)) >= max(n, 8 * p * p * _MOST_PARTS):
        row.errors.append(f"a warm call moved {moved:,} bytes, so rows crossed the link")

    def cupy() -> Callable[[], Any]:
        theirs = problem.in_cupy(row)
        return partial(theirs.loop, *theirs.place(problem.x, problem.counts))

    bench.gpu_peer(row, "CuPy", cupy, problem.check)
    row.figures.append(Figure("against CuPy, resident", row.speedup("CuPy"), at_least=target))
    solve, _ = measure(partial(np.linalg.solve, np.eye(p) + 1, np.ones(p)), warm_up=True, budget=0.01)
    row.figures.append(Figure("spent in np.linalg.solve", STEPS * solve.seconds * 1e3, " ms"))


def _from_numpy_row(bench: Bench, row: Row, make_problem: Callable[[], Problem], target: float, route: str) -> None:
    problem = make_problem()
    fit = partial(Program().fit, problem.x, problem.counts)
    bench.library(row, fit, problem.check, "auto", route=route, short_calls=True)
    bench.gpu_peer(row, "CuPy", lambda: partial(problem.in_cupy(row).fit, problem.x, problem.counts), problem.check)
    row.compare("CuPy", at_least=target)
    if "CuPy" in row.timings and problem.x.shape[1] >= _THREADED_SOLVE:
        with gl.policy_context(mode="auto"):
            alone = row.timings[f"{LIBRARY}, after a pause"] = after_pauses(fit)
        row.figures.append(Figure("against CuPy, after a pause", row.timings["CuPy"].seconds / alone.seconds))


def _cpu_row(bench: Bench, row: Row, shape: Shape, steps: int, target: float, two_cores: bool) -> None:
    [x] = bench.data.arrays(shape)
    counts = counts_for(x)
    # So few steps reach no optimum. Both sides must take Newton's step from our last but one, which checks that too.
    with gl.policy_context(mode="cpu"):
        check = checks.poisson_step(x, counts, Program(steps=steps - 1).fit(x, counts))
    bench.library(row, partial(Program(steps=steps).fit, x, counts), check, "cpu")
    numpy = Program.of_peer(np, _plain_weighted, steps)
    bench.cpu_peer(row, "NumPy", partial(numpy.fit, x, counts), check, scratch=x.nbytes)
    row.compare("NumPy", at_least=target)
    if two_cores:
        pinning.check(row)


def _plain_weighted(x: Array, y: Array, w: Array) -> Array:
    return x.T @ (w[:, None] * y)
