"""The docstrings of the two estimators and of the methods that wrap glum's, which share most of their text."""

_ESTIMATOR_END = """P1, P2 : array_like or "identity"
    Each coefficient's weight in the lasso term, and the matrix or diagonal of the ridge term.
alphas, n_alphas, min_alpha_ratio, min_alpha
    The path of penalties: its values, or else its length and where it ends.
family, link : str or glum object
    The distribution, such as "poisson", "binomial" or "gamma", and its link.
fit_intercept, scale_predictors : bool
    Whether to add a constant, and whether the penalty applies to standardised columns.
lower_bounds, upper_bounds, A_ineq, b_ineq, monotonic_constraints
    Constraints on the coefficients.
solver, selection, random_state, hessian_approx
    Which of glum's solvers runs, its order of coordinates, and how far it may reuse a Hessian.
max_iter, max_inner_iter, gradient_tol, step_size_tol
    When the solver stops.
start_params, warm_start
    Where it starts: at given coefficients, or at those of the last fit.
robust, expected_information : bool
    The default kind of covariance matrix.
formula, interaction_separator
    A formula that builds the design from a DataFrame, and the sign in its interactions' names.
drop_first, categorical_format, cat_missing_method, cat_missing_name
    How categorical columns are coded and named, and what becomes of their missing values.
copy_X, check_input, force_all_finite, verbose
    Whether X may be copied, how closely the input is checked, and how much is printed.

Raises
------
ValueError
    From `fit`, if a parameter is not allowed.

Examples
--------
>>> import numpy as np
>>> from gpu_linalg.glum import {kind}
>>> rng = np.random.default_rng(0)
>>> x = rng.standard_normal((2000, 2))
>>> y = rng.poisson(np.exp(0.5 * x[:, 0]))
>>> model = {kind}({arguments}).fit(x, y)
>>> np.allclose(model.coef_, [0.5, 0.0], atol=0.1)
True
"""

ESTIMATOR = """A generalised linear model with an optional elastic-net penalty: glum's class, fitted through gpu_linalg.

X is resident while `fit` runs, its categorical and sparse columns too. The parameters, the solvers and the fitted
attributes are those of `glum.GeneralizedLinearRegressor`, whose manual has the details.

Parameters
----------
alpha : float or array_like, optional
    The strength of the penalty. There is none by default.
alpha_search : bool
    Whether to fit a whole path of penalties.
l1_ratio : float
    The share of the penalty that is a lasso; the rest is a ridge.
""" + _ESTIMATOR_END.format(kind="GeneralizedLinearRegressor", arguments='family="poisson"')

ESTIMATOR_CV = """A generalised linear model whose penalty is chosen by cross-validation, on one upload of X.

The parameters, the solvers and the fitted attributes are those of `glum.GeneralizedLinearRegressorCV`, whose
manual has the details.

Parameters
----------
cv : int or splitter, optional
    The number of folds, or an object that makes them, as in scikit-learn.
n_jobs : int, optional
    How many processes fit the folds. While X is on a GPU, they are fitted in this one.
l1_ratio : float or sequence of float
    The share of the penalty that is a lasso; the rest is a ridge.
""" + _ESTIMATOR_END.format(
    kind="GeneralizedLinearRegressorCV", arguments='family="poisson", l1_ratio=1, n_alphas=5, cv=2'
)

_FIT = """Fit the model, with X resident until it returns.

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
TypeError
    If X is a `gpu_linalg.Design`.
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

X is resident until it returns. To share the fit's upload, pass `store_covariance_matrix=True` to `fit`.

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
