"""Fit a Poisson GAM to millions of rows, with its smoothing parameters chosen by REML, and plot its terms.

The model is log E[claims] = f(age) + f(power) + f(day) + f(east, north) + broker, on simulated motor policies. Each f
is a penalised spline, the one of two variables a tensor product, and the broker is a random effect. Every spline can
also carry the intercept, so the model is rank-deficient, and a pivoted Cholesky factor finds the columns to drop.

REML here is Laplace's approximation to the likelihood with all coefficients integrated out. Each pass over the rows
gives a local form of it, which is then minimised on p × p matrices alone.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import BSpline
from scipy.linalg import block_diag

import gpu_linalg as gl

Array = NDArray[np.float64]
Policies = dict[str, NDArray[np.int16]]  # for each variable, each row's position on its grid

BROKERS = 200
GRIDS = {
    "age": np.arange(18.0, 91.0),
    "power": np.arange(40.0, 241.0),
    "day": np.arange(1.0, 366.0),
    "east": np.linspace(0, 1, 60),
    "north": np.linspace(0, 1, 60),
}
CURVE_SIZE, MAP_SIZE = 16, 8  # splines in a curve, and along each side of the map
TRUE_CURVES = {
    "age": 0.8 * np.exp(-(GRIDS["age"] - 18) / 9) + 0.4 * ((GRIDS["age"] - 50) / 40) ** 2,
    "power": 0.5 * np.tanh((GRIDS["power"] - 120) / 40),
    "day": 0.25 * np.cos(2 * np.pi * GRIDS["day"] / 365),
}
TRUE_MAP = 0.7 * np.exp(-((GRIDS["east"][:, None] - 0.3) ** 2) / 0.06 - (GRIDS["north"] - 0.6) ** 2 / 0.15)
BROKER_DEVIATION = 0.2
MOST_STEPS = 100


class Term(NamedTuple):
    """Its basis is turned so that its penalties are diagonal."""

    columns: gl.Design
    penalties: Array  # the diagonal of each, as a row
    basis: Array  # its columns on its grid


class Fit(NamedTuple):
    beta: Array  # zero in the columns that were dropped
    covariance: Array  # Bayesian, so the bands allow for the bias of smoothing
    degrees_of_freedom: Array  # effective, of each coefficient
    smoothing: Array  # of each penalty
    rank: int
    passes: int


class Local(NamedTuple):
    """What a pass over the rows says of the model near `beta`."""

    beta: Array
    score: Array
    information: Array  # XᵀWX
    drift: Array  # the gradient of log det(XᵀWX + S) in β, through the weights


class Trial(NamedTuple):
    """The local model under some smoothing parameters. Derivatives are in their logarithms."""

    logs: Array
    reml: float  # minus twice the restricted log likelihood, but for a constant
    gradient: Array
    hessian: Array
    beta: Array
    covariance: Array


def simulate(rows: int) -> tuple[Policies, Array]:
    random = np.random.default_rng(0)
    sizes = {name: len(grid) for name, grid in GRIDS.items()} | {"broker": BROKERS}
    policies = {name: random.integers(size, size=rows, dtype=np.int16) for name, size in sizes.items()}
    eta = random.normal(-1, BROKER_DEVIATION, BROKERS)[policies["broker"]]
    eta += TRUE_MAP[policies["east"], policies["north"]]
    for name, curve in TRUE_CURVES.items():
        eta += curve[policies[name]]
    return policies, random.poisson(np.exp(eta)).astype(float)


def spline(name: str, size: int) -> tuple[Array, Array]:
    """Cubic B-splines on a variable's grid, turned to the eigenvectors of their penalty on second differences."""
    share = (GRIDS[name] - GRIDS[name][0]) / np.ptp(GRIDS[name])
    basis = BSpline.design_matrix(share, np.arange(-3, size + 1) / (size - 3), 3).toarray()
    differences = np.diff(np.eye(size), 2, axis=0)
    penalty, turn = gl.eigh(differences.T @ differences)
    penalty[:2] = 0  # of the straight lines, which rounding leaves near zero
    return basis @ turn, penalty


def terms_of(policies: Policies) -> dict[str, Term]:
    terms = {"intercept": Term(gl.design(np.ones((len(policies["age"]), 1))), np.empty((0, 1)), np.ones((1, 1)))}
    for name in TRUE_CURVES:
        basis, penalty = spline(name, CURVE_SIZE)
        terms[name] = Term(gl.indexed(basis, policies[name]), penalty[None], basis)
    (east, along_east), (north, along_north) = spline("east", MAP_SIZE), spline("north", MAP_SIZE)
    terms["map"] = Term(
        gl.tensor(gl.indexed(east, policies["east"]), gl.indexed(north, policies["north"])),
        np.array([np.repeat(along_east, MAP_SIZE), np.tile(along_north, MAP_SIZE)]),
        np.kron(east, north),
    )
    brokers = gl.factor(policies["broker"], levels=np.arange(BROKERS))
    terms["broker"] = Term(brokers, np.ones((1, BROKERS)), np.eye(BROKERS))
    return terms


def identifiable(information: Array, penalties: Array) -> NDArray[np.bool_]:
    """Which columns to keep. A penalty identifies its own, so only the others can be dependent."""
    kept = penalties.any(axis=0)
    free = np.flatnonzero(~kept)
    block = information[np.ix_(free, free)]
    _, order, rank = gl.pivoted_cholesky(block, tol=1e-9 * block.diagonal().max())
    kept[free[order[:rank]]] = True
    return kept


def trial_of(local: Local, penalties: Array, logs: Array) -> Trial:
    each = np.exp(logs)[:, None] * penalties
    total = each.sum(axis=0)
    factor = gl.cho_factor(local.information + np.diag(total))
    covariance = gl.cho_inverse(factor)
    slope = local.score - total * local.beta
    step = gl.cho_solve(factor, slope)
    beta = local.beta + step

    penalised = total > 0
    reml = total @ local.beta**2 - slope @ step + local.drift @ step
    reml += gl.cho_logdet(factor) - np.log(total[penalised]).sum()
    shares, pulls = each[:, penalised] / total[penalised], each * beta
    gradient = pulls @ (beta - covariance @ local.drift) + each @ covariance.diagonal() - shares.sum(axis=1)
    # Without the drift's small part, which only the speed of the search depends on.
    hessian = np.diag(gradient) + shares @ shares.T - 2 * pulls @ covariance @ pulls.T - each @ covariance**2 @ each.T
    return Trial(logs, reml, gradient, hessian, beta, covariance)


def best_trial(local: Local, penalties: Array, logs: Array) -> Trial:
    """Newton's method, with the Hessian made positive definite and the step halved until it helps."""
    best = trial_of(local, penalties, logs)
    for _ in range(MOST_STEPS):
        if np.abs(best.gradient).max() < 1e-3:
            return best
        curvatures, directions = gl.eigh(best.hessian)
        step = -directions @ (best.gradient @ directions / np.maximum(np.abs(curvatures), 1e-6))
        step *= min(1, 3 / np.abs(step).max())
        while (trial := trial_of(local, penalties, best.logs + step)).reml > best.reml + 1e-7:
            step /= 2
        best = trial
    raise ArithmeticError("the search for smoothing parameters did not converge")


def fit(terms: dict[str, Term], claims: Array) -> Fit:
    penalties = block_diag(*[term.penalties for term in terms.values()])
    p, logs = penalties.shape[1], np.full(len(penalties), 3.0)
    beta, covariance = np.zeros(p), np.zeros((p, p))
    with gl.asarray(gl.hstack([term.columns for term in terms.values()])) as x, gl.asarray(claims) as y:
        # The first step is taken from a constant mean. It is in the working response, as the intercept may be dropped.
        mean, information = float(y.mean()), gl.gram(x)
        kept = identifiable(information, penalties)
        square = np.ix_(kept, kept)
        information, score, drift = mean * information, x.T @ (y + mean * (np.log(mean) - 1)), np.zeros(p)
        for passes in range(1, MOST_STEPS):
            local = Local(beta[kept], score[kept], information[square], drift[kept])
            best = best_trial(local, penalties[:, kept], logs)
            logs, beta[kept], covariance[square] = best.logs, best.beta, best.covariance
            if (np.abs(best.beta - local.beta) < 1e-3 * np.sqrt(best.covariance.diagonal())).all():
                freedom = (covariance * information).sum(axis=1)
                return Fit(beta, covariance, freedom, np.exp(logs), int(kept.sum()), passes)
            mu = np.exp(x @ beta)
            information, score = gl.gram(x, mu), x.T @ (y - mu)
            drift = x.T @ (mu * gl.quadratic_diag(x, covariance))
    raise ArithmeticError("the fit did not converge")


def columns_of(terms: dict[str, Term]) -> dict[str, slice]:
    stops = np.cumsum([term.columns.shape[1] for term in terms.values()])
    return {name: slice(stop - terms[name].columns.shape[1], stop) for name, stop in zip(terms, stops, strict=True)}


def effect(model: Fit, terms: dict[str, Term], name: str) -> tuple[Array, Array]:
    """A term on its grid, less its mean there, and the standard errors of that."""
    own, centred = columns_of(terms)[name], terms[name].basis - terms[name].basis.mean(axis=0)
    return centred @ model.beta[own], np.sqrt(gl.quadratic_diag(centred, model.covariance[own, own]))


def print_terms(model: Fit, terms: dict[str, Term]) -> None:
    print(f"{'term':<14}{'degrees of freedom':>20}   smoothing")
    smoothing, free = iter(model.smoothing), model.degrees_of_freedom.sum()
    for name, own in columns_of(terms).items():
        if len(penalties := terms[name].penalties):
            freedom = model.degrees_of_freedom[own][penalties.any(axis=0)].sum()
            free -= freedom
            print(f"{name:<14}{freedom:>20.2f}   " + ", ".join(f"{next(smoothing):.4g}" for _ in penalties))
    print(f"{'unpenalised':<14}{free:>20.2f}")
    print(f"\nThe brokers' standard deviation is {model.smoothing[-1] ** -0.5:.3f}; the true one is {BROKER_DEVIATION}")


def plot(figure: Any, model: Fit, terms: dict[str, Term]) -> None:
    above, below = figure.subfigures(2)
    panels = above.subplot_mosaic([list(TRUE_CURVES)]) | below.subplot_mosaic([["map", "broker"]])
    for name, truth in TRUE_CURVES.items():
        axes, grid, (values, errors) = panels[name], GRIDS[name], effect(model, terms, name)
        axes.fill_between(grid, values - 2 * errors, values + 2 * errors, alpha=0.35, lw=0, label="± 2 standard errors")
        axes.plot(grid, values, lw=1, label="fit")
        axes.plot(grid, truth - truth.mean(), "k:", lw=1, label="truth")
        axes.set(xlabel=name, ylabel="effect on the log of claims")
    panels["age"].legend(frameon=False)
    surface = effect(model, terms, "map")[0].reshape(TRUE_MAP.shape)
    below.colorbar(panels["map"].contourf(GRIDS["east"], GRIDS["north"], surface.T, 12), label="effect")
    panels["map"].set(xlabel="east", ylabel="north")
    values, errors = effect(model, terms, "broker")
    order = np.argsort(values)
    panels["broker"].errorbar(range(BROKERS), values[order], 2 * errors[order], fmt=".", ms=2, lw=0.5)
    panels["broker"].set(xlabel="brokers, in order of their effect", ylabel="effect ± 2 standard errors")
    figure.suptitle("A Poisson GAM of simulated motor claims")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="policies to simulate (%(default)s)")
    parser.add_argument("--plot", type=Path, default=Path("reml_gam.png"), metavar="FILE", help="(%(default)s)")
    arguments = parser.parse_args()
    if arguments.rows < 1_000:
        parser.error("--rows must be at least 1000")
    path = arguments.plot.expanduser()
    path = path if path.suffix or path.is_dir() else path.with_suffix(".png")
    try:
        from matplotlib.figure import Figure
    except ImportError:
        sys.exit("error: this example needs matplotlib: `pip install matplotlib`")

    policies, claims = simulate(arguments.rows)
    try:
        began = time.perf_counter()
        terms = terms_of(policies)
        built = time.perf_counter()
        with gl.diagnostics.capture() as records:
            model = fit(terms, claims)
        seconds = time.perf_counter() - built
    except (gl.PolicyError, gl.DeviceError) as error:
        sys.exit(f"error: {error}")

    print(f"Poisson GAM of {arguments.rows:,} policies: {len(model.beta)} coefficients, of rank {model.rank}\n")
    print_terms(model, terms)
    routed = sum(record.elapsed for record in records) / seconds
    print(f"\nBuilding the terms took {built - began:.2f} s")
    print(f"The fit took {seconds:.2f} s for {model.passes} passes over the rows; {routed:.1%} of that was routed")
    print(f"\n{gl.diagnostics.summary()}\n")
    figure = Figure(figsize=(12, 7.5), dpi=120, layout="constrained")
    plot(figure, model, terms)
    try:
        figure.savefig(path, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot write the plot: {error}")
    print(f"The plot is in {path}")


if __name__ == "__main__":
    main()
