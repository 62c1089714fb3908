"""Fit an additive model of penalised splines, choose its smoothness by REML, and plot it with standard errors.

The model is carbon dioxide = trend(year) + season(time of year) + noise. The data are the weekly means at Mauna Loa
Observatory, 1958 to 2001: public-domain measurements by C. D. Keeling and T. P. Whorf, as statsmodels ships them.
The model takes the weeks to be independent. They are not, so its bands are narrower than they should be.
"""

import argparse
import importlib
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import BSpline
from scipy.linalg import block_diag
from scipy.optimize import minimize

import gpu_linalg as gl

Array = NDArray[np.float64]
FIRST_YEAR, LAST_YEAR = 1958, 2002
TREND_SIZE, SEASON_SIZE = 47, 24  # coefficients; the trend has a knot every year


class Fit(NamedTuple):
    smoothing: Array  # of the trend and of the season
    beta: Array
    covariance: Array  # Bayesian, so the bands allow for the bias of smoothing
    degrees_of_freedom: Array  # effective, of each coefficient
    deviation: float  # of the noise


def cubic_splines(share: Array, size: int) -> Array:
    """`size` evenly spaced B-splines, at points between 0 and 1."""
    return BSpline.design_matrix(share, np.arange(-3, size + 1) / (size - 3), 3).toarray()


def design(years: Array, *, trend: bool = True, season: bool = True) -> gl.Design:
    """Each smooth is evaluated once for each distinct value of its variable."""
    dates, which_date = np.unique(years, return_inverse=True)
    slow = cubic_splines((dates - FIRST_YEAR) / (LAST_YEAR - FIRST_YEAR), TREND_SIZE)
    days, which_day = np.unique((years % 1).round(12), return_inverse=True)
    # The last three splines are the first three, a year on.
    wrap = np.eye(SEASON_SIZE)[np.arange(SEASON_SIZE + 3) % SEASON_SIZE]
    cyclic = cubic_splines(days, SEASON_SIZE + 3) @ wrap
    return gl.hstack([gl.indexed(slow * trend, which_date), gl.indexed(cyclic * season, which_day)])


def penalty(smoothing: Array) -> Array:
    """Squared second differences of each term's coefficients."""
    slow = np.diff(np.eye(TREND_SIZE), 2, axis=0)
    identity = np.eye(SEASON_SIZE)
    cyclic = np.roll(identity, 1, axis=0) - 2 * identity + np.roll(identity, -1, axis=0)
    # Either term could carry the mean. Penalising the season's leaves it to the trend, and changes no fitted value.
    centring = 1e4 * np.ones((SEASON_SIZE, SEASON_SIZE))
    return block_diag(smoothing[0] * slow.T @ slow, smoothing[1] * cyclic.T @ cyclic + centring)


def fit(years: Array, y: Array) -> Fit:
    x = design(years)
    information, moments = gl.gram(x), gl.crossprod(x, y)
    ranks = np.array([TREND_SIZE - 2, SEASON_SIZE - 1])
    residual_freedom = len(y) - 2  # no penalty reaches a straight line

    def solved(smoothing: Array) -> tuple[Array, float]:
        """The Cholesky factor of XᵀX + S, and the noise's variance."""
        s = penalty(smoothing)
        factor = gl.cholesky(information + s)
        beta = gl.cho_solve((factor, False), moments)
        residuals = y - gl.matmul(x, beta)
        return factor, (residuals @ residuals + beta @ s @ beta) / residual_freedom

    def reml(logs: Array) -> float:
        """Minus twice the restricted log likelihood, but for a constant."""
        factor, variance = solved(np.exp(logs))
        return residual_freedom * np.log(variance) + 2 * np.log(factor.diagonal()).sum() - ranks @ logs

    options = {"initial_simplex": [[0, 0], [2, 0], [0, 2]], "xatol": 1e-3}
    search = minimize(reml, [0, 0], method="Nelder-Mead", options=options)
    if not search.success:
        raise ArithmeticError(search.message)
    factor, variance = solved(smoothing := np.exp(search.x))
    beta = gl.wls(x, y, penalty=penalty(smoothing))  # to more digits than the search needs
    inverse = gl.cho_solve((factor, False), np.eye(len(beta)))
    return Fit(smoothing, beta, variance * inverse, (inverse * information).sum(axis=1), variance**0.5)


def predict(model: Fit, x: gl.Design | Array) -> tuple[Array, Array]:
    """The fitted values and their standard errors."""
    return gl.matmul(x, model.beta), np.sqrt(gl.quadratic_diag(x, model.covariance))


def required(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        sys.exit(f"error: this example needs {package}: `pip install {package}`")


def mauna_loa() -> tuple[Array, Array]:
    weeks = required("statsmodels.datasets.co2").load_pandas().data["co2"].dropna()
    dates = weeks.index
    return np.asarray(dates.year + (dates.day_of_year - 0.5) / (365 + dates.is_leap_year)), weeks.to_numpy()


def plot(figure: Any, model: Fit, years: Array, y: Array) -> None:
    def draw(axes: Any, at: Array, x: gl.Design | Array, title: str, unit: str) -> None:
        values, errors = predict(model, x)
        axes.fill_between(at, values - 2 * errors, values + 2 * errors, alpha=0.35, lw=0, label="± 2 standard errors")
        axes.plot(at, values, lw=1, label="fit")
        axes.set(title=title, ylabel=unit)

    trend, growth, season = figure.subplots(1, 3)
    dots = {"s": 2, "color": "0.6", "linewidths": 0, "label": "weekly means"}
    span = np.linspace(years.min(), years.max(), 600)
    trend.scatter(years, y, **dots)
    draw(trend, span, design(span, season=False), "Trend", "CO₂ (ppm)")
    middles = np.linspace(years.min() + 0.5, years.max() - 0.5, 600)
    change = design(middles + 0.5, season=False).toarray() - design(middles - 0.5, season=False).toarray()
    draw(growth, middles, change, "Growth of the trend", "ppm a year")
    share = np.linspace(0, 1, 200)
    season.scatter(365 * (years % 1), y - gl.matmul(design(years, season=False), model.beta), **dots)
    draw(season, 365 * share, design(FIRST_YEAR + share, trend=False), "Season", "ppm above the trend")
    trend.set_xlabel("year")
    growth.set_xlabel("year")
    season.set_xlabel("day of the year")
    trend.legend(markerscale=3, frameon=False)
    figure.suptitle("Carbon dioxide at Mauna Loa (data: Keeling and Whorf)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("spline_gam.png"), metavar="FILE", help="(%(default)s)")
    path = parser.parse_args().plot.expanduser()
    path = path if path.suffix or path.is_dir() else path.with_suffix(".png")
    figure = required("matplotlib.figure").Figure(figsize=(13, 4.2), dpi=120, layout="constrained")
    years, y = mauna_loa()
    try:
        model = fit(years, y)
    except (gl.PolicyError, gl.DeviceError) as error:
        sys.exit(f"error: {error}")

    print(f"Additive model of {len(y):,} weeks; the noise has a standard deviation of {model.deviation:.4f} ppm\n")
    print(f"{'term':<8}{'smoothing':>12}{'degrees of freedom':>22}")
    freedoms = np.split(model.degrees_of_freedom, [TREND_SIZE])
    for name, smoothing, freedom in zip(("trend", "season"), model.smoothing, freedoms, strict=True):
        print(f"{name:<8}{smoothing:>12.4g}{freedom.sum():>22.2f}")
    plot(figure, model, years, y)
    print(f"\n{gl.diagnostics.summary()}\n")
    try:
        figure.savefig(path, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot write the plot: {error}")
    print(f"The plot is in {path}")


if __name__ == "__main__":
    main()
