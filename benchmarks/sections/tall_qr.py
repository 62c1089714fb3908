"""QR of a tall matrix on the CPU."""

from typing import Any

import numpy as np

import gpu_linalg as gl
from benchmarks import checks
from benchmarks.bench import Bench
from benchmarks.data import ORDERS, Array, Order, label
from benchmarks.results import Figure, Row
from benchmarks.timing import traced

ROWS, COLUMNS = 1_000_000, 128


def tall_qr(bench: Bench) -> None:
    shape = max(bench.data.rows(ROWS), 20 * COLUMNS), COLUMNS
    for order in ORDERS:
        bench.row(f"R of {label(shape, order)}", _triangle_row, shape, order, needs_gpu=False)
    bench.row(f"Q and R of {label(shape)}", _pair_row, shape, needs_gpu=False)


def _triangle_row(bench: Bench, row: Row, shape: tuple[int, int], order: Order) -> None:
    [x] = bench.data.arrays(shape, order=order)
    check_gram = checks.product(x.T, x)

    def check(r: Array) -> None:
        _require_triangular(r)
        check_gram(r.T @ r)

    bench.library(row, lambda: gl.qr(x, mode="r"), check, "cpu")
    bench.cpu_peer(row, "NumPy", lambda: np.linalg.qr(x, mode="r"), check, scratch=2 * x.nbytes)
    row.compare("NumPy", at_least=4)
    _, peak = traced(lambda: gl.qr(x, mode="r"))
    row.figures.append(Figure("peak of new host arrays, over the size of X", peak / x.nbytes, at_most=0.05))


def _pair_row(bench: Bench, row: Row, shape: tuple[int, int]) -> None:
    [x] = bench.data.arrays(shape)

    def check(pair: Any) -> None:
        q, r = pair
        _require_triangular(r)
        checks.product(q, r)(x)
        checks.product(q.T, q)(np.eye(shape[1]))

    bench.library(row, lambda: gl.qr(x), check, "cpu")
    bench.cpu_peer(row, "NumPy", lambda: np.linalg.qr(x), check, scratch=3 * x.nbytes)
    row.compare("NumPy", at_least=1)


def _require_triangular(r: Array) -> None:
    if np.tril(r, -1).any():
        raise checks.WrongResultError("R is not triangular")
