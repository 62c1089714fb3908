"""Designs of factors, smooths and sparse columns, against tabmat and against their own dense form."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse

import gpu_linalg as gl
from benchmarks import insurance, peers, pinning
from benchmarks.bench import Bench, Mode
from benchmarks.checks import Check
from benchmarks.data import Array, Data, label
from benchmarks.design_checks import Coded, Reference
from benchmarks.results import LIBRARY, Figure, Row
from benchmarks.timing import traced

PRODUCTS = ("gram", "Xβ", "Xᵀv")
SMOOTHS, SMOOTH_ROWS, DISTINCT_VALUES, FUNCTIONS = 8, 10_000_000, 256, 20
# Rows, dense columns and factors of 1,000 levels, as in tabmat's own benchmarks.
TABMAT_SHAPES = {"two factors": (1_000_000, 0, 2), "5 dense columns and two factors": (3_000_000, 5, 2)}
TABMAT_LEVELS, TABMAT_SPARSE = 1000, (400_000, 100, 0.01)
_DENSE_PIECE = 2**16


class Insurance:
    """The table, and whatever rows have needed of it so far."""

    def __init__(self, data: Data, table: Any = None) -> None:
        self.table = insurance.table(data.rows(insurance.ROWS)) if table is None else table
        self.name = f"insurance, {label((len(self.table), insurance.COLUMNS))}"
        self.design = gl.design(self.table)
        self.weights, self.beta = data.weights(len(self.table)), data.weights(insurance.COLUMNS) - 1
        self.check = cache(self._check)
        self.tabmat: Any = None

    @cached_property
    def _reference(self) -> Reference:
        numbers, factors = (
            self.table.iloc[:, : insurance.NUMERIC_COLUMNS],
            self.table.columns[insurance.NUMERIC_COLUMNS :],
        )
        codes = [self.table[name].cat.codes.to_numpy() for name in factors]
        return Reference([numbers.to_numpy(), *map(Coded, codes, insurance.LEVELS)])

    def _check(self, product: str) -> Check:
        if product == "Xβ":
            return self._reference.product(self.beta)
        return (self._reference.gram if product == "gram" else self._reference.transposed_product)(self.weights)

    def in_tabmat(self) -> Any:
        self.tabmat = peers.load("tabmat").from_df(self.table)
        return self.tabmat


def designs(bench: Bench) -> None:
    if bench.with_peers:
        peers.import_early("tabmat")
    _insurance_rows(bench)
    for name, shape in TABMAT_SHAPES.items():
        bench.row(f"tabmat's {name}, {bench.data.rows(shape[0]):,} rows", _factors_row, *shape, needs_gpu=False)
    shape = bench.data.rows(TABMAT_SPARSE[0]), TABMAT_SPARSE[1]
    bench.row(f"tabmat's sparse {label(shape)} at 1%", _sparse_row, shape, needs_gpu=False)
    smooths = Smooths(bench.data)
    for mode, target in (("cpu", 3), ("gpu", 10)):
        name = f"{SMOOTHS} smooths, {label(smooths.design.shape)}, gram, {mode}"
        bench.row(name, _smooths_row, smooths, mode, target, needs_gpu=mode == "gpu")


def on_two_cores(bench: Bench) -> None:
    if bench.with_peers:
        peers.import_early("tabmat")
    case = Insurance(bench.data)
    for product in PRODUCTS:
        bench.row(f"{case.name}, {product}", _pinned_row, case, product, needs_gpu=False)


def _insurance_rows(bench: Bench) -> None:
    case = Insurance(bench.data)
    bench.row(f"{case.name}, building", _building_row, case, needs_gpu=False)
    rows = {
        ("cpu", product): bench.row(f"{case.name}, {product}, cpu", _cpu_row, case, product, needs_gpu=False)
        for product in PRODUCTS
    }
    with gl.policy_context(mode="cpu" if bench.why_no_gpu else "gpu"), gl.asarray(case.design) as x:
        for product in PRODUCTS:
            rows["gpu", product] = bench.row(f"{case.name}, {product}, resident", _resident_row, case, x, product, 100)
    with gl.policy_context(mode="cpu" if bench.why_no_gpu else "gpu", deterministic=True), gl.asarray(case.design) as x:
        bench.row(f"{case.name}, gram, resident, deterministic", _resident_row, case, x, "gram", 30)
    tenth = Insurance(bench.data, case.table.iloc[: len(case.table) // 10])
    for mode in ("cpu", "gpu"):
        name = f"gram from {tenth.name}, {'cpu' if mode == 'cpu' else 'resident'}"
        bench.row(name, _scaling_row, tenth, mode, rows[mode, "gram"], needs_gpu=mode == "gpu")


def _building_row(bench: Bench, row: Row, case: Insurance) -> None:
    design = bench.measure(row, LIBRARY, partial(gl.design, case.table), warm_up=False)
    with gl.policy_context(mode="cpu"):
        case.check("Xβ")(design @ case.beta)
    bench.cpu_peer(row, "tabmat", case.in_tabmat, lambda _: case.check("Xβ")(case.tabmat.matvec(case.beta)))
    row.compare("tabmat", at_least=5)
    peak = traced(partial(gl.design, case.table))[1]
    row.figures.append(Figure("peak memory against the frame's", peak / case.table.memory_usage().sum(), at_most=1))


def _call(product: str, x: Any, weights: Any, beta: Any) -> Callable[[], Any]:
    calls = {"gram": (gl.gram, x, weights), "Xβ": (gl.matmul, x, beta), "Xᵀv": (gl.matmul, x.T, weights)}
    return partial(*calls[product])


def _against_tabmat(bench: Bench, row: Row, case: Insurance, product: str, target: float) -> None:
    if bench.with_peers:
        matrix = case.in_tabmat() if case.tabmat is None else case.tabmat
        method = {"gram": matrix.sandwich, "Xβ": matrix.matvec, "Xᵀv": matrix.transpose_matvec}[product]
        call = partial(method, case.beta if product == "Xβ" else case.weights)
        bench.cpu_peer(row, "tabmat", call, case.check(product), work=f"{case.name} {product}")
    row.compare("tabmat", at_least=target)


def _cpu_row(bench: Bench, row: Row, case: Insurance, product: str) -> None:
    bench.library(row, _call(product, case.design, case.weights, case.beta), case.check(product), "cpu")
    _against_tabmat(bench, row, case, product, 4 if product == "gram" else 1)


def _pinned_row(bench: Bench, row: Row, case: Insurance, product: str) -> None:
    _cpu_row(bench, row, case, product)
    pinning.check(row)


def _resident_row(bench: Bench, row: Row, case: Insurance, x: Any, product: str, target: float) -> None:
    _time_resident(bench, row, case, x, product)
    _against_tabmat(bench, row, case, product, target)


def _time_resident(bench: Bench, row: Row, case: Insurance, x: Any, product: str) -> None:
    """Xβ stays on the device, and the other results come to NumPy."""
    with gl.resident(case.weights) as weights, gl.resident(case.beta) as beta:
        queue = _call(product, x, weights, beta)

        def call() -> Any:
            result = queue()
            gl.synchronize()
            return result

        bench.library(row, call, case.check(product), "gpu")


def _scaling_row(bench: Bench, row: Row, tenth: Insurance, mode: Mode, whole: Row) -> None:
    if mode == "cpu":
        bench.library(row, partial(gl.gram, tenth.design, tenth.weights), tenth.check("gram"), "cpu")
    else:
        with gl.policy_context(mode="gpu"), gl.asarray(tenth.design) as x:
            _time_resident(bench, row, tenth, x, "gram")
    growth = whole.timings[LIBRARY].seconds / row.timings[LIBRARY].seconds
    row.figures.append(Figure("time for ten times the rows", growth, at_most=12))


def _factors_row(bench: Bench, row: Row, rows: int, columns: int, factors: int) -> None:
    n, random = bench.data.rows(rows), np.random.default_rng(0)
    dense = bench.data.arrays((n, columns)) if columns else []
    codes = [random.integers(TABMAT_LEVELS, size=n, dtype=np.int32) for _ in range(factors)]
    x = gl.hstack([*dense, *[gl.factor(each, levels=range(TABMAT_LEVELS)) for each in codes]])

    def theirs(tabmat: Any) -> Any:
        categorical = [tabmat.CategoricalMatrix(each, categories=np.arange(TABMAT_LEVELS)) for each in codes]
        return tabmat.SplitMatrix([*map(tabmat.DenseMatrix, dense), *categorical])

    _automatic_gram(bench, row, x, Reference([*dense, *[Coded(each, TABMAT_LEVELS) for each in codes]]), theirs)


def _sparse_row(bench: Bench, row: Row, shape: tuple[int, int]) -> None:
    matrix = scipy.sparse.random(*shape, TABMAT_SPARSE[2], "csc", None, np.random.default_rng(0))
    _automatic_gram(bench, row, gl.design(matrix), Reference([matrix]), lambda tabmat: tabmat.SparseMatrix(matrix))


def _automatic_gram(bench: Bench, row: Row, x: Any, reference: Reference, theirs: Callable[[Any], Any]) -> None:
    weights = bench.data.weights(len(x))
    check = reference.gram(weights)
    bench.library(row, partial(gl.gram, x, weights), check, "auto")
    if bench.with_peers:
        call = partial(theirs(peers.load("tabmat")).sandwich, weights)
        call()  # it converts and keeps some of its blocks
        bench.cpu_peer(row, "tabmat", call, check)
    row.compare("tabmat", at_least=1)


class Smooths:
    def __init__(self, data: Data) -> None:
        n, random = data.rows(SMOOTH_ROWS), np.random.default_rng(0)
        self._bases = random.random((SMOOTHS, DISTINCT_VALUES, FUNCTIONS))
        self._indices = random.integers(DISTINCT_VALUES, size=(SMOOTHS, n), dtype=np.uint8)
        self.design, self.weights = gl.hstack(list(map(gl.indexed, self._bases, self._indices))), data.weights(n)
        blocks = [Coded(index, DISTINCT_VALUES, basis) for basis, index in zip(self._bases, self._indices, strict=True)]
        self.check = Reference(blocks).gram(self.weights)

    @cached_property
    def dense(self) -> Array:
        """Filled on threads, since it takes 12.8 GB."""
        n, stacked = len(self.weights), self._bases.reshape(-1, FUNCTIONS)
        dense = np.empty((n, SMOOTHS, FUNCTIONS))

        def fill(start: int) -> None:
            rows = slice(start, start + _DENSE_PIECE)
            stacked.take(self._indices[:, rows].T + DISTINCT_VALUES * np.arange(SMOOTHS), 0, dense[rows], "clip")

        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, range(0, n, _DENSE_PIECE)))
        return dense.reshape(n, -1)


def _smooths_row(bench: Bench, row: Row, smooths: Smooths, mode: Mode, target: float) -> None:
    dense = partial(gl.gram, smooths.dense, smooths.weights)
    bench.library(row, dense, smooths.check, mode, name="its dense form")
    bench.library(row, partial(gl.gram, smooths.design, smooths.weights), smooths.check, mode)
    row.compare("its dense form", at_least=target)
