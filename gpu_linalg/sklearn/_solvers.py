"""scikit-learn's solvers, with its settings, on an `Objective`."""

from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from scipy import optimize
from sklearn.linear_model._glm._newton_solver import NewtonCholeskySolver  # type: ignore[import-untyped]
from sklearn.utils.fixes import _get_additional_lbfgs_options_dict  # type: ignore[import-untyped]
from sklearn.utils.optimize import _check_optimize_result, _newton_cg  # type: ignore[import-untyped]

from gpu_linalg._operands.protocol import Array
from gpu_linalg.sklearn._inputs import hold
from gpu_linalg.sklearn._objective import Objective, Rows
from gpu_linalg.sklearn._row_losses import Loss

LBFGS_OPTIONS = {"maxls": 50, "ftol": 64 * np.finfo(np.float64).eps}


def minimised(
    model: Any,
    X: Any,
    response: Array,
    weights: Array | None,
    held: ExitStack,
    *,
    row_loss: Loss,
    base_loss: Any,
    penalty: float,
    start: Array,
    advice: str | None = None,
) -> tuple[Array, int]:
    """The flat coefficients, in the type of `start`, and the iterations. `advice` ends L-BFGS's warning."""
    X = hold(X, held)  # first, so that the vectors follow it
    shares = 1 / len(response) if weights is None else hold(weights / weights.sum(dtype=np.float64), held)
    rows = Rows(X, hold(response, held), shares)
    with closing(Objective(rows, row_loss, base_loss, model.fit_intercept, penalty, start.dtype)) as objective:
        objective.require_finite(start)
        if model.solver == "lbfgs":
            coef, iterations = _lbfgs(model, objective, start, advice)
        elif model.solver == "newton-cg":
            functions = objective.gradient_hessian_product, objective.loss, objective.gradient
            coef, iterations = _newton_cg(
                *functions, start, maxiter=model.max_iter, tol=model.tol, verbose=model.verbose
            )
        else:
            settings = {"tol": model.tol, "max_iter": model.max_iter, "verbose": model.verbose}
            solver = NewtonCholeskySolver(coef=start, linear_loss=objective, l2_reg_strength=penalty, **settings)
            # Of X, the solver reads only the type. It may return a table with a row for each class.
            coef, iterations = solver.solve(np.empty(0, start.dtype), None, None).ravel(order="F"), solver.iteration
    return coef.astype(start.dtype), iterations


def _lbfgs(model: Any, objective: Objective, start: Array, advice: str | None) -> tuple[Array, int]:
    printing = _get_additional_lbfgs_options_dict("iprint", model.verbose - 1)
    options: Any = {**LBFGS_OPTIONS, **printing, "maxiter": model.max_iter, "gtol": model.tol}
    result = optimize.minimize(objective.loss_gradient, start, method="L-BFGS-B", jac=True, options=options)
    return result.x, _check_optimize_result("lbfgs", result, model.max_iter, advice)
