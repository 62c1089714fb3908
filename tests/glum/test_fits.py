"""The subclasses fit what glum fits, through the library."""

import numpy as np
import pytest
import tabmat

import gpu_linalg as gl
from tests.glum.problems import (
    COLUMNS,
    CV,
    FAMILIES,
    PLAIN,
    ROWS,
    assert_close,
    estimators,
    fit_both,
    frame,
    main_routes,
    problem,
    routes_without_a_gpu,
    simulated_route,
    weights_and_offset,
)
from tests.support.routes import over_routes

both_kinds = pytest.mark.parametrize("kind", [PLAIN, CV])


@main_routes
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0, 0), (0.05, 0), (0.03, 1), (0.05, 0.5)])
def test_coefficients_are_those_of_glum(route, uploads, family, alpha, l1_ratio):
    x, y = problem(family)
    ours, _, records = fit_both(route, PLAIN, x, y, family=family, alpha=alpha, l1_ratio=l1_ratio)
    assert uploads() == ([x.nbytes] if route.ordinals else [])
    assert (ours.coef_ == 0).any() == (l1_ratio > 0)
    assert sum(record.op == "xtwx" for record in records) > 1  # the deviations, and then the Hessians


@pytest.mark.slow
@main_routes
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("penalty", [{"alphas": [0.0]}, {"l1_ratio": 0}, {"l1_ratio": [0.5, 1]}], ids=str)
def test_cross_validation_shares_one_upload(route, uploads, family, penalty):
    x, y = problem(family, order="F")
    fit_both(route, CV, x, y, family=family, **penalty)
    assert uploads() == ([x.nbytes] if route.ordinals else [])


@routes_without_a_gpu
@both_kinds
@pytest.mark.parametrize(
    "parameters",
    [
        {"fit_intercept": False},
        {"scale_predictors": True, "l1_ratio": 0.5},
        {"hessian_approx": 0.3},
        {"lower_bounds": np.zeros(COLUMNS)},
        {"P2": np.eye(COLUMNS) + 0.1},
        {"family": "normal"},
        {"family": "gamma", "link": "log", "copy_X": True},
    ],
    ids=lambda parameters: ",".join(parameters),
)
def test_options_with_weights_and_an_offset(route, kind, parameters):
    x, y = problem(parameters.get("family", "poisson"))
    fit_both(route, kind, x, y, weights_and_offset(), **parameters, **({"alpha": 0.02} if kind == PLAIN else {}))


@routes_without_a_gpu
def test_a_path_that_starts_with_no_active_column(route):
    fit_both(route, PLAIN, *problem(), alpha_search=True, alpha=[50, 0.3, 0.01], l1_ratio=1)


@routes_without_a_gpu
def test_folds_that_repeat_and_reorder_rows(route):
    class Bootstrap:
        def get_n_splits(self):
            return 2

        def split(self, x, y):
            return np.random.default_rng(0).integers(0, ROWS, (2, 2, ROWS))

    fit_both(route, CV, *problem(), weights_and_offset(), cv=Bootstrap())


@main_routes
@pytest.mark.parametrize("awkward", [2, COLUMNS])
def test_constant_and_badly_centred_columns_keep_their_deviations(route, awkward):
    x, y = problem()
    x[:, :awkward] += 1000
    x[:, 0] = 7.1
    ours, *_ = fit_both(route, PLAIN, x, y, alpha=0.05, scale_predictors=True, gradient_tol=1e-7)
    np.testing.assert_allclose(ours.col_stds_, x.std(axis=0), rtol=1e-12, atol=1e-11)


@pytest.mark.slow
@routes_without_a_gpu
@both_kinds
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_frames_with_categoricals(route, uploads, kind, l1_ratio):
    table, y = frame()
    penalty = {"l1_ratio": l1_ratio} | ({"alpha": 0.02} if kind == PLAIN else {})
    ours, theirs, _ = fit_both(route, kind, table, y, weights_and_offset(), drop_first=True, **penalty)
    assert uploads() == ([gl.design(table).nbytes] if route.ordinals else [])
    assert_close(ours.predict(table[:50]), theirs.predict(table[:50]))


@simulated_route
@both_kinds
def test_formulas_see_the_variables_of_the_caller(route, kind):
    table, y = frame()
    table["y"] = y

    def squashed(column):
        return np.tanh(column)

    ours, theirs = estimators(kind, formula="y ~ squashed(x0) + x2 * x4 + region", drop_first=True)
    with gl.diagnostics.capture() as records:
        ours.fit(table, context=0)
    theirs.fit(table, context=0)
    assert {(record.op, record.route) for record in records} == {("gemv", "gpu"), ("xtwx", "gpu")}
    assert_close(ours.coef_, theirs.coef_)
    assert_close(ours.predict(table, context=0), theirs.predict(table, context=0))
    if kind == PLAIN:
        assert_close(ours.covariance_matrix(table, context=0), theirs.covariance_matrix(table, context=0))


@main_routes
@pytest.mark.parametrize("data", [problem, frame])
@pytest.mark.parametrize(
    "options", [{}, {"robust": False}, {"fit_intercept": False}, {"expected_information": True}], ids=str
)
def test_standard_errors(route, data, options):
    (x, y), extras = data(), weights_and_offset()
    extras["sample_weight"] += 0.5  # glum divides by them
    y += 0.5  # for the gamma family, whose observed and expected information differ
    arguments = extras | {"store_covariance_matrix": True}
    ours, theirs, _ = fit_both(route, PLAIN, x, y, arguments, family="gamma", drop_first=True, **options)
    assert_close(ours.covariance_matrix_, theirs.covariance_matrix_)
    assert_close(ours.std_errors(), theirs.std_errors())
    assert_close(ours.std_errors(x, y, **extras), theirs.std_errors(x, y, **extras))


@simulated_route
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_covariance_of_a_penalised_fit_keeps_its_warning(route, dtype):
    x, y = problem()
    ours, theirs = estimators(CV)
    for model, design in (ours, x.astype(dtype)), (theirs, x):  # glum has no covariance in float32
        with pytest.warns(UserWarning, match="not penalized"):
            model.fit(design, y, store_covariance_matrix=True)
    tolerance = np.finfo(dtype).eps ** 0.5 / 100
    np.testing.assert_allclose(ours.covariance_matrix_, theirs.covariance_matrix_, atol=tolerance)


@simulated_route
def test_clustered_standard_errors(route):
    arguments = {"store_covariance_matrix": True, "clusters": np.arange(ROWS) % 40}
    ours, theirs, _ = fit_both(route, PLAIN, *problem(), arguments)
    assert_close(ours.coef_table().to_numpy(), theirs.coef_table().to_numpy())


@routes_without_a_gpu
@pytest.mark.parametrize("convert", [np.ndarray.tolist, tabmat.DenseMatrix, lambda x: (3 * x).astype(np.int16)])
def test_other_dense_input(route, convert):
    x, y = problem()
    fit_both(route, PLAIN, convert(x), y)


@simulated_route
@both_kinds
def test_a_resident_design_is_used_and_left_open(route, uploads, kind):
    x, y = problem()
    ours, theirs = estimators(kind, l1_ratio=0.5)
    theirs.fit(x, y)
    with gl.resident(x) as design:
        for _ in range(2):
            assert_close(ours.fit(design, y).coef_, theirs.coef_)
        assert_close(ours.predict(design), theirs.predict(x))
    assert uploads() == [x.nbytes]


@over_routes(lambda route: len(route.ordinals) < 2 and not route.tight)
@both_kinds
def test_float32_stays_float32(route, kind):
    """With an L1 penalty, whether glum's own float32 line search ends is a matter of rounding."""
    x, y = problem()
    with gl.diagnostics.capture() as records:
        ours, theirs = (model.fit(x.astype(np.float32), y) for model in estimators(kind))
    assert {(record.dtype, record.route) for record in records} == {("float32", "gpu" if route.ordinals else "cpu")}
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4, strict=True)


@over_routes(lambda route: route.tight)
def test_a_design_larger_than_device_memory(route):
    x, y = problem()
    ours, theirs = estimators(PLAIN)
    with route.limited(4 * x.nbytes), gl.diagnostics.capture() as records:
        ours.fit(x, y)
    assert {record.route for record in records} == {"gpu"}
    assert min(record.bytes_in for record in records) > x.nbytes / 2
    assert_close(ours.coef_, theirs.fit(x, y).coef_)
