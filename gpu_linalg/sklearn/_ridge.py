"""The fit of `Ridge`, for the solvers "cholesky" and "svd"."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn.linear_model import ridge_regression  # type: ignore[import-untyped]

from gpu_linalg._operands.protocol import Array
from gpu_linalg.sklearn._centred import Centred
from gpu_linalg.sklearn._handover import HandOver
from gpu_linalg.sklearn._inputs import checked_weights, float_type, validated
from gpu_linalg.sklearn._least_squares import as_numbers, require_tall, set_solution


def check(model: Any, X: Any) -> None:
    if model.positive:
        raise HandOver("positive=True")
    if model.solver not in ("auto", "cholesky", "svd"):
        raise HandOver(f"solver={model.solver!r}")
    if sparse.issparse(X) and (model.solver != "cholesky" or model.fit_intercept):
        raise HandOver("a sparse X takes an iterative solver")
    require_tall(X)


def fit(model: Any, X: Any, y: Any, sample_weight: Any, held: ExitStack) -> None:
    X, y = validated(model, X, y, y_numeric=True, multi_output=True)
    dtype, targets = float_type(X), y.size // len(y)
    alphas = np.ravel(np.asarray(model.alpha, dtype)).astype(np.float64)
    if len(alphas) not in (1, targets) or not ((alphas >= 0) & (alphas < np.inf)).all():
        raise HandOver("alpha is not one penalty, or one for each target")
    weights, by_svd = checked_weights(sample_weight, y, dtype), model.solver == "svd"
    data = Centred(X, as_numbers(y, dtype), weights, model.fit_intercept, held, 0.0 if by_svd else alphas.min())
    if by_svd:
        coef = ridge_regression(*data.reduced(), alphas, solver="svd").reshape(targets, -1).T
    else:
        coef = _by_cholesky(data, np.broadcast_to(alphas, targets))
    model.n_iter_, model.solver_ = None, "svd" if by_svd else "cholesky"
    set_solution(model, data, coef, y, dtype, flat=targets == 1)


def _by_cholesky(data: Centred, alphas: Array) -> Array:
    """With SciPy's solver, whose warning of an ill-conditioned matrix is the parent's."""
    coef = np.empty_like(data.cross)
    for alpha in np.unique(alphas):
        matrix, chosen = data.gram + alpha * np.eye(len(coef)), alphas == alpha
        try:
            coef[:, chosen] = linalg.solve(matrix, data.cross[:, chosen], assume_a="pos", overwrite_a=True)
        except linalg.LinAlgError:
            raise HandOver("the penalised normal equations are singular") from None
    return coef
