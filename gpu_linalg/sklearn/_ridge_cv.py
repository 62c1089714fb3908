"""The fit of `RidgeCV`, where it scores each alpha by leaving out one row at a time."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import sklearn  # type: ignore[import-untyped]
from scipy import sparse
from sklearn.linear_model._ridge import _IdentityRegressor  # type: ignore[import-untyped]
from sklearn.metrics import check_scoring  # type: ignore[import-untyped]
from sklearn.utils.metadata_routing import process_routing  # type: ignore[import-untyped]

import gpu_linalg as gl
from gpu_linalg._operands.protocol import Array
from gpu_linalg.sklearn._centred import Centred
from gpu_linalg.sklearn._handover import HandOver
from gpu_linalg.sklearn._inputs import checked_weights, validated
from gpu_linalg.sklearn._least_squares import as_numbers, require_tall, set_solution
from gpu_linalg.sklearn._leave_one_out import Spectrum, errors

# One pass over X serves as many alphas as give this many errors for each row.
ERRORS_PER_PASS = 32
FLOAT64 = np.dtype(np.float64)


def check(model: Any, X: Any) -> None:
    if model.cv is not None:
        raise HandOver("cv is set")
    if sparse.issparse(X) and model.gcv_mode == "svd":
        raise HandOver('gcv_mode="svd" with a sparse X')
    require_tall(X, gains_from=1)


def fit(model: Any, X: Any, y: Any, sample_weight: Any, held: ExitStack, **params: Any) -> None:
    alphas = np.atleast_1d(np.asarray(model.alphas, np.float64))
    if alphas.ndim != 1 or not ((alphas > 0) & (alphas < np.inf)).all():
        raise HandOver("alphas are not positive numbers")
    # The parent computes in float64, and gives the results X's own type, of which a table has none.
    dtype = X.dtype if getattr(getattr(X, "dtype", None), "kind", "") == "f" else FLOAT64
    X, y = validated(model, X, y, y_numeric=True, multi_output=True)
    weights, by_svd = checked_weights(sample_weight, y, FLOAT64), model.gcv_mode == "svd"
    if model.scoring is not None and weights is not None and not weights.all():
        raise HandOver("scoring is set, and a weight is zero")
    data = Centred(X, as_numbers(y, FLOAT64), weights, model.fit_intercept, held, 0.0 if by_svd else alphas.min())
    spectrum, targets = Spectrum.of(data, by_svd), data.cross.shape[1]

    scorer = None if model.scoring is None else _Scorer(model, y, sample_weight, params)
    stored = np.empty((len(y), targets, len(alphas)), dtype) if model.store_cv_results else None
    scores, step = [], max(ERRORS_PER_PASS // targets, 1)
    for group in (slice(start, start + step) for start in range(0, len(alphas), step)):
        out = None if stored is None else stored[:, :, group]
        if scorer is None:
            by_target = _negated_mean_squares(data, spectrum, alphas[group], model.fit_intercept, out)
            scores += list(by_target if model.alpha_per_target else by_target.mean(axis=1))
        else:
            scores += [scorer(each) for each in _predictions(data, spectrum, alphas[group], model.fit_intercept, out)]

    if model.alpha_per_target and targets > 1:
        best = [_first_best([score[target] for score in scores]) for target in range(targets)]
        model.alpha_ = alphas[best]
        model.best_score_ = np.array([scores[position][target] for target, position in enumerate(best)])
    else:
        best = [_first_best(scores)]
        model.alpha_, model.best_score_ = float(alphas[best[0]]), scores[best[0]]
        if model.alpha_per_target and y.ndim == 1:
            model.best_score_ = model.best_score_[0]
    if stored is not None:
        model.cv_results_ = stored.reshape(*y.shape, len(alphas))
    coef = spectrum.vectors @ (spectrum.cross / (spectrum.values[:, None] + alphas[best]))
    set_solution(model, data, coef, y, dtype, flat=targets == 1)


def _first_best(scores: list[Any]) -> int:
    return max(range(len(scores)), key=scores.__getitem__)


def _negated_mean_squares(
    data: Centred, spectrum: Spectrum, alphas: Array, intercept: bool, out: Array | None
) -> Array:
    """For each alpha and target. `out` gets each row's weighted square."""
    sums = np.zeros((len(alphas), data.cross.shape[1]))
    for rows, position, error in errors(data, spectrum, alphas, intercept):
        squares, weights = np.square(error), data.weights_of(rows)
        squares = squares if weights is None else squares * weights[:, None]
        sums[position] += squares.sum(axis=0)
        if out is not None:
            out[rows, :, position] = _on_host(squares)
    return -sums / int(data.X.shape[0])


def _predictions(data: Centred, spectrum: Spectrum, alphas: Array, intercept: bool, out: Array | None) -> Array:
    """For each alpha, row and target."""
    predictions = np.empty((len(alphas), *data.y.shape))
    for rows, position, error in errors(data, spectrum, alphas, intercept):
        predictions[position, rows] = _on_host(data.y[rows] - error) + data.y_mean
    if out is not None:
        out[...] = predictions.transpose(1, 2, 0)
    return predictions


def _on_host(values: Any) -> Any:
    return values.numpy() if isinstance(values, gl.Array) else values


class _Scorer:
    """The user's `scoring`, with the metadata that scikit-learn would pass to it."""

    def __init__(self, model: Any, y: Array, sample_weight: Any, params: dict[str, Any]) -> None:
        self._score, self._y, self._per_target = check_scoring(model, model.scoring), y, model.alpha_per_target
        self._params = params if sample_weight is None else {**params, "sample_weight": sample_weight}
        if sklearn.get_config()["enable_metadata_routing"]:
            self._params = process_routing(model, "fit", **self._params).scorer.score

    def __call__(self, predictions: Array) -> Any:
        if self._per_target:
            return np.array([self._of(*pair) for pair in zip(predictions.T, self._y.T, strict=True)])
        return self._of(predictions.reshape(self._y.shape), self._y)

    def _of(self, predictions: Array, y: Array) -> Any:
        return self._score(_IdentityRegressor(), predictions, y, **self._params)
