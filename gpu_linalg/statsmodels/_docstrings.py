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
>>> from gpu_linalg.statsmodels import {name}
>>> data = {{"x": [0.0, 0.0, 1.0, 1.0, 1.0, 1.0], "y": [0, 1, 0, 1, 1, 1]}}
>>> {name}.from_formula("y ~ x", data{arguments}).fit({options}).params.round(3).tolist()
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
