"""glum's Poisson fit against the same fit through the subclass, from NumPy arrays or a table, the upload counted."""

import logging
import time
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

import gpu_linalg as gl
from benchmarks import insurance, peers
from benchmarks.bench import Bench, Readings
from benchmarks.checks import WrongResultError
from benchmarks.data import LARGEST_SHAPE, ORDERS, Array, Order, label
from benchmarks.results import LIBRARY, Row, Timing
from benchmarks.timing import settle

RUNS = 3
TOLERANCE = 1e-8


class Fit(NamedTuple):
    seconds: float
    model: Any
    records: list[gl.Record]
    upload_seconds: float


def glum_fit(bench: Bench) -> None:
    n, p = LARGEST_SHAPE
    shape = (max(bench.data.rows(n), 20 * p), p)
    for order in ORDERS:
        bench.row(label(shape, order), _row, shape, order)


def glum_design(bench: Bench) -> None:
    rows = bench.data.rows(insurance.ROWS)
    bench.row(f"insurance table, {rows:,} × {insurance.COLUMNS:,}", _insurance_row, rows)


def _row(bench: Bench, row: Row, shape: tuple[int, int], order: Order) -> None:
    [x] = bench.data.arrays(shape, order=order)
    rng = np.random.default_rng(3)
    y = rng.poisson(np.exp(x @ rng.normal(scale=0.3 / np.sqrt(shape[1]), size=shape[1]))).astype(float)
    _compare_fits(bench, row, x, y, at_least=8)


def _insurance_row(bench: Bench, row: Row, rows: int) -> None:
    table = insurance.table(rows)
    _compare_fits(bench, row, table, insurance.counts_for(table), at_least=3, alpha=insurance.ALPHA)


def _compare_fits(bench: Bench, row: Row, x: Any, y: Array, *, at_least: float, alpha: float | None = None) -> None:
    glum = peers.load("glum")
    from gpu_linalg.glum import GeneralizedLinearRegressor

    fits: list[Fit] = []

    def trial() -> Readings:
        fits.append(_timed_fit(GeneralizedLinearRegressor, x, y, alpha))
        return {row.name: fits[-1].seconds}

    trial()  # the first compiles kernels and fills pools
    bench.in_turn(trial)
    while len(fits) < RUNS:
        trial()
    median = sorted(fits, key=lambda fit: fit.seconds)[len(fits) // 2]
    row.timings[LIBRARY] = Timing(median.seconds, len(fits))
    row.notes += ["runs " + ", ".join(str(Timing(fit.seconds, 1)) for fit in fits), _breakdown(median)]
    records = [record for fit in fits for record in fit.records]
    row.route = " and ".join(sorted({r.route for r in records})) + (", simulated" * any(r.simulated for r in records))
    if {record.route for record in records} != {"gpu"}:
        row.errors.append(f"not every call ran on the GPU: {dict(Counter(record.reason for record in records))}")
    row.errors += sorted({fault for record in records for fault in record.faults})

    if bench.with_peers:
        peer = _timed_fit(glum.GeneralizedLinearRegressor, x, y, alpha)
        row.timings["glum"] = Timing(peer.seconds, 1)
        gap = np.abs([_coefficients(fit) - _coefficients(peer) for fit in fits]).max()
        if not gap <= TOLERANCE:
            raise WrongResultError(f"the coefficients differ from glum's by {gap:.3g}")
        row.notes.append(f"coefficients within {gap:.1g} of glum's")
    row.compare("glum", at_least=at_least)


class _UploadClock(logging.Handler):
    """The upload is an event in the log, not a record."""

    seconds = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if (event := getattr(record, "event", {})).get("kind") == "upload":
            self.seconds += event["elapsed"]


def _timed_fit(estimator: Any, x: Any, y: Array, alpha: float | None) -> Fit:
    logger, clock = logging.getLogger("gpu_linalg"), _UploadClock()
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(clock)
    settle()
    try:
        with gl.diagnostics.capture() as records:
            start = time.perf_counter()
            model = estimator(family="poisson", alpha=alpha).fit(x, y)
            return Fit(time.perf_counter() - start, model, records, clock.seconds)
    finally:
        logger.removeHandler(clock)
        logger.setLevel(level)


def _coefficients(fit: Fit) -> Array:
    return np.append(fit.model.coef_, fit.model.intercept_)


def _breakdown(fit: Fit) -> str:
    parts = {"upload": fit.upload_seconds}
    for op, count in Counter(record.op for record in fit.records).items():
        parts[f"{count} {op}"] = sum(record.elapsed for record in fit.records if record.op == op)
    parts["glum's solves"] = sum(step["inner_solver_runtime"] or 0 for step in fit.model.diagnostics_)
    parts["the rest of glum on the host"] = fit.seconds - sum(parts.values())
    return f"{fit.model.n_iter_} steps: " + ", ".join(f"{name} {Timing(time, 1)}" for name, time in parts.items())
