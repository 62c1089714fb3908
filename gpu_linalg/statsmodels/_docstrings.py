"""The docstrings of the models and of their methods, which share much of their text."""

_MODEL = """{summary}: `statsmodels.api.{name}`, fitted through gpu_linalg.

The arguments, `from_formula` and the results are those of statsmodels, whose manual has the details.

Parameters
----------
endog : array_like
    {response}
exog : array_like
    The n × p design. No intercept is added, and a float64 array is not copied.
{parameters}
**kwargs
    {keywords}

Raises
------
ValueError
    If the shapes do not fit together{refused}.
statsmodels.tools.sm_exceptions.MissingDataError
    If `exog` has a missing or infinite entry that is not dropped.

Examples
--------
>>> import pandas as pd
>>> from gpu_linalg.statsmodels import {name}
>>> data = pd.DataFrame({{"x": [0.0, 0.0, 1.0, 1.0, 1.0, 1.0], "y": [0, 1, 0, 1, 1, 1]}})
>>> results = {name}.from_formula("y ~ x", data{arguments}).fit({options})
>>> (results.params.round(3) + 0).tolist()
{params}
"""
_MISSING = """missing : {"none", "drop", "raise"}
    What becomes of rows with a missing value."""
_HASCONST = """hasconst : bool, optional
    Whether the columns span a constant. By default that is found out."""
_DEFAULTS = {
    "response": "The n responses.",
    "keywords": "What `from_formula` passes on.",
    "refused": "",
    "arguments": "",
    "options": "",
}


def _model(**fields: str) -> str:
    return _MODEL.format(**_DEFAULTS | fields)


OLS = _model(name="OLS", summary="Least squares", parameters=f"{_MISSING}\n{_HASCONST}", params="[0.5, 0.25]")
WLS = _model(
    name="WLS",
    summary="Weighted least squares",
    parameters=f"weights : array_like\n    Each row's precision, up to a common factor.\n{_MISSING}\n{_HASCONST}",
    arguments=", weights=[3, 1, 1, 1, 1, 1]",
    params="[0.25, 0.5]",
)

_OFFSET = "offset : array_like, optional\n    A known term in each row's linear predictor."
_EXPOSURE = "exposure : array_like, optional\n    Each row's time or size at risk, whose logarithm is an offset."
_CHECK_RANK = "check_rank : bool\n    Whether the degrees of freedom go by the rank of X, or by its number of columns."

GLM = _model(
    name="GLM",
    summary="A generalised linear model",
    response="The n responses or, for the binomial family, n pairs of successes and failures.",
    parameters=f"""family : statsmodels.genmod.families.Family, optional
    The distribution and its link. Gaussian by default.
{_OFFSET}
{_EXPOSURE}
freq_weights, var_weights : array_like, optional
    How many observations each row stands for, and its precision.
{_MISSING}""",
    params="[0.5, 0.25]",
)
_BINARY = {
    "parameters": f"{_OFFSET}\n{_CHECK_RANK}",
    "keywords": "`missing` and `hasconst`, as for `OLS`.",
    "refused": ", or a response lies outside 0 to 1",
    "options": "disp=0",
}
LOGIT = _model(name="Logit", summary="Logistic regression", params="[0.0, 1.099]", **_BINARY)
PROBIT = _model(name="Probit", summary="Probit regression", params="[0.0, 0.674]", **_BINARY)
POISSON = _model(
    name="Poisson",
    summary="Poisson regression",
    parameters=f"{_OFFSET}\n{_EXPOSURE}\n{_MISSING}\n{_CHECK_RANK}",
    options="disp=0",
    params="[-0.693, 0.405]",
)

INITIALIZE = """Set up what follows from the data. The constructor calls it; work on all of X waits until it is needed.

Examples
--------
>>> from gpu_linalg.statsmodels import WLS
>>> model = WLS([1.0, 2.0], [1.0, 1.0])
>>> model.weights = model.weights * [3, 1]
>>> model.initialize()
>>> model.fit().params.round(3)
array([1.25])
"""

_ROBUST = """cov_type, cov_kwds
    The kind of covariance matrix, such as "HC1" or "cluster", and its settings.
use_t : bool, optional
    Whether tests and intervals use Student's distribution rather than the normal one."""
_FIT_ERRORS = """Raises
------
ValueError
    If an option is not one of statsmodels'.
DeviceError
    If the mode is "gpu" and no device can do the work."""

LINEAR_FIT = f"""Fit the model. Where columns are dependent, the coefficients are the shortest that fit.

Parameters
----------
method : {{"pinv", "qr"}}
    "qr" is left to statsmodels.
{_ROBUST}
**kwargs
    Attributes for the results of `WLS`.

Returns
-------
statsmodels.regression.linear_model.RegressionResultsWrapper

{_FIT_ERRORS}

Examples
--------
>>> from gpu_linalg.statsmodels import OLS
>>> OLS([1.0, 2.0, 6.0], [1.0, 1.0, 1.0]).fit(cov_type="HC1").bse.round(3)
array([1.528])
"""

GLM_FIT = f"""Fit the model, by default by iteratively reweighted least squares.

Parameters
----------
start_params : array_like, optional
    The coefficients to start from.
maxiter, tol
    The most steps, and the change in deviance at which they end.
method : str
    Any but "IRLS" is left to statsmodels.
scale : {{"X2", "dev"}} or float, optional
    How the dispersion is estimated, or its value.
{_ROBUST}
full_output, disp, max_start_irls
    Settings of the other methods.
**kwargs
    Such as `atol`, `rtol` and `tol_criterion`, which change the stopping rule.

Returns
-------
statsmodels.genmod.generalized_linear_model.GLMResultsWrapper

{_FIT_ERRORS}

Examples
--------
>>> from statsmodels.api import families
>>> from gpu_linalg.statsmodels import GLM
>>> GLM([1, 2, 6], [1.0, 1.0, 1.0], families.Poisson()).fit().predict().round(3)
array([3., 3., 3.])
"""

DISCRETE_FIT = f"""Fit the model by maximum likelihood, with one of statsmodels' optimisers.

Parameters
----------
start_params : array_like, optional
    The coefficients to start from.
method : str
    Any but "newton", "bfgs", "lbfgs" and "nm" is left to statsmodels.
maxiter : int
    The most steps.
full_output, disp : bool
    Whether the results keep the optimiser's report, and whether it is printed.
callback : callable, optional
    Gets the coefficients after each step, in place of the test for separation.
**kwargs
    `cov_type`, `cov_kwds`, `use_t` and the optimiser's settings.

Returns
-------
statsmodels.base.wrapper.ResultsWrapper
    The kind that statsmodels' own class returns.

{_FIT_ERRORS}

Examples
--------
>>> from gpu_linalg.statsmodels import Logit
>>> Logit([0, 1, 1, 1], [1.0, 1.0, 1.0, 1.0]).fit(disp=0).predict().round(3)
array([0.75, 0.75, 0.75, 0.75])
"""

_AT_PARAMS = """{summary}. It is routed while `fit` runs.

Parameters
----------
params : array_like
    The p coefficients.

Returns
-------
{returns}

Raises
------
ValueError
    If there is not one coefficient for each column.

Examples
--------
>>> from gpu_linalg.statsmodels import Logit
>>> Logit([0, 1, 1, 1], [1.0, 1.0, 1.0, 1.0]).{name}([0.0]).round(3).tolist()
{value}
"""
LOGLIKE = _AT_PARAMS.format(name="loglike", summary="The log-likelihood", returns="float", value="-2.773")
SCORE = _AT_PARAMS.format(
    name="score", summary="The log-likelihood's gradient", returns="(p,) numpy.ndarray", value="[1.0]"
)
HESSIAN = _AT_PARAMS.format(
    name="hessian", summary="The log-likelihood's second derivatives", returns="(p, p) numpy.ndarray", value="[[-1.0]]"
)
