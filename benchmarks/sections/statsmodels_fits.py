"""statsmodels' fits from NumPy arrays, construction and `bse` counted: its own, ours on the CPU and on the GPU."""

import time
from typing import Any

import numpy as np

import gpu_linalg as gl
from benchmarks import peers
from benchmarks.bench import Bench, Mode
from benchmarks.checks import WrongResultError
from benchmarks.data import Array, label
from benchmarks.results import LIBRARY, Figure, Row, Timing
from benchmarks.timing import settle

ROWS, COLUMNS = 1_000_000, 128
PEER, ON_THE_CPU = "statsmodels", "gpu_linalg on the CPU"
TOLERANCE = 1e-8
MODELS = {"OLS": "OLS", "Logit": "Logit", "GLM": "Poisson GLM"}


def statsmodels_fits(bench: Bench) -> None:
    shape = (max(bench.data.rows(ROWS), 20 * COLUMNS), COLUMNS)
    for name, title in MODELS.items():
        bench.row(f"{title}, {label(shape)}", _row, name, shape, needs_gpu=False)


def _row(bench: Bench, row: Row, name: str, shape: tuple[int, int]) -> None:
    theirs = peers.load("statsmodels.api")
    import gpu_linalg.statsmodels as ours

    y, x = _problem(name, shape)
    keywords = {"family": theirs.families.Poisson()} if name == "GLM" else {}
    options = {"disp": 0} if name == "Logit" else {}

    def fit(module: Any) -> Array:
        results = getattr(module, name)(y, x, **keywords).fit(**options)
        return np.array([results.params, results.bse])

    answers: list[Array] = []
    # Without a GPU, the library's own column is the CPU's.
    on_the_cpu = LIBRARY if bench.why_no_gpu else ON_THE_CPU
    columns: dict[str, Mode] = {on_the_cpu: "cpu"} | ({} if bench.why_no_gpu else {LIBRARY: "gpu"})
    for column, mode in columns.items():
        with gl.diagnostics.capture() as records:
            bench.library(row, lambda: fit(ours), answers.append, mode, name=column, exempt=("fit",))
        row.errors += sorted({record.kernel for record in records if record.op == "fit"})

    if bench.with_peers:
        settle()
        start = time.perf_counter()
        expected = fit(theirs)
        row.timings[PEER] = Timing(time.perf_counter() - start, 1)
        gap = (np.abs(np.array(answers) - expected) / np.abs(expected).max(axis=1, keepdims=True)).max()
        if not gap <= TOLERANCE:
            raise WrongResultError(f"the coefficients or standard errors differ from statsmodels' by {gap:.3g}")
        row.notes.append(f"coefficients and standard errors within {gap:.1g} of statsmodels'")
    gain = row.timings[PEER].seconds / row.timings[on_the_cpu].seconds if PEER in row.timings else None
    row.figures.append(Figure(f"on the CPU against {PEER}", gain, at_least=8))
    if not bench.why_no_gpu:
        row.compare(PEER, at_least=50)


def _problem(name: str, shape: tuple[int, int]) -> tuple[Array, Array]:
    rng = np.random.default_rng(3)
    x = rng.standard_normal(shape)
    x[:, 0] = 1
    eta = x @ rng.normal(scale=0.3 / np.sqrt(shape[1]), size=shape[1])
    y = rng.normal(eta) if name == "OLS" else rng.logistic(eta) > 0 if name == "Logit" else rng.poisson(np.exp(eta))
    return y.astype(float), x
