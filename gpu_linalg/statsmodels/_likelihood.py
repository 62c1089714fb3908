"""A discrete model's log-likelihood and its derivatives: statsmodels' formulas for each row, on resident rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import gpu_linalg as gl
from gpu_linalg._fit import small_steps
from gpu_linalg._operands.protocol import Array
from gpu_linalg.statsmodels._rows import Rows, predicts_perfectly, to_numpy

# Weights that differ by less than this share of themselves change no variance by more than that share.
_SAME_WEIGHTS = 1e-10


class Likelihood:
    def __init__(self, model: Any, rows: Rows, by_newton: bool) -> None:
        self._rows = rows
        self._score_type = _NewtonScore if by_newton else np.ndarray
        self._last: tuple[Any, Array] | None = None  # weights, and their XᵀWX
        # An instance of the original class, with no more than its formulas read.
        self._formulas = formulas = object.__new__(model._original)
        vars(formulas).update(model._functions_of_arrays, exog=_Design(rows.x))
        for name in ("endog", "offset", "exposure"):
            if hasattr(model, name):
                setattr(formulas, name, rows.beside(getattr(model, name)))
        twin = object.__new__(model._original)  # a cycle would keep the vectors after the fit
        vars(twin).update(vars(formulas))
        formulas.predict = _Remembering(twin.predict)

    def loglike(self, params: Any) -> Any:
        return self._formulas.loglike(params)

    def score(self, params: Any) -> Array:
        score = gl.crossprod(self._rows.x, self._formulas.score_factor(params))
        return np.asarray(score).view(self._score_type)

    def hessian(self, params: Any) -> Array:
        """Newton's last step is often too short to change it, and then it needs no pass over X."""
        weights = -self._formulas.hessian_factor(params)  # positive weights are quicker
        if self._last is None or not (np.abs(weights - self._last[0]) <= _SAME_WEIGHTS * weights).all():
            self._last = weights, self._rows.gram(weights)
        return -self._last[1]

    def fitted_values(self, params: Any) -> Array:
        return np.asarray(to_numpy(np.dot(self._formulas.exog, params)))

    def predicts_perfectly(self, params: Any) -> bool:
        return predicts_perfectly(self._formulas.predict(params) - self._formulas.endog)


class _NewtonScore(np.ndarray[Any, Any]):
    """Keeps the optimiser's `np.linalg.solve(H, score)` off NumPy's threads, which would spin against the next pass."""

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        is_a_step = function is np.linalg.solve and not kwargs and args[1] is self and self.ndim == 1
        if is_a_step and np.shape(args[0]) == 2 * self.shape and np.result_type(args[0]) == self.dtype == np.float64:
            return small_steps.solution(np.asarray(args[0]), np.asarray(self))
        return super().__array_function__(function, types, args, kwargs)


class _Remembering:
    """A function of β that keeps its last value, which an optimiser needs several times."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._params: Array = np.empty(0)
        self._options: dict[str, Any] = {}
        self._value = None

    def __call__(self, params: Any, **options: Any) -> Any:
        params = np.array(params, np.float64)
        if options != self._options or not np.array_equal(params, self._params):
            self._params, self._options, self._value = params, options, self._function(params, **options)
        return self._value


class _Design:
    """X for `np.dot(X, β)`."""

    def __init__(self, x: Any) -> None:
        self._times, self.shape = _Remembering(x.__matmul__), x.shape

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._times(args[1]) if function is np.dot and args[0] is self else NotImplemented


def normal_density(z: Any) -> Any:
    return np.exp(-0.5 * (z * z)) / math.sqrt(2 * math.pi)
