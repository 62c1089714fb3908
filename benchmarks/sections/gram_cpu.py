"""XᵀWX on the CPU route, on all cores and on two."""

import copy
import statistics

import numpy as np

import gpu_linalg as gl
from benchmarks import checks, peers, pinning
from benchmarks.bench import Bench
from benchmarks.data import GRAM_SHAPES, ORDERS, Array, Order, label
from benchmarks.results import Figure, Row

SHAPES = (*GRAM_SHAPES, (3_000_001, 45), (600_000, 24))


def all_cores(bench: Bench) -> None:
    _every_shape(bench, two_cores=False)


def two_cores(bench: Bench) -> None:
    _every_shape(bench, two_cores=True)


def time_numpy(bench: Bench, row: Row, x: Array, w: Array, check: checks.Check) -> None:
    work = f"gram {x.shape} {x.strides}"
    bench.cpu_peer(row, "NumPy", lambda: x.T @ (w[:, None] * x), check, scratch=x.nbytes, work=work)


def _every_shape(bench: Bench, *, two_cores: bool) -> None:
    if bench.with_peers:
        peers.import_early("tabmat")
    shapes = [(bench.data.rows(n // 4 if two_cores else n), p) for n, p in SHAPES]
    rows = [
        bench.row(label(shape, order), _row, shape, order, two_cores, needs_gpu=False)
        for shape in shapes
        for order in ORDERS
    ]
    ratios = [ratio for row in rows if not row.errors and (ratio := row.speedup("tabmat"))]
    mean = statistics.geometric_mean(ratios) if len(ratios) == len(rows) else None
    bench.report(Row(bench.section, "geometric mean", figures=[Figure("against tabmat", mean, at_least=1.5)]))
    for shape in shapes:
        bench.row(f"{label(shape, 'C')}, inside a fit", _inside_a_fit, shape, two_cores, needs_gpu=False)


def _row(bench: Bench, row: Row, shape: tuple[int, int], order: Order, two_cores: bool) -> None:
    [x], w = bench.data.arrays(shape, order=order), bench.data.weights(shape[0])
    check = checks.product(x.T, x, w)
    bench.library(row, lambda: gl.gram(x, w), check, "cpu")
    bench.cpu_peer(row, "tabmat", lambda: peers.load("tabmat").DenseMatrix(x).sandwich(w), check)
    time_numpy(bench, row, x, w, check)
    row.compare("tabmat", at_least=1.2)
    row.compare("NumPy", at_least=1.5)
    if two_cores:
        row.notes.append("a quarter of the rows")
        pinning.check(row)
    elif shape[1] >= 512 and order == "C":  # narrower, the time goes to the temporary and syrk saves little
        bench.cpu_peer(row, "NumPy √w", lambda: _root_gram(x, w), check, scratch=x.nbytes)
        row.compare("NumPy √w")


def _inside_a_fit(bench: Bench, row: Row, shape: tuple[int, int], two_cores: bool) -> None:
    """Each call follows NumPy's Xβ, whose threads then spin for a while."""
    [x], w, beta = bench.data.arrays(shape, order="C"), bench.data.weights(shape[0]), np.ones(shape[1])
    check = checks.product(x.T, x, w)
    bench = copy.copy(bench)
    bench.before = lambda: x @ beta
    bench.library(row, lambda: gl.gram(x, w), check, "cpu")
    bench.cpu_peer(row, "tabmat", lambda: peers.load("tabmat").DenseMatrix(x).sandwich(w), check)
    row.compare("tabmat", at_least=1.2)
    if two_cores:
        pinning.check(row)


def _root_gram(x: Array, w: Array) -> Array:
    scaled = np.sqrt(w)[:, None] * x
    return scaled.T @ scaled  # NumPy sees the shared operand and calls syrk
