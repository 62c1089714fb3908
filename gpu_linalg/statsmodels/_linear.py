"""OLS and WLS."""

import functools
from typing import Any, ClassVar

import numpy as np
from statsmodels.regression import linear_model  # type: ignore[import-untyped]

import gpu_linalg as gl
from gpu_linalg._plan.reuse import each_call_counting
from gpu_linalg.statsmodels import _docstrings
from gpu_linalg.statsmodels._deferred import Deferred
from gpu_linalg.statsmodels._least_squares import EPSILON, least_squares
from gpu_linalg.statsmodels._model import RoutedModel, is_real_vector
from gpu_linalg.statsmodels._rows import Rows, blocks_of, to_numpy
from gpu_linalg.statsmodels._warnings import warn_of_low_rank


class WLS(RoutedModel, linear_model.WLS):  # type: ignore[misc]
    __doc__ = _docstrings.WLS
    __module__ = "gpu_linalg.statsmodels"  # the name that pickles store
    _original = linear_model.WLS
    _least_entries = 50_000
    _keywords: ClassVar[tuple[str, ...]] = ("weights",)

    @Deferred
    def wexog(self) -> Any:
        """X with each row times the root of its weight."""
        return np.sqrt(self._initial_weights)[:, None] * self.exog

    @Deferred
    def pinv_wexog(self) -> Any:
        """The p × n pseudo-inverse of `wexog`, after a fit."""
        x, weights = self._design()
        inverse, transposed = self._inverse_root, np.empty(x.shape)
        for block in blocks_of(x):
            np.matmul(x[block] @ inverse, inverse.T, out=transposed[block])  # one step would square the condition
        if weights is not None:
            transposed *= np.sqrt(weights)[:, None]
        return transposed.T

    def initialize(self) -> None:
        x = self.exog
        if isinstance(self, OLS._original) or self._why_not(x) or np.shape(self.weights) != x.shape[:1]:
            super().initialize()
            return
        self.exog = x[:, :0]  # so the original whitens no columns
        try:
            super().initialize()
        finally:
            self.exog = x
        del self.wexog
        self._initial_weights = self.weights  # the original's `wexog` does not follow later ones
        self._data_attr.append("_initial_weights")

    def fit(
        self,
        method: str = "pinv",
        cov_type: str = "nonrobust",
        cov_kwds: dict[str, Any] | None = None,
        use_t: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        x, y, weights = self._problem()
        return self._fit_by(
            lambda rows: self._fit_rows(rows, y, weights, cov_type, cov_kwds, use_t, kwargs),
            functools.partial(super().fit, method, cov_type, cov_kwds, use_t, **kwargs),
            x,
            self._why_not(x) or _why_not_solved(method, x, y, weights),
        )

    initialize.__doc__ = _docstrings.INITIALIZE
    fit.__doc__ = _docstrings.LINEAR_FIT

    def _fit_zeros(self, *args: Any, **kwargs: Any) -> Any:
        """The original gives other coefficients to the results of a fit, whose residuals then no longer hold."""
        results = super()._fit_zeros(*args, **kwargs)
        results._cache.pop("wresid", None)
        return results

    def _design(self) -> tuple[Any, Any]:
        """X, and the weights unless it has them in it. Once there is a `wexog`, the original reads only that."""
        return (self.wexog, None) if "wexog" in vars(self) else (self.exog, self._initial_weights)

    @np.errstate(invalid="ignore")
    def _problem(self) -> tuple[Any, Any, Any]:
        """X, y and the weights. The original fits `wendog`, which a simulation may have changed apart from `endog`."""
        x, weights = self._design()
        is_weighted = weights is not None and np.shape(self.endog) == weights.shape
        if is_weighted and np.array_equal(np.sqrt(weights) * self.endog, self.wendog):
            return x, self.endog, weights
        return self.wexog, self.wendog, None

    @each_call_counting(1)  # least squares has one step
    def _fit_rows(
        self, rows: Rows, y: Any, weights: Any, cov_type: str, cov_kwds: Any, use_t: Any, extra: dict[str, Any]
    ) -> Any:
        (n, p), response = rows.x.shape, rows.beside(y)
        weights = rows.beside(weights)
        params, factor = least_squares(rows, response, weights)
        residuals = response - rows.x @ params
        wresid = residuals if weights is None else residuals * np.sqrt(weights)

        del self.pinv_wexog
        self._inverse_root = factor.pseudo_inverse
        self.normalized_cov_params = factor.covariance()
        self.wexog_singular_values = factor.singular_values[:n]
        self.rank = np.intp(factor.rank(min(n, p) * EPSILON))
        if self.rank < p:
            warn_of_low_rank()

        results = self._plain_results(params, to_numpy(wresid), use_t, extra)
        if cov_type != "nonrobust":
            if factor.from_gram and cov_type in ("HC0", "HC1", "HC2", "HC3"):
                _add_sandwich(results, cov_type, rows, wresid, weights)
            keywords = dict(cov_kwds or {})
            asked_there = keywords.pop("use_t", None)
            results.use_t = False  # the default for all but the plain covariance
            results.get_robustcov_results(cov_type, asked_there if use_t is None else use_t, use_self=True, **keywords)
        return linear_model.RegressionResultsWrapper(results)

    def _plain_results(self, params: Any, wresid: Any, use_t: Any, extra: dict[str, Any]) -> Any:
        """They start with what they would otherwise take from `wexog`."""
        if isinstance(self, OLS._original):
            results = linear_model.OLSResults(self, params, self.normalized_cov_params, use_t=use_t)
        else:
            results = linear_model.RegressionResults(self, params, self.normalized_cov_params, use_t=use_t, **extra)
        if extra.get("maxiter") != 0:  # which is how statsmodels asks for results whose coefficients it will replace
            results._cache.update(wresid=wresid, nobs=float(len(wresid)))
            results._nobs_int = results.nobs  # where it outlasts `remove_data`, from 0.15 on
        return results


class OLS(WLS, linear_model.OLS):  # type: ignore[misc]
    __doc__ = _docstrings.OLS
    __module__ = "gpu_linalg.statsmodels"
    _original = linear_model.OLS
    _keywords = ("weights", "offset")


def _why_not_solved(method: Any, x: Any, y: Any, weights: Any) -> str | None:
    if method != "pinv":
        return 'the method is not "pinv"'
    if not is_real_vector(y, len(x)):
        return "y is not one finite number for each row"
    if weights is not None and not (is_real_vector(weights, len(x)) and weights.min() >= 0):
        return "a weight is negative or not finite"
    if np.result_type(x if weights is None else np.sqrt(weights[:1])) in (np.float16, np.float32):
        return "it computes in single precision for such input"
    return None


def _add_sandwich(results: Any, kind: str, rows: Rows, wresid: Any, weights: Any) -> None:
    """A covariance that allows for unequal variances, which the results would take from `pinv_wexog`."""
    bread, variances = results.normalized_cov_params, wresid * wresid
    if kind == "HC1":
        variances *= np.divide(results.nobs, results.df_resid)
    elif kind != "HC0":
        leverages = gl.quadratic_diag(rows.x, bread) * (1.0 if weights is None else weights)
        if leverages.max() > 1 - 1e-6:  # rounding decides what is left of such a row
            return
        variances /= (1 - leverages) ** (1 if kind == "HC2" else 2)
    results.het_scale = to_numpy(variances)
    results._cache[f"cov_{kind}"] = bread @ rows.gram(variances if weights is None else variances * weights) @ bread
