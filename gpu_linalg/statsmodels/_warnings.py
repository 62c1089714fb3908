"""statsmodels' warnings, for the steps that are ours. Users filter them by their words, so those are the same."""

import warnings

from statsmodels.regression import linear_model  # type: ignore[import-untyped]
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning  # type: ignore[import-untyped]

from gpu_linalg._caller import caller


def warn_of_low_rank() -> None:
    if category := getattr(linear_model, "SingularMatrixWarning", None):  # new in 0.15
        message = "The design matrix is rank-deficient. The model parameters are not uniquely determined."
        warnings.warn(message, category, stacklevel=caller()[2])


def warn_of_separation() -> None:
    message = "Perfect separation or prediction detected, parameter may not be identified"
    warnings.warn(message, PerfectSeparationWarning, stacklevel=caller()[2])
