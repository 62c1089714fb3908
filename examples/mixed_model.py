"""Fit a linear mixed model with random intercepts and slopes by REML, reading the rows only once.

The model is score = Xβ + (the patient's own level and trend) + noise, on simulated visits in no particular order.
`grouped_gram` reduces each patient's visits to one small matrix. Every step of the search then works on the stack of
those, whatever the number of visits.
"""

import argparse
import sys
import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

import gpu_linalg as gl

Array = NDArray[np.float64]
TRUE_BETA = {"intercept": 50.0, "years": -2.0, "treated": 1.0, "treated:years": 0.8, "dose": 0.3}
TRUE_COVARIANCE = np.array([[9.0, 1.2], [1.2, 1.0]])  # of a patient's level and trend
TRUE_DEVIATION = 2.0
VISITS = 10  # of a patient, on average


class Visits(NamedTuple):
    x: Array  # the columns of the fixed effects
    z: Array  # and those of the random ones
    y: Array
    patients: NDArray[np.int64]


class Fit(NamedTuple):
    beta: Array
    errors: Array  # standard, of beta
    covariance: Array  # of the random effects
    deviation: float  # of the noise
    effects: Array  # predicted, with a row for each patient in sorted order
    log_likelihood: float  # restricted


def simulate(count: int) -> Visits:
    random = np.random.default_rng(0)
    n = VISITS * count
    patients, years = random.integers(count, size=n), random.uniform(0, 4, n)
    treated = patients % 2
    x = np.column_stack([np.ones(n), years, treated, treated * years, random.standard_normal(n)])
    effects = random.standard_normal((count, 2)) @ np.linalg.cholesky(TRUE_COVARIANCE).T
    y = x @ list(TRUE_BETA.values()) + (x[:, :2] * effects[patients]).sum(axis=1)
    return Visits(x, x[:, :2], y + random.normal(0, TRUE_DEVIATION, n), patients)


def fit(visits: Visits) -> Fit:
    """The random effects have the covariance σ²ΛΛᵀ. Given the lower triangle Λ, both β and σ have closed forms."""
    (n, p), q = visits.x.shape, visits.z.shape[1]
    blocks = gl.grouped_gram(np.column_stack([visits.z, visits.x, visits.y]), visits.patients)
    zz, z_rest, rest = blocks[:, :q, :q], blocks[:, :q, q:], blocks[:, q:, q:].sum(axis=0)
    lower = np.tril_indices(q)

    def root_of(entries: Array) -> Array:
        root = np.zeros((q, q))
        root[lower] = entries
        return root

    def precisions(root: Array) -> Array:
        """ΛᵀZᵀZΛ + I for each patient."""
        return gl.matmul(zz.reshape(-1, q * q), np.kron(root, root)).reshape(zz.shape) + np.eye(q)

    def profiled(root: Array) -> tuple[float, Array]:
        """Minus twice the restricted log likelihood, and the Cholesky factor of σ²[X, y]ᵀV⁻¹[X, y]."""
        factors = gl.cholesky(precisions(root), lower=True)
        explained = gl.solve_triangular(factors, gl.matmul(root.T, z_rest), lower=True)
        r = gl.cholesky(rest - gl.gram(explained.reshape(-1, p + 1)))
        determinants = gl.cho_logdet((factors, True)).sum() + gl.cho_logdet((r[:p, :p], False))
        return determinants + (n - p) * (1 + np.log(2 * np.pi * r[p, p] ** 2 / (n - p))), r

    # For each row, so that the search's tolerances do not depend on their number.
    search = minimize(lambda entries: profiled(root_of(entries))[0] / n, np.eye(q)[lower], method="COBYQA")
    if not search.success:
        raise ArithmeticError(search.message)
    criterion, r = profiled(root := root_of(search.x))
    beta, variance = gl.solve_triangular(r[:p, :p], r[:p, p]), r[p, p] ** 2 / (n - p)
    errors = np.sqrt(variance * gl.cho_inverse((r[:p, :p], False)).diagonal())
    z_residuals = gl.matmul(z_rest, np.append(-beta, 1))
    effects = gl.solve(precisions(root), (z_residuals @ root)[..., None])[..., 0] @ root.T
    return Fit(beta, errors, variance * root @ root.T, variance**0.5, effects, -criterion / 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=20_000, help=f"with {VISITS} visits each (%(default)s)")
    count = parser.parse_args().patients
    if count < 10:
        parser.error("--patients must be at least 10")
    visits = simulate(count)
    began = time.perf_counter()
    try:
        model = fit(visits)
    except (gl.PolicyError, gl.DeviceError) as error:
        sys.exit(f"error: {error}")
    seconds = time.perf_counter() - began

    print(f"Mixed model of {len(visits.y):,} visits by {len(model.effects):,} patients, fitted in {seconds:.2f} s\n")
    print(f"{'fixed effect':<28}{'true':>8}{'estimate':>11}{'standard error':>17}")
    for (name, true), estimate, standard_error in zip(TRUE_BETA.items(), model.beta, model.errors, strict=True):
        print(f"{name:<28}{true:>8.2f}{estimate:>11.4f}{standard_error:>17.4f}")
    print(f"\n{'variation':<28}{'true':>8}{'estimate':>11}")
    for name, at in {"variance of levels": (0, 0), "variance of trends": (1, 1), "their covariance": (0, 1)}.items():
        print(f"{name:<28}{TRUE_COVARIANCE[at]:>8.2f}{model.covariance[at]:>11.4f}")
    print(f"{'variance of the noise':<28}{TRUE_DEVIATION**2:>8.2f}{model.deviation**2:>11.4f}")
    print(f"\nThe restricted log likelihood is {model.log_likelihood:,.2f}\n\n{gl.diagnostics.summary()}")


if __name__ == "__main__":
    main()
