"""The calls inside a fit's loop, with X and the weights resident, as a user writes them."""

from collections.abc import Callable
from typing import Any

import gpu_linalg as gl
from benchmarks import checks, peers
from benchmarks.bench import Bench
from benchmarks.data import label
from benchmarks.results import Row

_SMALL = ((10_000, 32), (200_000, 50))
_LARGE = ((3_000_001, 45), (300_000, 700))
# At most one and a half times CuPy's time.
_SMALL_TARGET, _LARGE_TARGET = 1 / 1.5, 1.7


def warm_calls(bench: Bench) -> None:
    for shape in _SMALL:
        bench.row(f"gram {label(shape)}, to NumPy", _gram_row, shape, _SMALL_TARGET)
        bench.row(f"X.T @ W {label(shape)}, to NumPy", _score_row, shape)
        bench.row(f"X @ b {label(shape)}, b from NumPy, result resident", _predictor_row, shape)
    for n, p in _LARGE:
        shape = (bench.data.rows(n), p)
        bench.row(f"gram {label(shape)}, to NumPy", _gram_row, shape, _LARGE_TARGET)


def _gram_row(bench: Bench, row: Row, shape: tuple[int, int], target: float) -> None:
    [x], w = bench.data.arrays(shape), bench.data.weights(shape[0])
    check = checks.product(x.T, x, w)
    with gl.policy_context(mode="gpu"), gl.resident(x) as X, gl.resident(w) as W:
        bench.library(row, lambda: gl.gram(X, W), check, "gpu")

    def cupy() -> Callable[[], Any]:
        xd, wd = peers.upload(x, w)
        name = peers.fastest_weighted_form(xd, xd, wd)
        row.notes.append(f"CuPy ran {name}")
        form = peers.WEIGHTED_FORMS[name]
        return lambda: form(xd, xd, wd).get(order="A")

    bench.gpu_peer(row, "CuPy", cupy, check)
    row.compare("CuPy", at_least=target)


def _score_row(bench: Bench, row: Row, shape: tuple[int, int]) -> None:
    [x], w = bench.data.arrays(shape), bench.data.weights(shape[0])
    check = checks.product(x.T, w)
    with gl.policy_context(mode="gpu"), gl.resident(x) as X, gl.resident(w) as W:
        bench.library(row, lambda: X.T @ W, check, "gpu")

    def cupy() -> Callable[[], Any]:
        xd, wd = peers.upload(x, w)
        return lambda: (xd.T @ wd).get()

    bench.gpu_peer(row, "CuPy", cupy, check)
    row.compare("CuPy", at_least=_SMALL_TARGET)


def _predictor_row(bench: Bench, row: Row, shape: tuple[int, int]) -> None:
    """Both sides wait for the device, or only the queueing would be timed."""
    x, b = bench.data.arrays(shape, shape[1:])
    check = checks.product(x, b)
    with gl.policy_context(mode="gpu"), gl.resident(x) as X, gl.empty(len(x)) as eta:

        def call() -> gl.Resident:
            gl.matmul(X, b, out=eta)
            gl.synchronize()
            return eta

        bench.library(row, call, check, "gpu")

    def cupy() -> Callable[[], Any]:
        cupy, [xd] = peers.load("cupy"), peers.upload(x)
        eta = cupy.empty(len(x))
        return peers.synchronised(lambda: cupy.matmul(xd, cupy.asarray(b), out=eta))

    bench.gpu_peer(row, "CuPy", cupy, check)
    row.compare("CuPy", at_least=_SMALL_TARGET)
