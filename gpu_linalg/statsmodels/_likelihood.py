"""A discrete model's log-likelihood and its derivatives: statsmodels' formulas for each row, on resident rows."""

import math
from typing import Any

import numpy as np

import gpu_linalg as gl
from gpu_linalg._operands.protocol import Array
from gpu_linalg.statsmodels._rows import Rows, predicts_perfectly


class Likelihood:
    def __init__(self, model: Any, rows: Rows) -> None:
        self._rows = rows
        # An instance of the original class, with no more than its formulas read.
        self._formulas = formulas = object.__new__(model._original)
        vars(formulas).update(model._functions_of_arrays, exog=_RememberingDesign(rows.x))
        for name in ("endog", "offset", "exposure"):
            if hasattr(model, name):
                setattr(formulas, name, rows.beside(getattr(model, name)))

    def loglike(self, params: Any) -> Any:
        return self._formulas.loglike(params)

    def score(self, params: Any) -> Array:
        return np.asarray(gl.crossprod(self._rows.x, self._formulas.score_factor(params)))

    def hessian(self, params: Any) -> Array:
        return -self._rows.gram(-self._formulas.hessian_factor(params))  # positive weights are quicker

    def predicts_perfectly(self, params: Any) -> bool:
        return predicts_perfectly(self._formulas.predict(params) - self._formulas.endog)


class _RememberingDesign:
    """X for `np.dot(X, β)`, which an optimiser needs several times for each β."""

    def __init__(self, x: Any) -> None:
        self._x, self.shape = x, x.shape
        self._params: Array = np.empty(0)
        self._product = None

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is not np.dot or args[0] is not self:
            return NotImplemented
        params = np.array(args[1], np.float64)
        if not np.array_equal(params, self._params):
            self._params, self._product = params, self._x @ params
        return self._product


def normal_density(z: Any) -> Any:
    return np.exp(-0.5 * (z * z)) / math.sqrt(2 * math.pi)
