"""The docstrings of the estimators, which list the parameters that the installed scikit-learn gives them."""

import inspect
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type[Any])

_MODELS = {
    "LinearRegression": ("Ordinary or weighted least squares", "", "x @ [0.5, 0.0]"),
    "Ridge": ("Least squares with a ridge penalty", "alpha=1.0", "x @ [0.5, 0.0]"),
    "RidgeCV": ("Ridge regression whose penalty is chosen by cross-validation", "alphas=[0.1, 10]", "x @ [0.5, 0.0]"),
    "LogisticRegression": ("Logistic regression, for two classes or more", "", "rng.logistic(0.5 * x[:, 0]) > 0"),
    "PoissonRegressor": ("Poisson regression with a log link", "alpha=0", "rng.poisson(np.exp(0.5 * x[:, 0]))"),
    "GammaRegressor": ("Gamma regression with a log link", "alpha=0", "rng.gamma(2, np.exp(0.5 * x[:, 0]))"),
    "TweedieRegressor": ("Tweedie regression", "power=1.5, alpha=0", "rng.poisson(np.exp(0.5 * x[:, 0]))"),
}

_PARAMETERS = {
    "alpha": "How strong the ridge penalty is.",
    "alphas": "The penalties to compare.",
    "alpha_per_target": "Whether each column of y gets its own penalty.",
    "C": "One over the penalty's strength; `np.inf` means no penalty.",
    "class_weight": "A factor for the weights of each class's rows.",
    "copy_X": "Whether a fit by the parent class has to leave X alone. The library's own always does.",
    "cv": "The folds. Without them, each row is left out in turn.",
    "dual": 'Whether "liblinear" solves the dual problem.',
    "fit_intercept": "Whether the model has a constant term, which is not penalised.",
    "gcv_mode": "Which factorisation gives the leave-one-out errors.",
    "intercept_scaling": 'The value of the constant column that "liblinear" adds.',
    "l1_ratio": "The share of the penalty that is a lasso.",
    "link": "The function of the mean that is linear in X.",
    "max_iter": "The most steps that an iterative solver takes.",
    "n_jobs": "How many processes the parent class may use.",
    "penalty": "The kind of penalty.",
    "positive": "Whether negative coefficients are ruled out.",
    "power": "The variance is proportional to the mean to this power.",
    "random_state": "The seed of the solvers that shuffle rows.",
    "scoring": "What ranks the penalties; by default, the mean squared error.",
    "solver": "The algorithm.",
    "store_cv_results": "Whether to keep each row's leave-one-out result in `cv_results_`.",
    "tol": "The solver's tolerance.",
    "verbose": "How much the solver prints.",
    "warm_start": "Whether to start from the last fit's coefficients.",
    "X": "The n × p matrix: an array, a table, a sparse matrix or a `gl.Array`.",
    "y": "The response, with a row for each row of X.",
    "sample_weight": "A weight for each row.",
    "**params": "Metadata for the scorer and the folds, if scikit-learn's metadata routing is on.",
}

_EXAMPLE = """
Examples
--------
>>> import numpy as np
>>> from gpu_linalg.sklearn import {name}
>>> rng = np.random.default_rng(0)
>>> x = rng.standard_normal((2000, 2))
>>> y = {response}
>>> model = {name}({arguments}).fit(x, y)
>>> np.allclose(model.coef_, [0.5, 0.0], atol=0.1)
True
"""

_CLASS = """{summary}: scikit-learn's class, fitted through gpu_linalg.

The parameters, the solvers and the fitted attributes are those of `sklearn.linear_model.{name}`, whose
manual has the details. Small problems and some options are left to that class, with a record that says why.

Parameters
----------
{parameters}

Raises
------
ValueError
    From `fit`, if a parameter is not allowed.
"""

_FIT = """Fit the model. X goes to a GPU at most once, and nothing stays there.

Parameters
----------
{parameters}

Returns
-------
{name}
    This estimator.

Raises
------
ValueError
    If a parameter is not allowed, the shapes do not fit, or the data hold NaN, infinity or an impossible response.
"""


def documented(kind: _Class) -> _Class:
    """Give the class and its `fit` their docstrings, and the module that pickles name."""
    summary, arguments, response = _MODELS[kind.__name__]
    fields = {"name": kind.__name__, "summary": summary, "arguments": arguments, "response": response}
    kind.__doc__ = (_CLASS + _EXAMPLE).format(parameters=_described(kind.__init__), **fields)
    kind.fit.__doc__ = (_FIT + _EXAMPLE).format(parameters=_described(kind.fit), **fields)
    kind.__module__ = "gpu_linalg.sklearn"
    return kind


def _described(method: Any) -> str:
    _, *parameters = inspect.signature(method).parameters.values()
    names = [f"**{each.name}" if each.kind is each.VAR_KEYWORD else each.name for each in parameters]
    return "\n".join(f"{name}\n    {_PARAMETERS.get(name, 'As in the parent class.')}" for name in names)
