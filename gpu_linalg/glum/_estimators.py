"""glum's estimators, with X swapped for a matrix whose products are routed."""

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import glum  # type: ignore[import-untyped]
import joblib  # type: ignore[import-untyped]
import numpy as np
import tabmat  # type: ignore[import-untyped]
from glum._glm import GeneralizedLinearRegressorBase  # type: ignore[import-untyped]
from scipy import sparse

import gpu_linalg as gl
from gpu_linalg._fit.reporting import own_fit
from gpu_linalg.glum import _docstrings
from gpu_linalg.glum._frames import PlainFrame
from gpu_linalg.glum._inputs import refuse_designs, refuse_hidden_faults
from gpu_linalg.glum._matrix import RoutedMatrix
from gpu_linalg.glum._sources import Source, source_of

# What the running method has to release. It is not kept on the estimator, which glum pickles in the middle of a fit.
_cleanup: ContextVar[ExitStack | None] = ContextVar("gpu_linalg_glum_cleanup", default=None)


@contextmanager
def _keeping_x_resident() -> Iterator[None]:
    with ExitStack() as cleanup:
        cleanup.callback(_cleanup.reset, _cleanup.set(cleanup))
        yield


def _releasing(fit: Callable[..., Any], docstring: str) -> Callable[..., Any]:
    """Keeps the signature of `fit`, from which scikit-learn learns what it may pass."""

    @functools.wraps(fit)
    def fit_and_release(self: Any, *args: Any, context: Any = None, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs.get("X")
        with own_fit(type(self).__name__, tuple(getattr(x, "shape", ()))), _keeping_x_resident():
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
        refuse_designs(X)
        given = X if isinstance(X, gl.Resident) else None
        X = X if given is None else given.numpy()
        for name, value in {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset}.items():
            refuse_hidden_faults(value, name)
        check = functools.partial(super()._set_up_and_check_fit_args, X, y, sample_weight, offset, context=context)
        if force_all_finite and isinstance(X, np.ndarray):
            return _set_up_array(check, given)
        frame = PlainFrame.of(X) if self.formula is None and self.copy_X is not False else None
        if frame and (arguments := _set_up_frame(self, frame, (y, sample_weight, offset), force_all_finite)):
            return arguments
        matrix, *rest = check(force_all_finite=force_all_finite)
        return _routed_for_the_fit(matrix, given), *rest

    def _convert_from_df(self, df: Any, context: Any = None) -> Any:
        frame = PlainFrame.of(df) if hasattr(self, "has_missing_category_") else None
        if frame and not hasattr(self, "X_model_spec_") and frame.is_coded_as_for(self):
            matrix = _routed_if_finite(frame.source(self))
            if matrix is not None:
                return matrix
        return _routed_or_left(super()._convert_from_df(df, context))

    def _compute_linear_predictor(self, X: Any, *args: Any, context: Any = None, **kwargs: Any) -> Any:
        return super()._compute_linear_predictor(_routed_or_left(X), *args, context=_past_this_frame(context), **kwargs)

    @functools.wraps(GeneralizedLinearRegressorBase.covariance_matrix)
    def covariance_matrix(self, X: Any = None, *args: Any, context: Any = None, **kwargs: Any) -> Any:
        with _keeping_x_resident():
            X = _routed_or_left(X)
            X = X.in_float64() if isinstance(X, RoutedMatrix) else X  # glum mixes the types, which tabmat refuses
            return super().covariance_matrix(X, *args, context=_past_this_frame(context), **kwargs)

    covariance_matrix.__doc__ = _docstrings.COVARIANCE_MATRIX


class GeneralizedLinearRegressor(_ResidentDesign, glum.GeneralizedLinearRegressor):  # type: ignore[misc]
    __doc__ = _docstrings.ESTIMATOR
    __module__ = "gpu_linalg.glum"  # the name that pickles store
    fit = _releasing(glum.GeneralizedLinearRegressor.fit, _docstrings.FIT)


class GeneralizedLinearRegressorCV(_ResidentDesign, glum.GeneralizedLinearRegressorCV):  # type: ignore[misc]
    __doc__ = _docstrings.ESTIMATOR_CV
    __module__ = "gpu_linalg.glum"
    fit = _releasing(glum.GeneralizedLinearRegressorCV.fit, _docstrings.FIT_CV)


def _set_up_array(check: Callable[..., tuple[Any, ...]], given: gl.Resident | None) -> tuple[Any, ...]:
    """glum's search for NaN reads all of X on one core, and a product finds out as much.

    Only if that finds something does glum search, so that the error is its own.
    """
    with np.errstate(invalid="ignore"):
        matrix, y, weights, *rest = check(force_all_finite=False)
    matrix = _routed_for_the_fit(matrix, given)
    if not (np.isfinite(weights.sum()) and matrix.has_finite_means()):
        check(force_all_finite=True)
    return matrix, y, weights, *rest


def _set_up_frame(model: Any, frame: PlainFrame, vectors: tuple[Any, ...], finite: Any) -> tuple[Any, ...] | None:
    """glum sets up the model from a few rows, and checks the vectors beside an empty column. None if X has a NaN."""
    set_up, sample = GeneralizedLinearRegressorBase._set_up_and_check_fit_args, frame.sample()
    *_, P1, P2 = set_up(model, sample, np.zeros(len(sample)), None, None, finite)
    if (matrix := _routed_if_finite(frame.source(model))) is None:
        return None
    empty = tabmat.SparseMatrix(sparse.csc_matrix((matrix.shape[0], 1)))
    _, *checked, _, _ = set_up(copy.copy(model), empty, *vectors, finite)
    return matrix, *checked, P1, P2


def _routed_for_the_fit(matrix: Any, given: gl.Resident | None) -> Any:
    if (source := source_of(matrix)) is None:
        return matrix
    return _routed(source._replace(operand=given) if given is not None and given.dtype == source.dtype else source)


def _routed_or_left(X: Any) -> Any:
    """X as it is if glum has something to convert or to refuse."""
    refuse_designs(X)
    matrix = None if isinstance(X, RoutedMatrix) else _routed_if_finite(source_of(X))
    return X if matrix is None else matrix


def _routed_if_finite(source: Source | None) -> RoutedMatrix | None:
    matrix = None if source is None else _routed(source)
    return matrix if matrix is not None and matrix.has_finite_means() else None


def _routed(source: Source) -> RoutedMatrix:
    """Resident until the running method ends, unless that only predicts."""
    operand, cleanup = source.operand, _cleanup.get()
    if cleanup is None:
        return RoutedMatrix(source)
    if isinstance(operand, np.ndarray):
        # Lending a view leaves the caller's array writeable, for other threads too.
        operand = cleanup.enter_context(gl.resident(operand.view()))
    elif not isinstance(operand, gl.Resident):
        design = gl.design(operand) if sparse.issparse(operand) else operand
        operand = cleanup.enter_context(design._held_as(gl.Resident, False, None, lend=False))
    if operand.devices:
        # Worker processes would each start CUDA and upload X again, outside the caller's policy.
        cleanup.enter_context(joblib.parallel_config(backend="sequential"))
    return RoutedMatrix(source._replace(operand=operand))
