"""glum's estimators, with the design matrix swapped once glum has checked it.

Swapping it earlier does nothing: glum unwraps any tabmat subclass that is passed to `fit`.
"""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

import glum  # type: ignore[import-untyped]
import joblib  # type: ignore[import-untyped]
import numpy as np
import tabmat  # type: ignore[import-untyped]
from glum._glm import GeneralizedLinearRegressorBase  # type: ignore[import-untyped]

import gpu_linalg as gl
from gpu_linalg.glum import _docstrings
from gpu_linalg.glum._covariance import robust_covariance
from gpu_linalg.glum._inputs import refuse_hidden_faults
from gpu_linalg.glum._matrix import RoutedMatrix

# What the running fit has to release. It is not kept on the estimator, which glum pickles in the middle of a fit.
_cleanup: ContextVar[ExitStack] = ContextVar("gpu_linalg_glum_cleanup")


def _releasing(fit: Callable[..., Any], docstring: str) -> Callable[..., Any]:
    """Keeps the signature of `fit`, from which scikit-learn learns what it may pass."""

    @functools.wraps(fit)
    def fit_and_release(self: Any, *args: Any, context: Any = None, **kwargs: Any) -> Any:
        with ExitStack() as cleanup:
            cleanup.callback(_cleanup.reset, _cleanup.set(cleanup))
            return fit(self, *args, context=_past_this_frame(context), **kwargs)

    fit_and_release.__doc__ = docstring
    return fit_and_release


def _past_this_frame(context: Any) -> Any:
    """A number tells glum how many frames up a formula's variables are, and an override adds one."""
    return context + 1 if isinstance(context, int) else context


class _ResidentDesign(GeneralizedLinearRegressorBase):  # type: ignore[misc]
    def _set_up_and_check_fit_args(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, force_all_finite: Any, context: Any = None
    ) -> tuple[Any, ...]:
        given = X if isinstance(X, gl.Resident) else None
        X = X if given is None else given.numpy()
        for name, value in {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset}.items():
            refuse_hidden_faults(value, name)
        check = functools.partial(super()._set_up_and_check_fit_args, X, y, sample_weight, offset, context=context)
        if not (force_all_finite and isinstance(X, np.ndarray)):
            design, *rest = check(force_all_finite=force_all_finite)
            return _made_resident(design, given), *rest

        # glum's search for NaN reads all of X on one core. A product finds out as much, and only if it finds
        # something does glum search, so that the error is its own.
        with np.errstate(invalid="ignore"):
            design, y, weights, *rest = check(force_all_finite=False)
        design = _made_resident(design, given)
        if not (np.isfinite(weights.sum()) and design.has_finite_means()):
            check(force_all_finite=force_all_finite)
        return design, y, weights, *rest

    @functools.wraps(GeneralizedLinearRegressorBase.covariance_matrix)
    def covariance_matrix(self, X: Any = None, *args: Any, context: Any = None, **kwargs: Any) -> Any:
        if any(isinstance(block, RoutedMatrix) for block in _blocks(X)):  # only `fit` has such a matrix to pass
            return self._store_covariance_matrix(X, **kwargs)
        return super().covariance_matrix(X, *args, context=_past_this_frame(context), **kwargs)

    covariance_matrix.__doc__ = _docstrings.COVARIANCE_MATRIX

    def _store_covariance_matrix(
        self, X: Any, *, y: Any, sample_weight: Any, offset: Any, robust: bool, clusters: Any, **options: Any
    ) -> Any:
        # Without `mu`, glum would call `predict`, which copies X and checks it again.
        mu = self.link_instance.inverse(X.matvec(self.coef_) + self.intercept_ + (0 if offset is None else offset))
        # Even where its result is replaced, this call gives glum's own warnings and errors.
        super().covariance_matrix(X, y, sample_weight, offset, mu=mu, robust=False, clusters=clusters, **options)
        if robust and clusters is None:
            self.covariance_matrix_ = robust_covariance(self, X, y, mu, sample_weight)
        return self.covariance_matrix_


class GeneralizedLinearRegressor(_ResidentDesign, glum.GeneralizedLinearRegressor):  # type: ignore[misc]
    __doc__ = _docstrings.ESTIMATOR
    __module__ = "gpu_linalg.glum"  # the name that pickles store
    fit = _releasing(glum.GeneralizedLinearRegressor.fit, _docstrings.FIT)


class GeneralizedLinearRegressorCV(_ResidentDesign, glum.GeneralizedLinearRegressorCV):  # type: ignore[misc]
    __doc__ = _docstrings.ESTIMATOR_CV
    __module__ = "gpu_linalg.glum"
    fit = _releasing(glum.GeneralizedLinearRegressorCV.fit, _docstrings.FIT_CV)


def _blocks(design: Any) -> list[Any]:
    return design.matrices if isinstance(design, tabmat.SplitMatrix) else [design]


def _made_resident(design: Any, given: gl.Resident | None) -> Any:
    """The design with its dense columns resident until the fit ends. tabmat keeps the sparse and categorical ones."""
    if isinstance(design, tabmat.SplitMatrix):
        return tabmat.SplitMatrix([_made_resident(block, None) for block in design.matrices], design.indices)
    if not isinstance(design, tabmat.DenseMatrix):
        return design
    array, cleanup = design.unpack(), _cleanup.get()
    if given is not None and given.dtype == array.dtype:
        resident = given
    else:
        # Lending a view leaves the caller's array writeable, for other threads too.
        resident = cleanup.enter_context(gl.resident(array.view()))
    if resident.devices:
        # Worker processes would each start CUDA and upload X again, outside the caller's policy.
        cleanup.enter_context(joblib.parallel_config(backend="sequential"))
    return RoutedMatrix(array, design.column_names, design.term_names, resident=resident)
