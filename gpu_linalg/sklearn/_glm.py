"""The fit of `PoissonRegressor`, `GammaRegressor` and `TweedieRegressor`."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from sklearn._loss import loss as losses  # type: ignore[import-untyped]

from gpu_linalg._operands.protocol import Array
from gpu_linalg.sklearn._handover import HandOver
from gpu_linalg.sklearn._inputs import checked_weights, float_type, validated
from gpu_linalg.sklearn._least_squares import as_numbers
from gpu_linalg.sklearn._row_losses import tweedie_with_identity_link, tweedie_with_log_link
from gpu_linalg.sklearn._solvers import minimised

# Each of scikit-learn's losses as a Tweedie loss, and its power unless that is a parameter.
_FAMILIES = {
    losses.HalfPoissonLoss: (tweedie_with_log_link, 1.0),
    losses.HalfGammaLoss: (tweedie_with_log_link, 2.0),
    losses.HalfTweedieLoss: (tweedie_with_log_link, None),
    losses.HalfTweedieLossIdentity: (tweedie_with_identity_link, None),
}


def check(model: Any, X: Any) -> None:
    if model.solver not in ("lbfgs", "newton-cholesky"):
        raise HandOver('the solver is neither "lbfgs" nor "newton-cholesky"')


def fit(model: Any, X: Any, y: Any, sample_weight: Any, held: ExitStack) -> None:
    base_loss = model._get_loss()
    if type(base_loss) not in _FAMILIES:
        raise HandOver("a subclass has a loss of its own")
    X, y = validated(model, X, y, y_numeric=True)
    dtype = float_type(X)
    y, weights = as_numbers(y, dtype), checked_weights(sample_weight, y, dtype)
    if not base_loss.in_y_true_range(y):
        raise HandOver("y is outside the family's range")
    start = _start(model, X.shape[1], base_loss.link.link(np.average(y, weights=weights))).astype(dtype)
    family, power = _FAMILIES[type(base_loss)]
    row_loss = partial(family, power=power or base_loss.closs.power)
    coef, model.n_iter_ = minimised(
        model, X, y, weights, held, row_loss=row_loss, base_loss=base_loss, penalty=model.alpha, start=start
    )
    model._base_loss = base_loss
    model.coef_, model.intercept_ = (coef[:-1], coef[-1]) if model.fit_intercept else (coef, 0.0)


def _start(model: Any, columns: int, intercept: float) -> Array:
    slopes = np.zeros(columns)
    if model.warm_start and hasattr(model, "coef_"):
        slopes, intercept = np.asarray(model.coef_), model.intercept_
        if slopes.shape != (columns,):
            raise HandOver("the warm start has another shape")
    return np.append(slopes, intercept) if model.fit_intercept else slopes
