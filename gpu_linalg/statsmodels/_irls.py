"""The iteratively reweighted least squares of statsmodels' GLM: its steps and its stopping rule, on resident rows."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from statsmodels.genmod import families  # type: ignore[import-untyped]

from gpu_linalg._operands.protocol import Array
from gpu_linalg.statsmodels._least_squares import Factor, OutOfRange, least_squares
from gpu_linalg.statsmodels._rows import Rows, predicts_perfectly, to_numpy
from gpu_linalg.statsmodels._warnings import warn_of_separation

# These are written in NumPy's functions alone, so they take `Array`s. Any other gets NumPy's own arrays.
_FAMILIES = ("Gaussian", "Binomial", "Poisson", "Gamma", "InverseGaussian", "NegativeBinomial", "Tweedie")
_LINKS = ("Identity", "Log", "Logit", "CLogLog", "Power", "Sqrt", "InversePower", "InverseSquared")


class Stopping(NamedTuple):
    criterion: str  # a key of the history
    atol: float
    rtol: float
    maxiter: int


class Outcome(NamedTuple):
    history: dict[str, Any]
    converged: bool
    factor: Factor  # of the last step, as are the weights
    weights: Array
    mu: Array
    scale: Any


def iterate(model: Any, rows: Rows, start: Any, stopping: Stopping) -> Outcome:
    model, mean_at, placed = _on_rows(model, rows)
    family, y, offset = model.family, model.endog, model._offset_exposure
    prior_weights = model.iweights * model.n_trials

    def deviance(mu: Any, scale: Any) -> Any:
        return family.deviance(y, mu, model.var_weights, model.freq_weights, scale)

    def predictor(beta: Array) -> Any:
        product = placed(rows.x @ beta)
        return product + offset if np.ndim(offset) or offset else product

    beta = None if start is None else np.asarray(start, np.float64)
    if beta is None:
        mu = family.starting_mu(y)
        eta = family.predict(mu)
    else:
        eta = predictor(beta)
        mu = mean_at(eta)
    scale, errors = model.estimate_scale(mu), y - mu
    history: dict[str, Any] = {
        "params": [np.inf, np.zeros(rows.x.shape[1]) if start is None else start],
        "deviance": [np.inf, deviance(mu, scale)],
    }
    if np.isnan(history["deviance"][-1]):
        raise OutOfRange("the first deviance is not a number")

    converged, steps = False, 0
    while steps < stopping.maxiter and not converged:
        weights, residuals = prior_weights * family.weights(mu), family.link.deriv(mu) * errors
        if not weights.min() >= 0:
            raise OutOfRange("a working weight is negative or not a number")
        near = None if beta is None else (beta, residuals)
        beta, factor = least_squares(rows, eta + residuals - offset, weights, near)
        if not np.isfinite(beta).all():
            raise OutOfRange("a working response is not finite")
        eta = predictor(beta)
        mu = mean_at(eta)
        history["params"].append(beta)
        history["deviance"].append(deviance(mu, scale))  # by the scale of the step before
        scale, errors, steps = model.estimate_scale(mu), y - mu, steps + 1
        if predicts_perfectly(errors):
            warn_of_separation()
        before, now = history[stopping.criterion][-2:]
        converged = np.allclose(before, now, atol=stopping.atol, rtol=stopping.rtol)
    return Outcome(history | {"iteration": steps}, converged, factor, to_numpy(weights), to_numpy(mu), scale)


def _on_rows(model: Any, rows: Rows) -> tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]:
    """A model whose vectors suit its family; its inverse link; and what makes Xβ such a vector."""
    family = model.family
    takes_arrays = any(type(family) is getattr(families, name) for name in _FAMILIES) and any(
        type(family.link) is getattr(families.links, name) for name in _LINKS
    )
    if not takes_arrays or type(family.variance).__module__ != families.varfuncs.__name__:
        return model, family.fitted, to_numpy
    moved = copy.copy(model)
    moved.endog, moved._offset_exposure = rows.beside(model.endog), rows.beside(model._offset_exposure)
    for name in ("freq_weights", "var_weights", "iweights", "n_trials"):
        weights = getattr(model, name)
        setattr(moved, name, 1.0 if np.all(weights == 1) else rows.beside(weights))
    # The logit's own inverse would bring its argument to the host.
    return moved, special.expit if type(family.link) is families.links.Logit else family.fitted, lambda eta: eta
