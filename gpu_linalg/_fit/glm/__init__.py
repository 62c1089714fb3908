"""Generalised linear models: the public function."""

from contextlib import ExitStack
from typing import Literal

import numpy as np

from gpu_linalg._fit.glm.result import GlmFit
from gpu_linalg._fit.reporting import own_fit
from gpu_linalg._loading import load
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._run.recording import refusal_recorded
from gpu_linalg._signals import in_own_context


@in_own_context
def glm(
    x: Matrixlike,
    y: Matrixlike,
    family: str | tuple[str, float],
    link: str | None = None,
    weights: Matrixlike | None = None,
    offset: Matrixlike | None = None,
    penalty: Matrixlike | None = None,
    start: Matrixlike | None = None,
    tol: float = 1e-8,
    max_iter: int = 100,
    dependent: Literal["raise", "zero"] = "raise",
    *,
    progress: bool = False,
) -> GlmFit:
    """Fit a generalised linear model: the β that minimises the deviance plus βᵀSβ.

    The passes over `x` run on the GPUs or on the CPU, as the policy decides, and `x` is uploaded at most once. The
    arithmetic is float64, whatever the types of the arguments.

    Parameters
    ----------
    x : (n, p) array_like, table, sparse matrix, Design or Resident
        No intercept is added. A pandas, polars or Arrow table stands for ``design(table)``, which has a column for
        every level of a factor. For R's coding, pass ``design(table, intercept=True, drop_first=True)``.
    y : (n,) array_like
        The response. A binomial one is 0, 1 or a proportion.
    family : str or tuple
        "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", ``("tweedie", power)``, or
        ``("negative_binomial", alpha)``, whose variance is μ + αμ².
    link : {"identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt"}, optional
        By default identity for the Gaussian, logit for the binomial, and log for the rest.
    weights : (n,) array_like, optional
        Prior weights, which divide each row's variance, such as a proportion's number of trials. A row whose weight
        is 0 takes no part.
    offset : (n,) array_like, optional
        It is added to Xβ, as the logarithm of an exposure is.
    penalty : float, (p,) or (p, p) array_like, optional
        S, as a multiple of the identity (ridge regression), a diagonal or a matrix, which may be singular.
    start : (p,) array_like, optional
        Coefficients to start from, such as those of a similar fit.
    tol : float, default 1e-8
        The fit ends when a step would move no coefficient by more than about this share of its standard error, or
        by no more than rounding does.
    max_iter : int, default 100
        The most steps.
    dependent : {"raise", "zero"}, default "raise"
        What to do with a column that is zero or a combination of earlier ones, as in `wls`.
    progress : bool, default False
        Show a progress bar on the standard error stream.

    Returns
    -------
    GlmFit

    Raises
    ------
    ValueError
        If the shapes do not fit, an entry is complex, missing or infinite, a response is outside the family's range,
        a weight is negative, or no coefficients are found whose means are in range.
    numpy.linalg.LinAlgError
        If columns are dependent and `dependent` is "raise"; the message names them.

    Warns
    -----
    UserWarning
        If the fit does not converge. The message begins "glm did not converge", and names the cause, such as
        separation.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import gpu_linalg as gl
    >>> table = pd.DataFrame({"region": ["north", "north", "south", "south"]})
    >>> X = gl.design(table, intercept=True, drop_first=True)
    >>> fit = gl.glm(X, [1, 3, 5, 7], "poisson", offset=np.log([1, 1, 2, 1]))
    >>> fit.columns, np.exp(fit.coef).round(6)
    (['intercept', 'region[south]'], array([2., 2.]))
    """
    load("gpu_linalg._fit.glm.fitting")  # a program that makes no fit need not import it
    from gpu_linalg._fit.glm.arguments import bind
    from gpu_linalg._fit.glm.fitting import fitted
    from gpu_linalg._fit.glm.holding import LocalPasses

    with np.errstate(all="ignore"):
        with refusal_recorded("xtwx", x, y, weights):
            problem = bind(x, y, family, link, weights, offset, penalty, start, tol, max_iter, dependent)
        with own_fit("glm", problem.x.shape), ExitStack() as stack:
            return fitted(LocalPasses(problem.settings.model, problem.x, problem.vectors, stack), problem, progress)
