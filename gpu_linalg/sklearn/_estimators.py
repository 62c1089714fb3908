"""The seven classes. Each only names the function that fits it, which is imported once the release is known to suit."""

from typing import Any, Self

from sklearn import linear_model  # type: ignore[import-untyped]

from gpu_linalg._fit.stand_in import StandIn
from gpu_linalg.sklearn._docstrings import documented
from gpu_linalg.sklearn._handover import fit_or_hand_over


@documented
class LinearRegression(linear_model.LinearRegression, metaclass=StandIn):  # type: ignore[misc]
    _original = linear_model.LinearRegression

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        fit_or_hand_over(self, "LinearRegression", "_least_squares", super().fit, X, y, sample_weight)
        return self


@documented
class Ridge(linear_model.Ridge, metaclass=StandIn):  # type: ignore[misc]
    _original = linear_model.Ridge

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        fit_or_hand_over(self, "Ridge", "_ridge", super().fit, X, y, sample_weight)
        return self


@documented
class RidgeCV(linear_model.RidgeCV, metaclass=StandIn):  # type: ignore[misc]
    _original = linear_model.RidgeCV

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        fit_or_hand_over(self, "RidgeCV", "_ridge_cv", super().fit, X, y, sample_weight, **params)
        return self


@documented
class LogisticRegression(linear_model.LogisticRegression, metaclass=StandIn):  # type: ignore[misc]
    _original = linear_model.LogisticRegression

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        fit_or_hand_over(self, "LogisticRegression", "_logistic", super().fit, X, y, sample_weight)
        return self


@documented
class PoissonRegressor(linear_model.PoissonRegressor, metaclass=StandIn):  # type: ignore[misc]
    _original = linear_model.PoissonRegressor

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        fit_or_hand_over(self, "PoissonRegressor", "_glm", super().fit, X, y, sample_weight)
        return self


@documented
class GammaRegressor(linear_model.GammaRegressor, metaclass=StandIn):  # type: ignore[misc]
    _original = linear_model.GammaRegressor

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        fit_or_hand_over(self, "GammaRegressor", "_glm", super().fit, X, y, sample_weight)
        return self


@documented
class TweedieRegressor(linear_model.TweedieRegressor, metaclass=StandIn):  # type: ignore[misc]
    _original = linear_model.TweedieRegressor

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        fit_or_hand_over(self, "TweedieRegressor", "_glm", super().fit, X, y, sample_weight)
        return self
