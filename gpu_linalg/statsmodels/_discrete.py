"""Logit, Probit and Poisson. statsmodels' own optimisers run, on a likelihood whose passes over X are routed."""

import functools
from typing import Any, ClassVar

import numpy as np
from scipy import special
from statsmodels.discrete import discrete_model  # type: ignore[import-untyped]
from statsmodels.tools.tools import matrix_rank  # type: ignore[import-untyped]

from gpu_linalg.statsmodels import _docstrings
from gpu_linalg.statsmodels._deferred import Deferred
from gpu_linalg.statsmodels._least_squares import EPSILON, Gram, OutOfRange
from gpu_linalg.statsmodels._likelihood import Likelihood, normal_density
from gpu_linalg.statsmodels._model import RoutedModel, lending, lent_to, why_not_vectors
from gpu_linalg.statsmodels._rows import Rows, on_rows

_METHODS = ("newton", "bfgs", "lbfgs", "nm")
# statsmodels inverts the Hessian as it is. Beyond this condition, the order of its sums decides the eighth digit.
_WORST_CONDITION = 1e7
# From 0.15 on, they would multiply X by β on NumPy's threads as soon as they are made.
_RESULTS_READ_FITTED_VALUES = "__init__" in vars(discrete_model.BinaryResults)


class _RoutedDiscrete(RoutedModel):
    _least_entries = 500_000
    # In place of those methods of the original that would bring an `Array` to the host.
    _functions_of_arrays: ClassVar[dict[str, Any]] = {}

    _check_rank: bool

    @Deferred
    def _rank(self) -> int:
        try:
            return on_rows(self.exog, _full_rank)
        except OutOfRange:
            return int(matrix_rank(self.exog, method="qr"))

    @Deferred
    def df_model(self) -> float:
        """The rank of X, less one."""
        return float(self._rank - 1)

    @Deferred
    def df_resid(self) -> float:
        """The number of rows, less the rank of X."""
        return float(len(self.exog) - self._rank)

    def initialize(self) -> None:
        if self._check_rank and not self._why_not(self.exog):
            del self._rank, self.df_model, self.df_resid
        else:
            super().initialize()  # type: ignore[misc]

    def fit(
        self,
        start_params: Any = None,
        method: str = "newton",
        maxiter: int = 35,
        full_output: bool | int = 1,
        disp: bool | int = 1,
        callback: Any = None,
        **kwargs: Any,
    ) -> Any:
        parent: Any = super()
        fit = functools.partial(parent.fit, start_params, method, maxiter, full_output, disp, callback, **kwargs)

        def fit_on(rows: Rows) -> Any:
            try:
                self._rank = _full_rank(rows)
            except OutOfRange:
                if self._check_rank and "_rank" not in vars(self):
                    self._rank = int(matrix_rank(self.exog, method="qr"))
                raise
            with lending(self, Likelihood(self, rows, by_newton=method == "newton")):
                results = fit()
            if "score" in (reported := results.mle_retvals or {}):
                reported["score"] = np.asarray(reported["score"])  # a plain array, for pickles
            return results

        return self._fit_by(fit_on, fit, self.exog, self._why_not(self.exog) or self._why_not_by(method))

    def loglike(self, params: Any) -> Any:
        return (self._likelihood(params) or super()).loglike(params)  # type: ignore[union-attr]

    def score(self, params: Any) -> Any:
        return (self._likelihood(params) or super()).score(params)  # type: ignore[union-attr]

    def hessian(self, params: Any) -> Any:
        return (self._likelihood(params) or super()).hessian(params)  # type: ignore[union-attr]

    initialize.__doc__ = _docstrings.INITIALIZE
    fit.__doc__ = _docstrings.DISCRETE_FIT
    loglike.__doc__ = _docstrings.LOGLIKE
    score.__doc__ = _docstrings.SCORE
    hessian.__doc__ = _docstrings.HESSIAN

    def _check_perfect_pred(self, params: Any, *args: Any) -> None:
        likelihood = self._likelihood(params)
        if likelihood is None or likelihood.predicts_perfectly(params):
            super()._check_perfect_pred(params, *args)  # type: ignore[misc]

    def _likelihood(self, params: Any) -> Likelihood | None:
        """While this model's fit is ours. Parameters of another kind are for the original to take or refuse."""
        likelihood: Likelihood | None = lent_to(self)
        if likelihood is None or np.shape(params) != self.exog.shape[1:] or np.iscomplexobj(params):
            return None
        return likelihood

    def _why_not_by(self, method: Any) -> str | None:
        if method not in _METHODS:
            return f"the method is none of {', '.join(_METHODS)}"
        shifts = [getattr(self, name, 0.0) for name in ("offset", "exposure")]
        return why_not_vectors(len(self.exog), self.endog, *shifts)


class _WithFittedValues(discrete_model.BinaryModel):  # type: ignore[misc]
    """Comes after the original among a model's bases, and so between its optimiser and the making of its results."""

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        optimum = super().fit(*args, **kwargs)
        if _RESULTS_READ_FITTED_VALUES and (likelihood := self._likelihood(optimum.params)):
            vars(optimum).setdefault("_cache", {})["fittedvalues"] = likelihood.fitted_values(optimum.params)
        return optimum


class Logit(_RoutedDiscrete, discrete_model.Logit, _WithFittedValues):  # type: ignore[misc]
    __doc__ = _docstrings.LOGIT
    __module__ = "gpu_linalg.statsmodels"  # the name that pickles store
    _original = discrete_model.Logit
    _functions_of_arrays: ClassVar[dict[str, Any]] = {"cdf": special.expit}


class Probit(_RoutedDiscrete, discrete_model.Probit, _WithFittedValues):  # type: ignore[misc]
    __doc__ = _docstrings.PROBIT
    __module__ = "gpu_linalg.statsmodels"
    _original = discrete_model.Probit
    _functions_of_arrays: ClassVar[dict[str, Any]] = {"cdf": special.ndtr, "pdf": normal_density}


class Poisson(_RoutedDiscrete, discrete_model.Poisson):  # type: ignore[misc]
    __doc__ = _docstrings.POISSON
    __module__ = "gpu_linalg.statsmodels"
    _original = discrete_model.Poisson


def _full_rank(rows: Rows) -> int:
    """The number of columns, if they are well apart."""
    gram, p = Gram(rows.gram()), rows.x.shape[1]
    if gram.doubtful(_WORST_CONDITION) or gram.factor().rank(10 * p * EPSILON) < p:
        raise OutOfRange("the columns are so nearly dependent that its own rounding is part of its answer")
    return int(p)
