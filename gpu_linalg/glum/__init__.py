"""Drop-in subclasses of glum's estimators, whose design matrix is resident while they fit."""

from gpu_linalg.glum._requirements import require_glum

require_glum()

from gpu_linalg.glum._estimators import GeneralizedLinearRegressor, GeneralizedLinearRegressorCV  # noqa: E402

__all__ = ["GeneralizedLinearRegressor", "GeneralizedLinearRegressorCV"]
