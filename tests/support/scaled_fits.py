"""Small least-squares problems at every scale of float64, and what exact arithmetic says of them."""

import re
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest

from tests.support.exact import rational, solved

FLOAT = np.finfo(float)


class Problem(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    penalty: np.ndarray


class Truth(NamedTuple):
    beta: np.ndarray  # of fractions, with 0 for the dependent columns
    dependent: list[int]
    sensitivity: np.ndarray  # the first-order change in β if each entry of x and y changes by its own size


def _exponents(rng, count, limit):
    """All zero, all alike, all different, or alike but for a few."""
    size = rng.choice([30, 200, limit])
    different = rng.integers(-size, size, count)
    return [0 * different, 0 * different + different[0], different, different * (rng.random(count) < 0.3)][
        rng.integers(4)
    ]


def _penalty(rng, p):
    """Of small integers, so that a singular matrix is exactly singular."""
    kind = rng.integers(6)
    if kind < 3:
        return np.diag([np.zeros(p), np.ones(p), rng.integers(0, 3, p)][kind]).astype(float)
    if kind == 3:
        root = np.diff(np.eye(p), rng.integers(1, 3), axis=0)
    else:
        root = rng.integers(-2, 3, (rng.integers(1, p + 2), p)) * (rng.random(p) < 0.8)
    return (root.T @ root).astype(float)


def scaled_problem(seed):
    """The entries have 30 bits and the scales are powers of two, so a dependent column is exactly dependent."""
    rng = np.random.default_rng(seed)
    while True:
        n, p = rng.integers(2, 13), rng.integers(1, 6)
        x = np.rint(rng.normal(size=(n, p)) * 2**30) / 2**30 * (rng.random((n, p)) < rng.choice([0.6, 1]))
        for column in np.flatnonzero(rng.random(p) < rng.choice([0, 0.4])):
            x[:, column] = x[:, :column] @ rng.integers(-1, 3, column)
        y = x @ rng.normal(size=p) + rng.choice([1e-6, 1]) * rng.normal(size=n)
        rows, columns = _exponents(rng, n, 500) * rng.integers(2), _exponents(rng, p, 1040)
        units = columns // 2 * rng.integers(3) + _exponents(rng, p, 500)
        weights = rng.uniform(0.5, 2, n) * (rng.random(n) < 0.9)
        parts = [
            (x, rows[:, None] + columns),
            (y, rows + _exponents(rng, 1, 1070)),
            (weights, _exponents(rng, n, 1070)),
            (_penalty(rng, p), units[:, None] + units),
        ]
        with np.errstate(all="ignore"):
            x, y, weights, penalty = scaled = [np.ldexp(*part) for part in parts]
            intact = all(np.array_equal(np.ldexp(scaled[k], -parts[k][1]), parts[k][0]) for k in (0, 3))
        if intact and np.isfinite(y).all() and np.isfinite(weights).all():
            return Problem(x, y, weights if rng.random() < 0.7 else None, penalty)


def truth_of(problem, dropped=()):
    x, y = rational(problem.x), rational(problem.y)
    weighted = x.T if problem.weights is None else x.T * rational(problem.weights)
    kept = np.diag([int(column not in dropped) for column in range(x.shape[1])]).astype(object)
    penalty = rational(problem.penalty)
    inverse, dependent = solved(kept @ (weighted @ x + penalty) @ kept, rational(kept))
    beta = inverse @ (weighted @ y)
    sizes = abs(y) + abs(x) @ abs(beta)
    residuals = abs(y - x @ beta) + Fraction(FLOAT.eps) * sizes
    sensitivity = abs(inverse @ weighted) @ sizes + abs(inverse) @ (abs(weighted) @ residuals)
    return Truth(beta, dependent, sensitivity)


def overflows(truth):
    return (abs(truth.beta) > Fraction(FLOAT.max)).any()


def assert_fits_exactly(wls, problem):
    """`wls` takes the problem's fields and `dependent`. It gives the minimiser, or a true reason why it cannot.

    A coefficient is right if it is within 64 roundings of the data, which is all that a backward-stable method could
    promise, or within the share of itself that the documentation allows.
    """
    truth, named = truth_of(problem), []
    if truth.dependent:
        with pytest.raises(np.linalg.LinAlgError, match="rank-deficient") as refusal:
            wls(*problem, "raise")
        # Rounding may hide one column's share in a combination. Any choice that leaves the same minimum is right.
        named = [int(number) for number in re.findall(r"\d+", str(refusal.value).splitlines()[0])]
        assert len(named) == len(truth.dependent)
        truth = truth_of(problem, dropped=named)
        assert truth.dependent == named
    try:
        beta = wls(*problem, "zero" if named else "raise")
    except ValueError as error:
        underflows = not overflows(truth) and any(value and not float(value) for value in truth.beta)
        if not (overflows(truth) and "overflow" in str(error)) and not (underflows and "underflow" in str(error)):
            raise
        return
    bounds = 64 * Fraction(FLOAT.eps) * truth.sensitivity + Fraction(FLOAT.smallest_subnormal)
    bounds += abs(truth.beta) / (10**8 if problem.penalty.any() else 10**6)
    assert (abs(rational(beta) - truth.beta) <= bounds).all(), (beta, truth.beta.astype(float))
