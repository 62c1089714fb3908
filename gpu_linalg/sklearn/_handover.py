"""Whose fit runs: the library's, or the parent class's.

A fitter is a module with `check(model, X)`, which looks at the options, and `fit(model, X, y, sample_weight, held)`.
Either may raise `HandOver`, and `fit` does so before it sets a coefficient.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

import sklearn  # type: ignore[import-untyped]

import gpu_linalg as gl
from gpu_linalg._extras import is_within
from gpu_linalg._fit.reporting import left_to_parent, own_fit
from gpu_linalg._loading import load

# From the first release, up to but without the second. The fitters follow its solvers, and import private names.
TESTED = ("1.9", "1.10")
# Under the mode "auto", routing a smaller fit's steps would cost more than they save.
LEAST_ENTRIES = 2**20


class HandOver(Exception):
    """The parent's fit has to run. The message ends a sentence after "since", and never quotes data."""


def fit_or_hand_over(
    model: Any, name: str, module: str, parents_fit: Callable[..., Any], X: Any, y: Any, weights: Any, **params: Any
) -> None:
    shape = shape_of(X)
    try:
        _check_setting(shape)
        fitter = load(f"gpu_linalg.sklearn.{module}")
        fitter.check(model, X)
    except HandOver as reason:
        why = str(reason)
    else:
        with own_fit(name, shape), ExitStack() as held:
            with suppress(_ReachedTheData):
                parents_fit(_NoData(), y, sample_weight=weights, **params)
            try:
                fitter.fit(model, X, y, weights, held, **params)
                return
            except HandOver as reason:
                why = str(reason)
    with left_to_parent(name, shape, why):
        parents_fit(X, y, sample_weight=weights, **params)


def shape_of(X: Any) -> tuple[int, ...]:
    """As far as it is known before X is converted."""
    if isinstance(X, list | tuple):
        return (len(X), *shape_of(X[0])) if X else (0,)
    shape = getattr(X, "shape", ())
    return tuple(shape) if isinstance(shape, tuple) and all(isinstance(size, int) for size in shape) else ()


def _check_setting(shape: tuple[int, ...]) -> None:
    if not is_within(sklearn.__version__, *TESTED):
        raise HandOver(f"scikit-learn {sklearn.__version__} is untested")
    if len(shape) != 2:
        raise HandOver("X is not a matrix of known shape")
    if shape[0] * shape[1] < LEAST_ENTRIES and gl.get_policy().mode == "auto":
        raise HandOver("the problem is too small to gain")
    if sklearn.get_config()["array_api_dispatch"]:
        raise HandOver("array_api_dispatch is on")


class _ReachedTheData(Exception):
    pass


class _NoData:
    """As X, it stops the parent's fit once that has checked the parameters, and raised or warned in its own words."""

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _ReachedTheData
