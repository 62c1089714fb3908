"""A table like an insurer's: a few numbers, and many factors whose levels are skewed."""

from typing import Any

import numpy as np

import gpu_linalg as gl
from benchmarks import peers
from benchmarks.checks import WrongResultError
from benchmarks.data import Array

ROWS = 10_000_000
NUMERIC_COLUMNS = 10
LEVELS = (2, 2, 3, 4, 5, 6, 8, 10, 12, 20, 25, 50, 100, 300, 1000)
COLUMNS = NUMERIC_COLUMNS + sum(LEVELS)
ALPHA = 1e-4  # glum's name for the strength of the ridge penalty


def table(rows: int) -> Any:
    pandas, rng = peers.load("pandas"), np.random.default_rng(0)
    columns: dict[str, Any] = {f"x{j}": rng.standard_normal(rows) for j in range(NUMERIC_COLUMNS)}
    for j, levels in enumerate(LEVELS):
        codes = (levels * rng.random(rows) ** 2).astype(np.int16)
        columns[f"f{j}"] = pandas.Categorical.from_codes(codes, [f"level {level}" for level in range(levels)])
    return pandas.DataFrame(columns)


def counts_for(table: Any) -> Array:
    rng = np.random.default_rng(3)
    with gl.policy_context(mode="cpu"):
        return rng.poisson(np.exp(gl.design(table) @ rng.normal(scale=0.1, size=COLUMNS) - 1)).astype(float)


def penalty_for(rows: int) -> Array:
    """glum minimises the mean half deviance plus half of alpha times the squares, and spares the intercept."""
    return np.append(0, np.full(COLUMNS, ALPHA * rows))


def check_optimum(table: Any, counts: Array, coef: Array, tolerance: float = 1e-9) -> None:
    """Of the penalised Poisson fit, by its gradient for each row."""
    with gl.policy_context(mode="cpu"):
        x = gl.design(table, intercept=True)
        slope = np.abs(x.T @ (counts - np.exp(x @ coef)) - penalty_for(len(table)) * coef).max() / len(table)
    if not slope <= tolerance:
        raise WrongResultError(f"the gradient at the coefficients is {slope:.3g} for each row")
