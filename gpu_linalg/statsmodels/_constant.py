"""Whether X has a constant, which statsmodels asks when a model is made.

It is settled on the host, so that X goes to a device only for the fit.
"""

from typing import Any

import numpy as np
from scipy import linalg

import gpu_linalg as gl
from gpu_linalg._fit.small_steps import sum_of_squares
from gpu_linalg._operands.protocol import Array
from gpu_linalg.statsmodels._least_squares import (
    EPSILON,
    MILD_CONDITION,
    Gram,
    OutOfRange,
    factor_of_triangle,
    triangle_of,
)

_LEAST_SAMPLE = 512
_SAMPLE_FOR_EACH_COLUMN = 4
# Rows for each step of the search through the columns that look constant.
_ROWS_AT_ONCE = 2**14


def find_constant(x: Array, declared: bool) -> tuple[int, int | None]:
    """statsmodels' `k_constant` and `const_idx`: whether the columns span a constant, and which one is it."""
    squares = _sum_of_squares(x)
    if not np.isfinite(squares):
        raise OutOfRange
    n, p = x.shape
    sample = x[:: max(1, n // max(_LEAST_SAMPLE, _SAMPLE_FOR_EACH_COLUMN * p))]
    if (columns := _constant_columns(x, sample)).size:
        return 1, int(columns[np.argmax(x[0, columns] == 1)])
    if declared:
        return 1, None
    tolerance = max(n, p + 1) * EPSILON
    own_tolerance = max(n, p) * precision_of(x)
    if _has_full_rank(sample, max(tolerance, own_tolerance) * np.sqrt(squares + n)):
        return 0, None
    with gl.policy_context(mode="cpu"):
        root = _root_with_ones(x)
    alone, with_ones = factor_of_triangle(root[:p, :p])[0], factor_of_triangle(root)[0]
    return int(alone.rank(own_tolerance) == with_ones.rank(tolerance)), None


def find_obvious_constant(x: Any, declared: bool) -> tuple[int, int | None] | None:
    """The same for a small X in the usual cases, quickly enough to make up for the record that its fit leaves."""
    is_plain = type(x) is np.ndarray and x.ndim == 2 and x.size and x.dtype == np.float64
    if not is_plain or np.count_nonzero(np.isfinite(x)) != x.size:
        return None
    for column in (x[0] == 1).nonzero()[0]:
        if not np.count_nonzero(x[:, column] != 1):
            return 1, int(column)
    n, p = x.shape
    if declared or n <= p:
        return None
    with_ones = np.ones((n, p + 1), order="F")
    with_ones[:, :p] = x
    _, values, _, failed = linalg.lapack.dgesdd(with_ones, compute_uv=False, overwrite_a=True)
    return (0, None) if not failed and values[-1] > 100 * n * EPSILON * values[0] else None


def precision_of(x: Array) -> float:
    """The ε in NumPy's `matrix_rank`."""
    return float(np.finfo(x.dtype).eps) if x.dtype.kind == "f" else EPSILON


@np.errstate(all="ignore")
def _sum_of_squares(x: Array) -> float:
    """By NumPy's threads if they can read X: the code before a model often leaves them spinning against any others."""
    if x.dtype != np.float64 or not (x.flags.forc and x.flags.aligned):
        return sum_of_squares(x)
    entries = x.ravel(order="K")
    return float(entries @ entries)


def _constant_columns(x: Array, sample: Array) -> Array:
    """Those that are not zero."""
    columns = np.flatnonzero((sample == x[0]).all(axis=0) & (x[0] != 0))
    for start in range(0, len(x), _ROWS_AT_ONCE):
        columns = columns[(x[start : start + _ROWS_AT_ONCE, columns] == x[0, columns]).all(axis=0)]
    return columns


def _has_full_rank(sample: Array, tolerance: float) -> bool:
    """With a column of ones. No singular value of all the rows is less than the sample's."""
    rows = np.column_stack([sample, np.ones(len(sample))])
    gram = Gram(rows.T @ rows)
    return not gram.doubtful(MILD_CONDITION**2) and np.sqrt(gram.values[0]) * gram.lengths.min() > 2 * tolerance


def _root_with_ones(x: Array) -> Array:
    """The R of [X, 1]."""
    n, p = x.shape
    ones = np.ones(n)
    matrix = np.full((p + 1, p + 1), float(n))
    matrix[:p, :p] = gl.gram(x, None if x.dtype == np.float64 else ones)
    matrix[p, :p] = matrix[:p, p] = gl.crossprod(x, ones)
    return triangle_of(x, ones) if Gram(matrix).doubtful() else linalg.cholesky(matrix)
