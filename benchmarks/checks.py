"""Checks of results against NumPy, by a random projection that costs only matrix-vector products."""

import math
from collections.abc import Callable

import numpy as np

from benchmarks.data import Array

Check = Callable[[Array], None]


class WrongResultError(Exception):
    """A result lies outside the rounding bound."""


def product(a: Array, b: Array, weights: Array | None = None) -> Check:
    """Return a check that its argument is `a @ diag(weights) @ b`. `b` is a vector, a matrix or a stack."""
    shape = a.shape[:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    probe = np.random.default_rng(2).standard_normal((shape[-1], 1))
    probe /= norm(probe)

    def project(matrix: Array) -> Array:
        return matrix[:, None] if b.ndim == 1 else matrix @ probe

    expected = a @ (project(b) if weights is None else weights[:, None] * project(b))
    largest_weight = 1.0 if weights is None else float(np.abs(weights).max())
    bound = rounding_bound(a.shape[-1], norm(a) * norm(b) * largest_weight)

    def check(result: Array) -> None:
        if not isinstance(result, np.ndarray) or result.shape != shape or result.dtype != np.float64:
            found = f"{type(result).__name__} {getattr(result, 'dtype', '')} {np.shape(result)}"
            raise WrongResultError(f"expected ndarray float64 {shape}, got {found}")
        require_small(project(result) - expected, bound)

    return check


def solution(a: Array, b: Array) -> Check:
    """Return a check that its argument solves `a @ x = b`, by the residual."""
    return lambda x: product(a, x)(b)


def poisson_optimum(x: Array, y: Array) -> Check:
    """Return a check that its argument maximises the Poisson likelihood, where the score is zero."""
    bound = rounding_bound(len(y), norm(x) * norm(y))
    return lambda beta: require_small(x.T @ (y - np.exp(x @ beta)), bound)


def poisson_step(x: Array, y: Array, before: Array) -> Check:
    """Return a check that its argument is one of Newton's steps on from `before`."""
    mu = np.exp(x @ before)
    bound = rounding_bound(len(y), norm(x) * (norm(y) + norm(mu)))
    return lambda beta: require_small(x.T @ (y - mu - mu * (x @ (beta - before))), bound)


def rounding_bound(terms: int, size: float) -> float:
    """The error of sums of `terms` products grows as √terms; the factor 2 allows for the reference's own."""
    return 2 * math.sqrt(terms + 2) * float(np.finfo(np.float64).eps) * size


def require_small(difference: Array, bound: float) -> None:
    error = norm(difference)
    if not error <= bound:  # a NaN fails too
        raise WrongResultError(f"error {error:.3g} exceeds the rounding bound {bound:.3g}")


def norm(array: Array) -> float:
    return float(np.linalg.norm(array))
