"""The fit of `LinearRegression`: scikit-learn's least-squares solver, on p rows in place of n."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from scipy import linalg, sparse

import gpu_linalg as gl
from gpu_linalg._operands.protocol import Array
from gpu_linalg.sklearn._centred import Centred
from gpu_linalg.sklearn._handover import HandOver, shape_of
from gpu_linalg.sklearn._inputs import checked_weights, float_type, validated


def check(model: Any, X: Any) -> None:
    if model.positive:
        raise HandOver("positive=True")
    if sparse.issparse(X):
        raise HandOver("a sparse X takes an iterative solver")
    require_tall(X)


def fit(model: Any, X: Any, y: Any, sample_weight: Any, held: ExitStack) -> None:
    X, y = validated(model, X, y, dtype="numeric", y_numeric=True, multi_output=True)
    dtype = float_type(X)
    data = Centred(X, as_numbers(y, dtype), checked_weights(sample_weight, y, dtype), model.fit_intercept, held)
    coef, _, model.rank_, singular = linalg.lstsq(*data.reduced(), cond=model.tol)
    model.singular_ = singular.astype(dtype)
    set_solution(model, data, coef, y, dtype, flat=y.ndim == 1)


def require_tall(X: Any, gains_from: int = 4) -> None:
    """With fewer than `gains_from` rows for each column, the time goes to p × p work, which is no quicker here."""
    rows, columns = shape_of(X)
    if rows <= columns:
        raise HandOver("X has no more rows than columns")
    if rows < gains_from * columns and gl.get_policy().mode == "auto":
        raise HandOver("X is too nearly square to gain")


def as_numbers(y: Array, dtype: np.dtype[Any]) -> Array:
    if y.dtype.kind not in "biuf":
        raise HandOver("y is not numeric")
    with np.errstate(over="ignore"):
        y = y.astype(dtype, copy=False)
    if not np.isfinite(y).all():  # None passes scikit-learn's first check
        raise HandOver("y holds NaN or infinity")
    return y


def set_solution(model: Any, data: Centred, coef: Array, y: Array, dtype: np.dtype[Any], *, flat: bool) -> None:
    """From coefficients with a column for each target. They become a vector if `flat`."""
    model.coef_ = (coef[:, 0] if flat else coef.T).astype(dtype)
    intercepts = data.intercepts(coef).astype(dtype)
    model.intercept_ = (intercepts[0] if y.ndim == 1 else intercepts) if model.fit_intercept else 0.0
