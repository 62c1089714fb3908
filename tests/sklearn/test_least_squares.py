"""LinearRegression, Ridge and RidgeCV give what their parents give, on every route."""

import numpy as np
import pytest
from scipy import sparse

from gpu_linalg.sklearn import _handover
from tests.sklearn.comparing import assert_fits_alike, own_fits
from tests.sklearn.problems import matrix, real, response, weights_for
from tests.support.routes import over_routes

pytestmark = own_fits
MODELS = {
    "least squares": ("LinearRegression", {}),
    "ridge": ("Ridge", {}),
    "ridge by svd": ("Ridge", {"solver": "svd", "alpha": 1e-4}),
    "ridge cv": ("RidgeCV", {"store_cv_results": True}),
    "ridge cv by svd": ("RidgeCV", {"store_cv_results": True, "gcv_mode": "svd"}),
}
each_model = pytest.mark.parametrize(("name", "options"), MODELS.values(), ids=MODELS)
on_two_routes = over_routes(lambda route: route.name in ("host", "simulated-1", "gpu-1"))


@pytest.fixture(autouse=True)
def _several_blocks(monkeypatch):
    monkeypatch.setattr(_handover.load("gpu_linalg.sklearn._centred"), "LEAST_BLOCK_ENTRIES", 1000)


@each_model
def test_real_data(route, name, options):
    x, y = real("diabetes")
    assert_fits_alike(route, name, x, y, weights_for(x), **options)


@each_model
@pytest.mark.parametrize("kind", ["large means", "graded", "correlated", "dependent", "constant"])
def test_ill_conditioned_data(route, name, options, kind):
    x = matrix(kind)
    assert_fits_alike(route, name, x, response(x), **options)


@on_two_routes
@each_model
@pytest.mark.parametrize("targets", [None, 1, 3])
@pytest.mark.parametrize("intercept", [True, False])
def test_targets_and_intercepts(route, name, options, targets, intercept):
    x = matrix("dependent") + 2
    assert_fits_alike(route, name, x, response(x, targets=targets), weights_for(x), fit_intercept=intercept, **options)


@on_two_routes
@pytest.mark.parametrize(("tol", "rank"), [(1e-10, 6), (3e-4, 4), (3e-2, 2)])
def test_the_tolerance_cuts_the_same_singular_values(route, tol, rank):
    x = matrix("correlated")
    assert assert_fits_alike(route, "LinearRegression", x, response(x), tol=tol).rank_ == rank


@on_two_routes
def test_each_singular_value_has_its_own_digits(route):
    x = matrix("correlated")
    model = assert_fits_alike(route, "LinearRegression", x, response(x))
    np.testing.assert_allclose(model.singular_, np.linalg.svd(x - x.mean(axis=0), compute_uv=False), rtol=1e-9)


@on_two_routes
@pytest.mark.parametrize("solver", ["cholesky", "svd"])
def test_a_penalty_for_each_target(route, solver):
    x = matrix()
    assert_fits_alike(route, "Ridge", x, response(x, targets=3), alpha=np.array([5.0, 0.0, 5.0]), solver=solver)


@on_two_routes
@pytest.mark.parametrize("targets", [None, 1, 3])
@pytest.mark.parametrize("per_target", [False, True])
@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_choosing_among_many_alphas(route, targets, per_target, scoring):
    if per_target and scoring and not targets:
        targets = 2  # the parent cannot score the columns of a vector
    x = matrix(n=60)
    options = {"alphas": np.geomspace(0.1, 1e4, 12), "alpha_per_target": per_target, "store_cv_results": True}
    weights = weights_for(x, zeros=False)
    model = assert_fits_alike(route, "RidgeCV", x, response(x, targets=targets), weights, scoring=scoring, **options)
    assert np.all(model.alpha_ > 0.1)


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize(
    ("name", "options"),
    [("RidgeCV", {"store_cv_results": True}), ("Ridge", {"solver": "cholesky", "fit_intercept": False})],
)
def test_sparse_matrices(route, layout, name, options):
    x = matrix("dependent").clip(0)
    assert_fits_alike(route, name, layout(x), response(x, targets=2), weights_for(x), **options)
