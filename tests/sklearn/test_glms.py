"""LogisticRegression and the three regressors take their parents' steps, on every route."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from tests.sklearn.comparing import assert_fits_alike, assert_routed, assert_same_model, fitted, own_fits, pair
from tests.sklearn.problems import matrix, real, response, standardised, weights_for
from tests.support.routes import HOST, over_routes

pytestmark = own_fits
MODELS = {
    "binary": ("LogisticRegression", "binary", {}),
    "classes": ("LogisticRegression", "classes", {}),
    "poisson": ("PoissonRegressor", "counts", {"alpha": 0.01}),
    "gamma": ("GammaRegressor", "amounts", {"alpha": 0.01}),
    "tweedie": ("TweedieRegressor", "counts", {"alpha": 0.01, "power": 1.5}),
}
each_model = pytest.mark.parametrize(("name", "family", "options"), MODELS.values(), ids=MODELS)
each_solver = pytest.mark.parametrize("solver", ["lbfgs", "newton-cholesky"])
on_two_routes = over_routes(lambda route: route.name in ("host", "simulated-1", "gpu-1"))
on_the_host = over_routes(lambda route: route is HOST)
TOLERANCE = {"lbfgs": 1e-6, "newton-cholesky": 1e-8, "newton-cg": 1e-6}


def assert_solves_alike(route, name, x, y, weights=None, *, solver, **options):
    return assert_fits_alike(route, name, x, y, weights, tolerance=TOLERANCE[solver], solver=solver, **options)


@pytest.mark.slow
@each_solver
@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("LogisticRegression", "breast_cancer", {"C": 0.05}),
        ("LogisticRegression", "wine", {"C": 0.05}),
        ("PoissonRegressor", "diabetes", {"alpha": 100}),
        ("GammaRegressor", "diabetes", {}),
        ("TweedieRegressor", "diabetes", {"power": 1.5, "alpha": 10}),
    ],
)
def test_real_data(route, solver, name, data, options):
    x, y = real(data)
    x = standardised(x) if solver == "lbfgs" else x  # in their own units, L-BFGS does not converge
    assert_solves_alike(route, name, x, y, weights_for(x), solver=solver, **options)


@on_two_routes
@each_model
@pytest.mark.parametrize(
    ("solver", "kind"),
    [("lbfgs", "correlated"), ("lbfgs", "dependent"), ("newton-cholesky", "graded"), ("newton-cholesky", "dependent")],
)
def test_ill_conditioned_data(route, name, family, options, solver, kind):
    x = matrix(kind)
    assert_solves_alike(route, name, x, response(x, family), solver=solver, **options)


@on_the_host
@each_model
@each_solver
def test_without_an_intercept(route, name, family, options, solver):
    x = matrix()
    assert_solves_alike(route, name, x, response(x, family), solver=solver, fit_intercept=False, **options)


@on_two_routes
@each_model
@each_solver
def test_sparse_matrices(route, name, family, options, solver):
    x = matrix().clip(0)
    layout = sparse.coo_array if route is HOST else sparse.csc_array  # for the host's CSC, see test_inputs.py
    assert_solves_alike(route, name, layout(x), response(x, family), weights_for(x), solver=solver, **options)


@on_two_routes
@pytest.mark.parametrize("link", ["log", "identity"])
@pytest.mark.parametrize("power", [-1, 0, 1, 1.5, 2, 3])
def test_each_tweedie_loss(route, link, power):
    x = matrix()
    y = response(x, "amounts")
    y[::40] *= power >= 2  # zeros, where the family has them
    assert_solves_alike(route, "TweedieRegressor", x, y, solver="newton-cholesky", power=power, link=link, alpha=0.1)


@on_two_routes
@pytest.mark.parametrize("family", ["binary", "classes"])
def test_newton_cg(route, family):
    x = matrix()
    assert_solves_alike(route, "LogisticRegression", x, response(x, family), weights_for(x), solver="newton-cg")


@on_the_host
@each_solver
@pytest.mark.parametrize("family", ["binary", "classes"])
@pytest.mark.parametrize(
    "options",
    [
        {"C": np.inf},
        {"penalty": None, "C": 2.0},
        {"penalty": "l2", "n_jobs": 2},
        {"class_weight": "balanced"},
        {"class_weight": {"ant": 3.0}},
        {"max_iter": 1},
    ],
    ids=str,
)
def test_logistic_options_and_their_warnings(route, solver, family, options):
    x = matrix()
    labels = np.array(["cat", "ant", "bee"], dtype=object)[response(x, family)]
    assert_solves_alike(route, "LogisticRegression", x, labels, weights_for(x), solver=solver, **options)


@on_the_host
@pytest.mark.parametrize("family", ["binary", "classes"])
def test_predictors_beyond_the_exponential(route, family):
    x = matrix()
    y = response(x, family)
    models = pair("LogisticRegression", warm_start=True, max_iter=3)
    for model in models:
        fitted(model, x, y)
        model.coef_ = model.coef_ * -2000
        fitted(model, x, y)
    assert np.abs(models[0].decision_function(x)).max() > 1
    assert_same_model(*models, x, 1e-6)


@on_the_host
@each_model
@each_solver
def test_a_warm_start_goes_on_from_the_last_fit(route, name, family, options, solver):
    x = matrix()
    y = response(x, family)
    model, parent = pair(name, solver=solver, warm_start=True, max_iter=1, tol=1e-12, **options)
    for _ in range(2):
        records, warned = fitted(model, x, y)
        assert_routed(records, route)
        assert warned == fitted(parent, x, y)[1]
        assert warned[0][0] is ConvergenceWarning
        assert_same_model(model, parent, x, 1e-8)


@on_two_routes
def test_negative_curvature_turns_newton_to_lbfgs(route):
    x = matrix()
    y = np.random.default_rng(0).gamma(0.5, 2, len(x))
    options = {"power": 3, "link": "log", "solver": "newton-cholesky"}
    assert_fits_alike(route, "TweedieRegressor", x, y, tolerance=1e-6, **options)
    with pytest.warns(ConvergenceWarning, match="many negative values"):
        pair("TweedieRegressor", **options)[0].fit(x, y)
