"""The fit's numbers are statsmodels', for each family and link and on every route."""

import functools
from decimal import Decimal, localcontext

import numpy as np
import pytest

import gpu_linalg as gl
from tests.glm.problems import (
    FAMILIES,
    MEANS,
    MODELS,
    NEGATIVE_BINOMIAL,
    assert_equals_statsmodels,
    assert_same_fit,
    by_statsmodels,
    on_quick_routes,
    problem,
    responses,
    title,
)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "link"), MODELS, ids=title)
@pytest.mark.parametrize("columns", [4, 70], ids=["narrow", "wide enough to reuse a factor"])
def test_each_family_and_link(family, link, columns):
    x, y, weights, offset = problem(family, link, rows=columns * 20 + 200, columns=columns)
    if (columns > 4 and link in ("identity", "inverse", "sqrt")) or (family, link) == ("binomial", "log"):
        y = (y + 3 * y.mean()) / 4  # or the best fit would have means on the edge of their range
    fit = gl.glm(x, y, family, link, weights, offset)
    assert_equals_statsmodels(fit, by_statsmodels(x, y, family, link, weights, offset))
    assert fit.iterations <= 20


def check_on(route, x, y, family, link, weights=None, offset=None):
    with route.limited(10 * x.nbytes), gl.diagnostics.capture() as records:
        fit = gl.glm(x, y, family, link, weights, offset)
    assert_equals_statsmodels(fit, by_statsmodels(x, y, family, link, weights, offset))
    route.assert_took(next(record for record in records if record.op == "xtwx"), "xtwx")
    return records


@pytest.mark.slow
def test_on_every_route(route):
    x, y, weights, offset = problem(rows=200)
    assert "asarray" not in {record.op for record in check_on(route, x, y, "poisson", "log", weights, offset)}


@pytest.mark.slow
@pytest.mark.parametrize("link", MEANS)
@pytest.mark.parametrize("family", FAMILIES, ids=title)
@on_quick_routes
def test_every_pair_on_nearly_dependent_columns(route, family, link):
    x, y, weights, _ = problem(family, "identity", rows=200)
    x[:, 3] = x[:, 2] + 1e-5 * x[:, 3]
    assert np.linalg.cond(x) > 1e5
    check_on(route, x, y, family, link, weights)


@pytest.mark.slow
@pytest.mark.parametrize("link", MEANS)
@pytest.mark.parametrize("family", FAMILIES, ids=title)
@on_quick_routes
def test_every_pair_on_the_shares_of_a_real_vote(route, family, link):
    x, percent, _ = bundled("scotland")
    assert "asarray" not in {record.op for record in check_on(route, x, percent / 100, family, link)}


@functools.cache
def bundled(name):
    """Public data that statsmodels ships, and credits in each data set's `SOURCE`."""
    data = getattr(pytest.importorskip("statsmodels.datasets"), name).load_pandas()
    x, y = np.column_stack([np.ones(len(data.exog)), data.exog]), np.asarray(data.endog, float)
    if y.ndim == 2:  # successes and failures
        return x, y[:, 0] / y.sum(axis=1), y.sum(axis=1)
    return x[:3000], y[:3000], None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "family", "link"),
    [
        ("longley", "gaussian", "identity"),
        ("star98", "binomial", "logit"),
        ("spector", "binomial", "probit"),
        ("cpunish", "poisson", "log"),
        ("randhie", NEGATIVE_BINOMIAL, "log"),
    ],
    ids=title,
)
@on_quick_routes
def test_real_data(route, name, family, link):
    x, y, trials = bundled(name)
    check_on(route, x, y, family, link, trials)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "link"), [("poisson", "log"), ("binomial", "probit")], ids=title)
@pytest.mark.parametrize("degree", [6, 9])
@on_quick_routes
def test_powers_of_one_variable_have_the_errors_of_their_orthogonal_form(route, family, link, degree):
    random = np.random.default_rng(1)
    t = random.uniform(0, 1, 300)
    x, y = np.vander(t, degree + 1, increasing=True), responses(family, MEANS[link][0](np.sin(3 * t)), random)
    q, r = np.linalg.qr(x)
    easy, back = by_statsmodels(q, y, family, link), np.linalg.inv(r)
    errors = np.sqrt((back @ easy.cov_params() @ back.T).diagonal())
    fit = gl.glm(x, y, family, link)
    assert fit.converged
    assert np.linalg.cond(x) > 1e4
    np.testing.assert_allclose(fit.std_errors, errors, rtol=1e-8)
    np.testing.assert_allclose(fit.coef / errors, back @ easy.params / errors, rtol=0, atol=1e-8)
    assert fit.deviance == pytest.approx(easy.deviance, rel=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "link"), [("poisson", "identity"), ("gamma", "log")], ids=title)
@on_quick_routes
def test_rows_without_weight_take_no_part_even_if_their_means_are_out_of_range(route, family, link):
    x, y, weights, offset = problem(family, link, rows=120)
    weights[:20], x[:10, 1], x[10:20, 1] = 0, 1e6, -1e6
    with gl.policy_context(mode="cpu"):
        expected = gl.glm(x[20:], y[20:], family, link, weights[20:], offset[20:])
    assert_same_fit(gl.glm(x, y, family, link, weights, offset), expected)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["number", "diagonal", "matrix", "lopsided matrix"])
@on_quick_routes
def test_a_penalised_fit_meets_its_definition(route, form):
    x, y, weights, _ = problem("gamma", rows=120)
    differences = np.diff(np.eye(4), axis=0)
    s = {"number": 7 * np.eye(4), "diagonal": np.diag([0.0, 3, 30, 300])}.get(form, 40 * differences.T @ differences)
    given = {"number": 7, "diagonal": s.diagonal(), "matrix": s, "lopsided matrix": np.triu(s) + np.triu(s, 1)}[form]
    fit = gl.glm(x, y, "gamma", weights=weights, penalty=given)
    ratio, information = y / np.exp(x @ fit.coef), x.T * weights @ x
    inverse = np.linalg.inv(information + s)
    edf = np.trace(inverse @ information)
    dispersion = weights @ (ratio - 1) ** 2 / (len(y) - edf)
    np.testing.assert_allclose(x.T @ (weights * (ratio - 1)), s @ fit.coef, atol=1e-7)
    np.testing.assert_allclose([fit.edf, fit.dispersion], [edf, dispersion], rtol=1e-9)
    np.testing.assert_allclose(fit.covariance, dispersion * inverse, rtol=1e-9)
    assert fit.deviance == pytest.approx(2 * weights @ (ratio - 1 - np.log(ratio)), rel=1e-12)


def test_a_huge_penalty_leaves_the_fit_of_its_null_space():
    x, y, _, _ = problem(columns=8)
    second = np.diff(np.eye(8), 2, axis=0)
    lines = np.column_stack([np.ones(8), np.arange(8)])
    fit, limit = gl.glm(x, y, "poisson", penalty=1e18 * second.T @ second), gl.glm(x @ lines, y, "poisson")
    assert fit.converged
    np.testing.assert_allclose(fit.coef, lines @ limit.coef, rtol=1e-8)
    np.testing.assert_allclose(fit.covariance, lines @ limit.covariance @ lines.T, rtol=1e-7)
    assert fit.edf == pytest.approx(2, rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("start", [None, [0.0, 0.1, 0.1, 0.0, 0.0]])
@on_quick_routes
def test_a_dependent_column_is_dropped_on_request(route, start):
    x, y, _, _ = problem("gamma", rows=120)
    fit = gl.glm(np.insert(x, 2, 1 + x[:, 1], axis=1), y, "gamma", start=start, dependent="zero")
    expected = by_statsmodels(x, y, "gamma", "log")
    assert (fit.kept.tolist(), fit.edf) == ([True, True, False, True, True], 4)
    np.testing.assert_allclose(fit.coef, np.insert(expected.params, 2, 0), rtol=1e-8)
    np.testing.assert_allclose(fit.std_errors, np.insert(expected.bse, 2, 0), rtol=1e-8)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_units_of_x_y_and_the_weights_change_nothing_else(scale):
    x, y, weights, _ = problem("gamma")
    plain, scaled = (
        gl.glm(x, y, "gamma", weights=weights),
        gl.glm(x * scale, y * scale, "gamma", weights=weights / scale),
    )
    np.testing.assert_allclose(scaled.coef * scale - [np.log(scale), 0, 0, 0], plain.coef, rtol=1e-8)
    np.testing.assert_allclose(scaled.std_errors * scale, plain.std_errors, rtol=1e-8)


@pytest.mark.parametrize(("near", "limit"), [(1 + 1e-12, "poisson"), (2 - 1e-12, "gamma"), (2 + 1e-12, "gamma")])
def test_the_tweedie_deviance_keeps_its_digits_beside_a_whole_power(near, limit):
    x, y, _, _ = problem(limit)
    assert gl.glm(x, y, ("tweedie", near)).deviance == pytest.approx(gl.glm(x, y, limit).deviance, rel=1e-10)


def test_a_negative_tweedie_power_takes_negative_responses():
    x, y, _, _ = problem("gaussian")
    fit = gl.glm(x, y, ("tweedie", -1))
    mu = np.exp(x @ fit.coef)
    assert y.min() < 0
    np.testing.assert_allclose(x.T @ ((y - mu) * mu**2), 0, atol=1e-8)
    assert fit.deviance == pytest.approx(2 * (np.maximum(y, 0) ** 3 / 6 - y * mu**2 / 2 + mu**3 / 3).sum(), rel=1e-10)


def test_the_deviance_of_huge_counts_does_not_cancel():
    fit = gl.glm(np.ones((2, 1)), [1e12 - 1e6, 1e12 + 1e6], "poisson")
    assert fit.deviance == pytest.approx(2, rel=1e-7)


@pytest.mark.parametrize("alpha", [1e-12, 0.6, 1e6])
def test_nor_does_the_negative_binomials(alpha):
    counts, a, mean = [10**9 - 10**6, 10**9 + 10**6], Decimal(alpha), Decimal(10**9)
    with localcontext(prec=50):
        exact = 2 * sum(y * (y / mean).ln() - (y + 1 / a) * ((1 + a * y) / (1 + a * mean)).ln() for y in counts)
    fit = gl.glm(np.ones((2, 1)), counts, ("negative_binomial", alpha))
    assert fit.deviance == pytest.approx(float(exact), rel=1e-10, abs=0)
