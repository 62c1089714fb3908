"""A resident matrix of genotypes times a vector, beside the same numbers held as float64."""

import contextlib
from collections.abc import Callable
from functools import cache, partial

import numpy as np

import gpu_linalg as gl
from benchmarks import checks
from benchmarks.bench import Bench
from benchmarks.data import Array
from benchmarks.results import LIBRARY, Row

ROWS, COLUMNS = 1_000_000, 256
AS_FLOATS = "held as float64"

Genotypes = tuple[Array, dict[str, gl.Resident]]


def small_integers(bench: Bench) -> None:
    rows = bench.data.rows(ROWS)

    @cache
    def genotypes() -> Genotypes:
        """A period that is prime spares drawing every entry."""
        x = np.resize(np.random.default_rng(0).integers(3, size=1_000_003, dtype=np.int8), (rows, COLUMNS))
        with gl.policy_context(mode="gpu"):
            integers = stack.enter_context(gl.asarray(x))
            floats = stack.enter_context(integers.astype(np.float64))  # on the device, where that takes no time
        return x, {AS_FLOATS: floats, LIBRARY: integers}

    with contextlib.ExitStack() as stack:
        for name, transposed in (("X @ beta", False), ("X.T @ v", True)):
            bench.row(f"{name}, {rows:,} × {COLUMNS} int8", _row, genotypes, transposed)


def _row(bench: Bench, row: Row, genotypes: Callable[[], Genotypes], transposed: bool) -> None:
    """The vector holds whole numbers, so the result is exact."""
    x, held = genotypes()
    matrix = x.T if transposed else x
    vector = np.random.default_rng(1).integers(-4, 5, matrix.shape[1], dtype=np.int32)
    expected = np.einsum("ij,j->i", matrix, vector)

    def check(result: Array) -> None:
        checks.require_small(result - expected, 0.0)

    for name, own in held.items():
        with gl.policy_context(mode="gpu"), gl.resident(vector, dtype=float) as factor, gl.empty(len(matrix)) as out:
            bench.library(row, partial(_finished, own.T if transposed else own, factor, out), check, "gpu", name=name)
    row.compare(AS_FLOATS, at_least=1.0)


def _finished(matrix: gl.Resident, vector: gl.Resident, out: gl.Resident) -> gl.Resident:
    gl.matmul(matrix, vector, out=out)
    gl.synchronize()
    return out
