"""The seven classes. Each only names the function that fits it, which is imported once the release is known to suit."""

from typing import Any, Self

from sklearn import linear_model  # type: ignore[import-untyped]

from gpu_linalg.sklearn._docstrings import documented
from gpu_linalg.sklearn._handover import fit_or_hand_over


@documented
class LinearRegression(linear_model.LinearRegression):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        fit_or_hand_over(self, "LinearRegression", "_least_squares", super().fit, X, y, sample_weight)
        return self


@documented
class Ridge(linear_model.Ridge):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        fit_or_hand_over(self, "Ridge", "_ridge", super().fit, X, y, sample_weight)
        return self


@documented
class RidgeCV(linear_model.RidgeCV):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        fit_or_hand_over(self, "RidgeCV", "_ridge_cv", super().fit, X, y, sample_weight, **params)
        return self


@documented
class LogisticRegression(linear_model.LogisticRegression):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        fit_or_hand_over(self, "LogisticRegression", "_logistic", super().fit, X, y, sample_weight)
        return self


@documented
class PoissonRegressor(linear_model.PoissonRegressor):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        fit_or_hand_over(self, "PoissonRegressor", "_glm", super().fit, X, y, sample_weight)
        return self


@documented
class GammaRegressor(linear_model.GammaRegressor):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        fit_or_hand_over(self, "GammaRegressor", "_glm", super().fit, X, y, sample_weight)
        return self


@documented
class TweedieRegressor(linear_model.TweedieRegressor):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        fit_or_hand_over(self, "TweedieRegressor", "_glm", super().fit, X, y, sample_weight)
        return self
