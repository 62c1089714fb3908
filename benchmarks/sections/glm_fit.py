"""`gl.glm` against glum on the insurance table. Building the design, the upload and our standard errors are counted."""

from typing import Any

import numpy as np

import gpu_linalg as gl
from benchmarks import insurance, peers
from benchmarks.bench import Bench, Mode
from benchmarks.checks import WrongResultError
from benchmarks.data import Array
from benchmarks.results import Row

ALPHA = 1e-4
TARGETS: dict[Mode, float] = {"cpu": 3, "auto": 25}
# Of the objective's gradient for each row. glum stops by its own default rule, which is looser than ours.
TOLERANCE, GLUM_TOLERANCE = 1e-9, 1e-4


def glm_fit(bench: Bench) -> None:
    rows = bench.data.rows(insurance.ROWS)
    table, rng = insurance.table(rows), np.random.default_rng(3)
    with gl.policy_context(mode="cpu"):
        y = rng.poisson(np.exp(gl.design(table) @ rng.normal(scale=0.1, size=insurance.COLUMNS) - 1)).astype(float)
    name = f"insurance table, {rows:,} × {insurance.COLUMNS:,}"
    bench.row(f"{name}, on the CPU", _row, table, y, "cpu", needs_gpu=False)
    bench.row(f"{name}, on the GPU", _row, table, y, "auto")


def _row(bench: Bench, row: Row, table: Any, y: Array, mode: Mode) -> None:
    # glum minimises the mean half deviance plus half of alpha times the squares, and spares the intercept.
    penalty = np.append(0, np.full(insurance.COLUMNS, ALPHA * len(y)))

    def ours() -> Array:
        return gl.glm(gl.design(table, intercept=True), y, "poisson", penalty=penalty).coef

    def theirs() -> Array:
        model = peers.load("glum").GeneralizedLinearRegressor(family="poisson", alpha=ALPHA).fit(table, y)
        return np.append(model.intercept_, model.coef_)

    def check(coef: Array, tolerance: float = TOLERANCE) -> None:
        with gl.policy_context(mode="cpu"):
            x = gl.design(table, intercept=True)
            slope = np.abs(x.T @ (y - np.exp(x @ coef)) - penalty * coef).max() / len(y)
        if not slope <= tolerance:
            raise WrongResultError(f"the gradient at the coefficients is {slope:.3g} for each row")

    # The p × p systems go wherever the policy finds them quicker.
    bench.library(row, ours, check, mode, route="cpu" if mode == "cpu" else "gpu", exempt=("potrf", "potrs", "potri"))
    bench.cpu_peer(row, "glum", theirs, lambda coef: check(coef, GLUM_TOLERANCE), work="glm on the insurance table")
    row.compare("glum", at_least=TARGETS[mode])
