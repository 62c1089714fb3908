"""The penalised mean loss of a linear model, in the form that scikit-learn's solvers call."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

import gpu_linalg as gl
from gpu_linalg._operands.protocol import Array
from gpu_linalg.sklearn._handover import HandOver
from gpu_linalg.sklearn._inputs import NOT_FINITE, column_sums
from gpu_linalg.sklearn._row_losses import Loss, Terms, row_sums

# The parent's Newton solver turns to L-BFGS if more than this share of the weight has no positive curvature.
MOST_FLAT_WEIGHT = 0.25


class Rows(NamedTuple):
    """The data, held for the fit. `shares` are the weights over their sum, and one number if all are equal."""

    X: Any
    response: Any
    shares: Any


class _Point(NamedTuple):
    coef: Array
    terms: Terms
    loss: float
    gradient: Array


class Objective:
    """It takes the place of a `LinearModelLoss`, but holds the data, and so ignores what the solvers pass for those.

    The coefficients come flat. As a table they have a row for each column of X, then the intercept's, and a column for
    each class if there are more than two.
    """

    def __init__(
        self, rows: Rows, row_loss: Loss, base_loss: Any, fit_intercept: bool, penalty: float, dtype: Any
    ) -> None:
        """Products with X are in `dtype`, and the rest is in float64."""
        self.base_loss, self.fit_intercept = base_loss, fit_intercept
        self._X, self._response, self._shares = rows
        self._row_loss, self._penalty, self._dtype = row_loss, penalty, dtype
        self._classes = base_loss.n_classes if base_loss.is_multiclass else 1
        self._last: _Point | None = None

    def close(self) -> None:
        """A solver may outlive the fit in a cycle of references, and must not keep rows on a device."""
        self._last = None

    def require_finite(self, start: Array) -> None:
        """The first gradient shows a NaN in X, except in a row that it multiplies by 0, which BLAS may skip."""
        point = self._at(start)
        sums = point.gradient
        if not (np.all(point.terms.slope) and np.all(self._shares)):
            with np.errstate(all="ignore"):
                sums = gl.matmul(self._X, np.ones(self._X.shape[1], self._dtype)).sum()
        if not np.isfinite(sums).all():
            raise HandOver(NOT_FINITE)

    def weight_intercept_raw(self, coef: Array, X: Any = None) -> tuple[None, None, Any]:
        return None, None, self._predictor(coef)

    def loss(self, coef: Array, *data: Any, raw_prediction: Any = None, **named: Any) -> float:
        return self._at(coef, raw_prediction).loss

    def gradient(self, coef: Array, *data: Any) -> Array:
        return self._at(coef).gradient.copy()

    def loss_gradient(self, coef: Array, *data: Any, raw_prediction: Any = None, **named: Any) -> tuple[float, Array]:
        point = self._at(coef, raw_prediction)
        return point.loss, point.gradient.copy()

    def gradient_hessian(
        self, coef: Array, *, gradient_out: Array, hessian_out: Array, raw_prediction: Any, **named: Any
    ) -> tuple[Array, Array, bool]:
        point = self._at(coef, raw_prediction)
        gradient_out[...] = point.gradient
        with np.errstate(all="ignore"):
            curvature, step = point.terms.curvature(), self._classes
            if step > 1:
                for a, b in combinations_with_replacement(range(step), 2):
                    block = self._mean_squares(curvature[:, a] * (float(a == b) - curvature[:, b]))
                    hessian_out[a::step, b::step] = hessian_out[b::step, a::step] = block
            elif self._mean(curvature <= 0) > MOST_FLAT_WEIGHT:
                return gradient_out, hessian_out, True
            else:
                hessian_out[...] = self._mean_squares(np.abs(curvature))
        slopes = np.arange(self._X.shape[1] * step)
        hessian_out[slopes, slopes] += self._penalty
        return gradient_out, hessian_out, False

    def gradient_hessian_product(self, coef: Array, *data: Any) -> tuple[Array, Callable[[Array], Array]]:
        point = self._at(coef)
        curvature = point.terms.curvature()

        def hessian_times(direction: Array) -> Array:
            change = self._predictor(direction)
            if self._classes > 1:
                change = change - row_sums(curvature * change)[:, None]
            return self._penalised_means(curvature * change, direction)

        return point.gradient.copy(), hessian_times

    def _at(self, coef: Array, predictor: Any = None) -> _Point:
        """A Newton step starts where its line search ended, so the last point is kept."""
        if self._last is None or not np.array_equal(coef, self._last.coef):
            self._last = None  # its rows' memory serves the next
            with np.errstate(all="ignore"):
                terms = self._row_loss(self._response, self._predictor(coef) if predictor is None else predictor)
                slopes = self._slopes(coef).ravel()
                loss = self._mean(terms.loss) + float(0.5 * self._penalty * (slopes @ slopes))
                self._last = _Point(coef.copy(), terms, loss, self._penalised_means(terms.slope, coef))
        return self._last

    def _table(self, coef: Array) -> Array:
        return coef.reshape(-1, self._classes) if self._classes > 1 else coef

    def _slopes(self, coef: Array) -> Array:
        return self._table(coef)[: self._X.shape[1]]

    def _predictor(self, coef: Array) -> Any:
        if (slopes := self._slopes(coef)).any():
            product = gl.matmul(self._X, slopes.astype(self._dtype)).astype(np.float64, copy=False)
        else:  # as at a cold start
            product = np.zeros_like(self._response, np.float64)
        return product + self._table(coef)[-1] if self.fit_intercept else product

    def _weighted(self, values: Any) -> tuple[Any, float]:
        """Two factors of the values times their rows' shares. Equal shares can wait until the rows are summed."""
        if isinstance(self._shares, float):
            return values, self._shares
        return values * (self._shares if values.ndim == 1 else self._shares[:, None]), 1.0

    def _mean(self, values: Any) -> float:
        weighted, share = self._weighted(values)
        return float(weighted.sum()) * share

    def _sums(self, weighted: Any) -> Array:
        """XᵀV, with the intercept's row."""
        sums = column_sums(self._X, weighted.astype(self._dtype, copy=False))
        return np.concatenate([sums, [weighted.sum(axis=0)]]) if self.fit_intercept else sums

    def _penalised_means(self, values: Any, coef: Array) -> Array:
        weighted, share = self._weighted(values)
        means = self._sums(weighted) * share
        means[: self._X.shape[1]] += self._penalty * self._slopes(coef)
        return means.astype(coef.dtype).ravel()

    def _mean_squares(self, curvature: Any) -> Array:
        """XᵀHX, with the intercept's row and column."""
        weighted, share = self._weighted(curvature)
        squares: Array = gl.gram(self._X, weighted.astype(self._dtype, copy=False))
        if self.fit_intercept:
            squares = np.pad(squares, (0, 1))
            squares[-1] = squares[:, -1] = self._sums(weighted)
        return squares * share
