"""Fit a Poisson regression by iteratively reweighted least squares, then show what ran where and why.

By default the model explains doctor visits in the RAND Health Insurance Experiment: public-domain data collected by the
RAND Corporation, in the subset that statsmodels ships, after Cameron and Trivedi, Microeconometrics (2005).
With --rows or --columns it fits synthetic data; 2,000,000 by 256 is big enough for a GPU.
"""

import argparse
import sys
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

import gpu_linalg as gl

Floats = NDArray[np.float64]
MAX_STEPS = 50


def fit(x: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Return the coefficients and their standard errors. The first column of `x` is the intercept."""
    X, y = gl.asarray(x), gl.asarray(counts)  # uploaded at most once
    beta = np.zeros(X.shape[1])
    beta[0] = np.log(counts.mean())
    for _ in range(MAX_STEPS):
        mu = np.exp(X @ beta)  # a value for each row: stays with the rows
        information = gl.gram(X, mu)  # summed over the rows: NumPy
        step = np.linalg.solve(information, X.T @ (y - mu))
        beta += step
        if np.abs(step).max() < 1e-10:
            return beta, np.sqrt(np.diag(np.linalg.inv(information)))
    raise ArithmeticError(f"no convergence in {MAX_STEPS} steps")


def rand_data() -> tuple[list[str], Floats, Floats]:
    try:
        from statsmodels.datasets import randhie
    except ImportError:
        sys.exit("error: the RAND data comes with statsmodels: `pip install statsmodels`, or pass --rows and --columns")
    data = randhie.load_pandas()
    x = np.column_stack([np.ones(len(data.exog)), data.exog])
    return ["intercept", *data.exog.columns], x, data.endog.to_numpy(dtype=float)


def synthetic_data(rows: int, columns: int) -> tuple[list[str], Floats, Floats]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns))
    x[:, 0] = 1
    y = rng.poisson(np.exp(x @ rng.normal(scale=0.5 / np.sqrt(columns), size=columns)))
    return ["intercept", *(f"x{j}" for j in range(1, columns))], x, y.astype(float)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\n")


def count(text: str) -> int:
    """Read 2000000, 2,000,000, 2_000_000 or 2e6."""
    try:
        number = float(text.replace(",", ""))
    except ValueError:
        number = 0.0
    if number < 1 or not number.is_integer():
        raise argparse.ArgumentTypeError(f"expected a positive whole number, got {text!r}")
    return int(number)


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("--rows", type=count, metavar="N", help="rows of synthetic data (1,000,000)")
    parser.add_argument("--columns", type=count, metavar="P", help="its columns, the intercept among them (100)")
    args = parser.parse_args()
    rows, columns = args.rows or 1_000_000, args.columns or 100
    if rows <= columns:
        parser.error(f"--rows ({rows}) must be greater than --columns ({columns})")

    try:
        names, x, y = synthetic_data(rows, columns) if args.rows or args.columns else rand_data()
    except (MemoryError, ValueError) as error:
        sys.exit(f"error: cannot make data of that size: {error}")
    try:
        with np.errstate(divide="raise", over="raise", invalid="raise"):
            beta, errors = fit(x, y)
    except (ArithmeticError, np.linalg.LinAlgError) as error:
        sys.exit(f"error: the fit failed ({error}); try more rows for each column")
    except (gl.PolicyError, gl.DeviceError) as error:
        sys.exit(f"error: {error}")

    print(f"Poisson regression on {x.shape[0]:,} rows and {x.shape[1]:,} columns\n")
    print(f"{'term':<12}{'coefficient':>18}{'standard error':>18}")
    for name, coefficient, standard_error in zip(names, beta, errors, strict=True):
        print(f"{name:<12}{coefficient:>18.12f}{standard_error:>18.12f}")
    print(f"\n{gl.diagnostics.summary()}")


if __name__ == "__main__":
    main()
