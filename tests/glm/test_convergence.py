"""Hard fits reach their optimum, and those that have none say why."""

import numpy as np
import pytest
from scipy import special

import gpu_linalg as gl
from tests.glm.problems import MEANS, NEGATIVE_BINOMIAL, TWEEDIE, assert_same_fit, on_quick_routes, problem, title

BINARY_LINKS = pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])


def with_group(x):
    """A last column that marks the first ten rows."""
    return np.column_stack([x, np.arange(len(x)) < 10])


@BINARY_LINKS
@pytest.mark.parametrize("tol", [1e-8, 1e-2])
def test_complete_separation_is_named(link, tol):
    x, *_ = problem()
    with pytest.warns(UserWarning, match="glm did not converge: separation") as caught:
        fit = gl.glm(x, x[:, 1] > x[:, 2], "binomial", link, tol=tol)
    assert (fit.converged, len(caught), caught[0].filename) == (False, 1, __file__)
    np.testing.assert_array_equal(fit.predict(x) > 0.5, x[:, 1] > x[:, 2])


@pytest.mark.parametrize("family", ["binomial", "poisson", TWEEDIE, NEGATIVE_BINOMIAL], ids=title)
def test_a_group_of_zeros_is_named_and_the_rest_is_fitted_without_it(family):
    x, y, _, _ = problem(family)
    y[:10] = 0
    with pytest.warns(UserWarning, match="separation.* by column 'x4',"):
        fit = gl.glm(with_group(x), y, family, penalty=[0, 1, 1, 1, 0])
    np.testing.assert_allclose(fit.coef[:4], gl.glm(x[10:], y[10:], family, penalty=[0, 1, 1, 1]).coef, atol=1e-6)


@pytest.mark.slow
@on_quick_routes
def test_separation_is_found_beside_the_rows_and_ignores_those_without_weight(route):
    x, y, weights, _ = problem("binomial", "logit", rows=100)
    y[:10], y[0], weights[0] = 1, 0, 0
    with gl.diagnostics.capture() as records, pytest.warns(UserWarning, match="separation.* by column 'x4',"):
        gl.glm(with_group(x), y, "binomial", weights=weights)
    route.assert_took(next(record for record in records if record.op == "gemv"), "gemv")


@pytest.mark.parametrize("penalty", [1e-10, 1.0])
def test_any_ridge_ends_separation(penalty):
    x, y, _, _ = problem()
    y[:10] = 0
    fit = gl.glm(with_group(x), y, "poisson", penalty=penalty)
    assert fit.converged
    assert fit.predict(with_group(x))[:10].sum() == pytest.approx(-penalty * fit.coef[4], rel=1e-6)


def test_a_tiny_proportion_is_not_separation():
    fit = gl.glm(np.eye(2)[[0, 0, 1]], [0, 1, 1e-12], "binomial")
    assert fit.converged
    assert special.expit(fit.coef[1]) == pytest.approx(1e-12, rel=1e-3, abs=0)


@BINARY_LINKS
def test_a_row_far_out_on_the_right_side_changes_nothing(link):
    x, y, _, _ = problem("binomial", link)
    plain = gl.glm(x, y, "binomial", link)
    far = np.vstack([x, 1e5 * plain.coef, -1e5 * plain.coef])
    assert_same_fit(gl.glm(far, np.append(y, [1, 0]), "binomial", link), plain, 1e-8)


@pytest.mark.parametrize(
    ("family", "link", "y", "eta", "deviance"),
    [
        ("binomial", "logit", 0, 2000, 4000),
        ("binomial", "logit", 1, -2000, 4000),
        ("binomial", "probit", 1, -50, -2 * special.log_ndtr(-50)),
        ("binomial", "cloglog", 1, -2000, 4000),
        ("binomial", "cloglog", 0, 6, 2 * np.exp(6)),
        ("binomial", "cloglog", 1, 2000, 0),
        ("poisson", "log", 1, -2000, 3998),
        (TWEEDIE, "log", 0, -2000, 0),
        (("negative_binomial", 1), "log", 1, -2000, 4000 - 4 * np.log(2)),
    ],
    ids=title,
)
def test_the_deviance_holds_where_the_mean_has_rounded_to_0_or_1(family, link, y, eta, deviance):
    fit = gl.glm([[1.0], [0.0]], [0.5, y], family, link, offset=[0, eta])
    assert fit.deviance == pytest.approx(deviance, rel=1e-12, abs=1e-12)
    assert MEANS[link][0](fit.coef[0]) == pytest.approx(0.5)


@pytest.mark.parametrize("start", [[5, 5, 0, 0], [30, 0, 0, 0], [-800, 800, 0, 0]], ids=str)
def test_a_start_from_which_whole_steps_diverge(start):
    x, y, _, _ = problem("binomial", "logit")
    assert_same_fit(gl.glm(x, y, "binomial", start=start), gl.glm(x, y, "binomial"))


def test_a_start_at_the_answer_takes_one_xtwx():
    x, y, _, _ = problem()
    cold = gl.glm(x, y, "poisson")
    with gl.diagnostics.capture() as records:
        assert_same_fit(gl.glm(x, y, "poisson", start=cold.coef), cold)
    assert sum(record.op == "xtwx" for record in records) == 1


@pytest.mark.parametrize(("link", "y"), [("identity", [1, 0.1, 0.1, 9, 30]), ("inverse", [1, 1, 1, 60, 0.5, 0.5])])
def test_a_first_step_out_of_range_is_replaced(link, y):
    x, y = np.column_stack([np.ones(len(y)), np.arange(len(y))]), np.array(y)
    for family, power in [("poisson", 1), ("gamma", 2)]:
        fit = gl.glm(x, y, family, link)
        mu = fit.predict(x)
        assert fit.converged
        assert mu.min() > 0
        slope = 1 if link == "identity" else mu**2
        np.testing.assert_allclose(x.T @ ((y - mu) * slope / mu**power), 0, atol=1e-6)


@pytest.mark.parametrize(("family", "link"), [("poisson", "identity"), ("poisson", "sqrt"), ("binomial", "log")])
def test_an_optimum_on_the_edge_is_named_and_its_means_stay_in_range(family, link):
    x = np.column_stack([np.ones(8), np.arange(8.0)])
    y = [0, 0, 0, 0, 0, 1, 1, 1] if family == "binomial" else [0, 0, 0, 0, 0, 2, 9, 30]
    with pytest.warns(UserWarning, match="did not converge: some means have reached the edge"):
        fit = gl.glm(x, y, family, link)
    eta = x @ fit.coef
    assert not fit.converged
    assert (eta.max() if link == "log" else -eta.min()) <= 1e-12


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "link", "last"),
    [
        ("gaussian", "log", [0.5, -0.6]),
        ("gaussian", "log", [1, -9]),
        ("gaussian", "logit", [0.5, 3]),
        ("gamma", "logit", [0.5, 30]),
    ],
    ids=title,
)
@on_quick_routes
def test_a_group_whose_mean_the_link_cannot_give_is_named(route, family, link, last):
    with pytest.warns(UserWarning, match="did not converge: some means have reached the edge"):
        fit = gl.glm([[1, 0], [1, 0], [1, 1], [1, 1]], [0.3, 0.5, *last], family, link)
    assert not fit.converged


def test_so_is_an_infinite_mean():
    x = np.column_stack([np.ones(4), np.arange(4)])
    with pytest.warns(UserWarning, match="did not converge: some means have reached the edge"):
        fit = gl.glm(x, [0.5, 1, 30, 2], "inverse_gaussian", "inverse")
    assert not fit.converged


def test_running_out_of_steps_is_named_and_the_fit_can_go_on():
    x, y, _, _ = problem()
    with pytest.warns(UserWarning, match="did not converge: it reached max_iter=2"):
        fit = gl.glm(x, y, "poisson", max_iter=2)
    assert (fit.converged, fit.iterations) == (False, 2)
    assert_same_fit(gl.glm(x, y, "poisson", start=fit.coef), gl.glm(x, y, "poisson"))


def test_tol_bounds_the_error_and_rounding_ends_a_fit_without_one():
    x, y, _, _ = problem("gamma")
    rough, exact = gl.glm(x, y, "gamma", tol=0.01), gl.glm(x, y, "gamma", tol=0)
    assert rough.converged
    assert exact.converged
    assert rough.iterations < exact.iterations < 20
    assert (np.abs(rough.coef - exact.coef) < 0.01 * exact.std_errors).all()


@pytest.mark.parametrize(("family", "link"), [("gaussian", "identity"), ("binomial", "probit"), ("gamma", "log")])
def test_a_perfect_fit_converges(family, link):
    x, *_ = problem()
    beta = np.array([0.3, 1, -0.5, 0.1])
    fit = gl.glm(x, MEANS[link][0](x @ beta), family, link)
    assert fit.converged
    np.testing.assert_allclose(fit.coef, beta, rtol=1e-12)
    assert 0 <= fit.deviance < 1e-12


def test_as_many_columns_as_rows_leave_no_dispersion():
    fit = gl.glm(np.eye(3), [1, 2, 3], "gamma")
    np.testing.assert_allclose(np.exp(fit.coef), [1, 2, 3])
    assert np.isnan(fit.dispersion)


def test_a_wide_fit_takes_fewer_xtwx_than_steps():
    x, y, _, _ = problem(rows=3000, columns=64)
    with gl.diagnostics.capture() as records:
        fit = gl.glm(x, y, "poisson")
    assert sum(record.op == "xtwx" for record in records) < fit.iterations
