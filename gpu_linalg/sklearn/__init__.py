"""Drop-in subclasses of scikit-learn's linear models, whose passes over X are routed."""

from gpu_linalg._extras import import_for

import_for("sklearn", "sklearn", ["scikit-learn>=1.6"])

from gpu_linalg.sklearn._estimators import (  # noqa: E402
    GammaRegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeCV,
    TweedieRegressor,
)

__all__ = [
    "GammaRegressor",
    "LinearRegression",
    "LogisticRegression",
    "PoissonRegressor",
    "Ridge",
    "RidgeCV",
    "TweedieRegressor",
]
