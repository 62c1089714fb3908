"""A Poisson fit that keeps only X on the GPU, so that its vectors cross the link at every step."""

from collections.abc import Callable

import numpy as np

import gpu_linalg as gl
from benchmarks import checks
from benchmarks.bench import Bench
from benchmarks.data import LARGEST_SHAPE, Array, label
from benchmarks.readme import STEPS, counts_for
from benchmarks.results import Row


def resident_fit(bench: Bench) -> None:
    n, p = LARGEST_SHAPE
    shape = (max(bench.data.rows(n), 20 * p), p)  # with fewer rows the fit would not converge in time
    for name, fit in (("new vectors", _plain_fit), ("one vector reused", _tuned_fit)):
        bench.row(f"{label(shape)}, {STEPS} steps, {name}", _row, shape, fit)


def _row(bench: Bench, row: Row, shape: tuple[int, int], fit: Callable[[Array, Array], Array]) -> None:
    [x] = bench.data.arrays(shape)
    y = counts_for(x).astype(float)
    bench.library(row, lambda: fit(x, y), checks.poisson_optimum(x, y), "auto", route="gpu", exempt=("potrf", "potrs"))


def _plain_fit(x: Array, y: Array) -> Array:
    beta = np.zeros(x.shape[1])
    with gl.resident(x) as X:
        for _ in range(STEPS):
            mu = np.exp(X @ beta)
            beta += np.linalg.solve(gl.gram(X, mu), X.T @ (y - mu))
    return beta


def _tuned_fit(x: Array, y: Array) -> Array:
    """Reuses its vector, as CuPy's pool does, and leaves no BLAS threads spinning beside the transfers."""
    beta, mu = np.zeros(x.shape[1]), np.empty(len(x))
    with gl.resident(x) as X:
        for _ in range(STEPS):
            np.exp(gl.matmul(X, beta, out=mu), out=mu)
            factor = gl.cho_factor(gl.gram(X, mu))
            beta += gl.cho_solve(factor, X.T @ np.subtract(y, mu, out=mu))
    return beta
