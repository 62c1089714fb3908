"""`eigh`, and `solve` of many small systems. The targets are for a machine with a GPU and many cores."""

from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

import gpu_linalg as gl
from benchmarks import checks, peers
from benchmarks.bench import Bench
from benchmarks.data import Array
from benchmarks.results import Row

EIGH_ORDERS = (2048, 6000)
SYSTEMS, SYSTEM_ORDER = 100_000, 12
# SciPy's other two drivers take several times as long for all the eigenvectors.
_DRIVERS = ("evd", "evr")


def factorisations(bench: Bench) -> None:
    for n in map(bench.data.side, EIGH_ORDERS):
        bench.row(f"eigh {n}²", _eigh_row, n, needs_gpu=False)
    count = bench.data.rows(SYSTEMS)
    bench.row(f"solve, {count:,} systems of {SYSTEM_ORDER}", _solve_row, count, needs_gpu=False)


def _eigh_row(bench: Bench, row: Row, n: int) -> None:
    [noise] = bench.data.arrays((n, n))
    a = noise + noise.T
    probe = np.random.default_rng(2).standard_normal(n)
    probe /= checks.norm(probe)

    def check(pair: Any) -> None:
        w, v = pair
        if (np.diff(w) < 0).any():
            raise checks.WrongResultError("the eigenvalues do not ascend")
        checks.require_small(a @ (v @ probe) - v @ (w * probe), checks.rounding_bound(n, checks.norm(a)))
        checks.require_small(v.T @ (v @ probe) - probe, checks.rounding_bound(n, n))

    bench.library(row, lambda: gl.eigh(a), check, "auto")
    names = [f"SciPy {driver}" for driver in _DRIVERS]
    for name, driver in zip(names, _DRIVERS, strict=True):
        bench.cpu_peer(row, name, partial(scipy.linalg.eigh, a, driver=driver), check, scratch=3 * a.nbytes)
    row.compare(*names, at_least=8)
    if not bench.why_no_gpu:
        bench.gpu_peer(row, "CuPy", lambda: partial(_eigh_through_cupy, a), check)
    row.compare("CuPy", at_least=1)


def _eigh_through_cupy(a: Array) -> tuple[Array, ...]:
    cupy = peers.load("cupy")
    return tuple(cupy.asnumpy(each, order="A") for each in cupy.linalg.eigh(*peers.upload(a)))


def _solve_row(bench: Bench, row: Row, count: int) -> None:
    a, b = bench.data.arrays((count, SYSTEM_ORDER, SYSTEM_ORDER), (count, SYSTEM_ORDER, 1))

    def check(x: Array) -> None:
        # Each system is held to its own size, since a few are nearly singular.
        sizes = np.linalg.norm(a, axis=(1, 2), keepdims=True) * np.linalg.norm(x, axis=(1, 2), keepdims=True)
        checks.require_small(np.abs((a @ x - b) / sizes).max(keepdims=True), checks.rounding_bound(SYSTEM_ORDER, 1))

    bench.library(row, lambda: gl.solve(a, b), check, "auto")
    # NumPy's other form, inv(a) @ b, does four times the arithmetic.
    bench.cpu_peer(row, "NumPy", lambda: np.linalg.solve(a, b), check)
    row.compare("NumPy", at_least=5)
