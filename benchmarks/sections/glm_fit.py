"""`gl.glm` against glum on the insurance table. Building the design, the upload and our standard errors are counted."""

from functools import partial
from typing import Any

import numpy as np

import gpu_linalg as gl
from benchmarks import insurance, peers
from benchmarks.bench import Bench, Mode
from benchmarks.data import Array
from benchmarks.results import Row

TARGETS: dict[Mode, float] = {"cpu": 3, "auto": 25}
# Of the objective's gradient for each row. glum stops by its own default rule, which is looser than ours.
GLUM_TOLERANCE = 1e-4


def glm_fit(bench: Bench) -> None:
    rows = bench.data.rows(insurance.ROWS)
    table = insurance.table(rows)
    y = insurance.counts_for(table)
    name = f"insurance table, {rows:,} × {insurance.COLUMNS:,}"
    bench.row(f"{name}, on the CPU", _row, table, y, "cpu", needs_gpu=False)
    bench.row(f"{name}, on the GPU", _row, table, y, "auto")


def _row(bench: Bench, row: Row, table: Any, y: Array, mode: Mode) -> None:
    penalty, check = insurance.penalty_for(len(y)), partial(insurance.check_optimum, table, y)

    def ours() -> Array:
        return gl.glm(gl.design(table, intercept=True), y, "poisson", penalty=penalty).coef

    def theirs() -> Array:
        model = peers.load("glum").GeneralizedLinearRegressor(family="poisson", alpha=insurance.ALPHA).fit(table, y)
        return np.append(model.intercept_, model.coef_)

    # The p × p systems go wherever the policy finds them quicker.
    bench.library(row, ours, check, mode, route="cpu" if mode == "cpu" else "gpu", exempt=("potrf", "potrs", "potri"))
    bench.cpu_peer(row, "glum", theirs, lambda coef: check(coef, GLUM_TOLERANCE), work="glm on the insurance table")
    row.compare("glum", at_least=TARGETS[mode])
