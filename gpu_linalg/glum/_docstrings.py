"""The docstrings of the methods that wrap glum's, which would otherwise show glum's own."""

_FIT = """Fit the model, with the dense columns of X resident until it returns.

Parameters
----------
X : array_like, DataFrame, sparse matrix or gpu_linalg.Resident
    The n × p design. A float64 array is not copied. A `Resident` is used where it is, and left open.
y : array_like, optional
    The n responses, unless the formula names them.
sample_weight, offset : array_like, optional
    For each row, its weight and a known term of its linear predictor.
store_covariance_matrix : bool
    Whether to compute the coefficients' covariance too, while X is resident.
clusters : array_like, optional
    Each row's group, for a clustered covariance.
{more}context : int or mapping, optional
    Where a formula finds other names: a mapping, or how many frames above the caller to look, 0 being its own.

Returns
-------
self
    The fitted model.

Raises
------
ValueError
    If a parameter or the data is not allowed, as with NaN, or a response outside the family's range.
DeviceError
    If the mode is "gpu" and no device can do the work.

Examples
--------
>>> from gpu_linalg.glum import {kind}
>>> model = {kind}({arguments}).fit([[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0])
>>> model.predict([[4.0]]).round(2)
array([9.])
"""

FIT = _FIT.format(
    kind="GeneralizedLinearRegressor",
    arguments="",
    more="weights_sum : float, optional\n    Ignored, as in glum.\n",
)
FIT_CV = _FIT.format(kind="GeneralizedLinearRegressorCV", arguments="alphas=[1e-6], cv=2", more="")

COVARIANCE_MATRIX = """The covariance matrix of the fitted coefficients, the intercept first.

After the fit, glum computes it on the CPU. To have it routed, pass `store_covariance_matrix=True` to `fit`.

Parameters
----------
X, y : array_like, optional
    The data of the fit. Leave both out to get the stored matrix.
sample_weight, offset, clusters, context
    As for `fit`.
mu, dispersion : optional
    The fitted means and the dispersion, if you have them already.
robust, expected_information : bool, optional
    Whether to use the sandwich estimator, and the expected information in it. The model's settings by default.
store_covariance_matrix : bool
    Whether the model keeps the result.
skip_checks : bool
    Whether to trust the input.

Returns
-------
numpy.ndarray
    A square matrix.

Raises
------
ValueError
    If the data is left out and no matrix is stored, or it does not match the model.

Examples
--------
>>> from gpu_linalg.glum import GeneralizedLinearRegressor
>>> x, y = [[0.0], [1.0], [2.0], [3.0]], [1.0, 2.0, 5.0, 6.0]
>>> GeneralizedLinearRegressor().fit(x, y, store_covariance_matrix=True).covariance_matrix().shape
(2, 2)
"""
