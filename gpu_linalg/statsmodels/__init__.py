"""Drop-in subclasses of statsmodels' models, which give the same results from routed passes over X."""

from gpu_linalg._extras import import_for

import_for("statsmodels", "statsmodels", ["statsmodels>=0.14.2"])

from gpu_linalg.statsmodels._discrete import Logit, Poisson, Probit  # noqa: E402
from gpu_linalg.statsmodels._glm import GLM  # noqa: E402
from gpu_linalg.statsmodels._linear import OLS, WLS  # noqa: E402

__all__ = ["GLM", "OLS", "WLS", "Logit", "Poisson", "Probit"]
