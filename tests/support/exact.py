"""Least squares in rational arithmetic: the true solution for the floats as given."""

import math
from fractions import Fraction

import numpy as np

rational = np.vectorize(
    lambda value: Fraction(value if isinstance(value, int | Fraction) else float(value)), otypes=[object]
)


def solved(matrix, sides):
    """The solution of a positive semidefinite system, and its dependent columns, whose unknowns are 0."""
    system, dependent = np.column_stack([matrix, sides]), []
    for k in range(len(system)):
        if not system[k, k]:
            dependent.append(k)
            system[k] = Fraction(0)
            continue
        system[k] /= system[k, k]
        others = np.arange(len(system)) != k
        system[others] -= np.outer(system[others, k], system[k])
    return system[:, len(system) :], dependent


def exact_summary(x, y, weights=None, penalty=None):
    """The inverse of XᵀWX + S, the logarithm of its determinant, and the residual sum of squares."""
    x, y, weights = rational(x), rational(y), 1 if weights is None else rational(weights)
    matrix = x.T * weights @ x + (0 if penalty is None else rational(penalty))
    inverse, dependent = solved(matrix, rational(np.eye(len(matrix))))
    assert not dependent
    residuals, determinant = y - x @ (inverse @ (x.T * weights @ y)), Fraction(1)
    for k in range(len(matrix)):
        determinant *= matrix[k, k]
        matrix = matrix - np.outer(matrix[:, k], matrix[k]) / matrix[k, k]
    logdet = math.log(determinant.numerator) - math.log(determinant.denominator)
    return inverse, logdet, (residuals.T**2 * weights).sum(axis=-1)


def exact_wls(x, y, weights=None, penalty=None):
    x = rational(x)
    weighted = x.T if weights is None else x.T * rational(weights)
    beta, dependent = solved(weighted @ x + (0 if penalty is None else rational(penalty)), weighted @ rational(y))
    assert not dependent
    return beta.astype(float).reshape(len(beta), *np.shape(y)[1:])
