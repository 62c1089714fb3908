"""GLM against statsmodels' own."""

import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.api import families

import gpu_linalg as gl
from gpu_linalg.statsmodels import GLM
from tests.statsmodels.problems import (
    assert_close,
    assert_left,
    assert_ours,
    both_fits,
    compared,
    dataset,
    design,
    on_quick_routes,
    on_the_slow_route,
    on_two_routes,
    positive,
    response,
    with_warnings,
)

links = families.links


def same_steps(route, y, x, **keywords):
    actual, expected = compared(route, "GLM", y, x, **keywords)
    ours, theirs = actual.fit_history, expected.fit_history
    assert (ours["iteration"], actual.converged) == (theirs["iteration"], expected.converged)
    assert_close(ours["deviance"][1:], theirs["deviance"][1:])
    assert_close(np.array(ours["params"][1:]), np.array(theirs["params"][1:]), least=1)
    for name in ("weights", "mu", "scale"):
        assert_close(getattr(actual.model, name), getattr(expected.model, name))
    assert actual.mle_settings == expected.mle_settings
    return actual, expected


@pytest.mark.parametrize(
    ("data", "family"),
    [
        pytest.param("star98", families.Binomial, marks=pytest.mark.slow),
        ("cpunish", families.Poisson),
        ("scotland", families.Gamma),
    ],
)
def test_real_data(route, data, family):
    same_steps(route, *dataset(data), family=family())


@on_quick_routes
@pytest.mark.parametrize("kind", ["scaled", "correlated", "nearly dependent", "zero column"])
def test_hard_designs(route, kind):
    # Near dependence blurs the deviance in statsmodels too, so the steps end well before that.
    same_steps(route, response("count"), design(kind), family=families.Poisson(), options={"tol": 1e-5})


@pytest.mark.slow
@on_the_slow_route
@pytest.mark.parametrize("kind", ["nearly dependent", "dummy trap"])
def test_hard_designs_in_little_memory(route, kind):
    options = {"tol": 1e-5, "wls_method": "pinv"}
    same_steps(route, response("count"), design(kind), family=families.Poisson(), options=options)


@on_quick_routes
def test_dependent_columns_get_the_shortest_coefficients(route):
    # statsmodels' default takes rounding errors for a direction in some steps, and its "pinv" does not.
    options = {"wls_method": "pinv"}
    same_steps(route, response("count"), design("dummy trap"), family=families.Poisson(), options=options)


class OwnLink(links.Log):
    def inverse(self, z):
        assert type(z) is np.ndarray
        return super().inverse(z)


@on_two_routes
@pytest.mark.parametrize(
    ("kind", "family"),
    [
        ("real", None),
        ("positive", families.Gaussian(links.Log())),
        ("positive", families.Gamma(links.Log())),
        ("positive", families.InverseGaussian(links.Log())),
        ("count", families.Tweedie(var_power=1.5)),
        ("count", families.NegativeBinomial(alpha=0.5)),
        ("count", families.Poisson(links.Sqrt())),
        ("count", families.Poisson(OwnLink())),
        ("binary", families.Binomial()),
        ("binary", families.Binomial(links.Probit())),
        ("binary", families.Binomial(links.CLogLog())),
    ],
)
def test_families_and_links(route, kind, family):
    same_steps(route, response(kind), design(), family=family)


@on_two_routes
@pytest.mark.parametrize(("kind", "family"), [("count", families.Poisson()), ("binary", families.Binomial())])
def test_the_common_families_keep_their_vectors_with_the_rows(route, kind, family):
    *_, records = both_fits("GLM", response(kind), design(), family=family)
    assert "asarray" not in {record.op for record in records}


@on_two_routes
@pytest.mark.parametrize(
    "keywords",
    [
        {"offset": positive(), "exposure": positive(seed=3)},
        {"freq_weights": np.arange(300) % 4},
        {"var_weights": positive(), "freq_weights": 1 + np.arange(300) % 3},
        {"options": {"start_params": [0.1] * 5}},
        {"options": {"maxiter": 2}},
        {"options": {"scale": "X2"}},
        {"options": {"scale": "dev", "use_t": True}},
        {"options": {"scale": 2}},
        {"options": {"tol_criterion": "params", "atol": 0, "rtol": 1e-4}},
        {"options": {"cov_type": "HC0"}},
        {"options": {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(300) % 17}}},
    ],
)
def test_options(route, keywords):
    actual, expected = same_steps(route, response("count"), design(), family=families.Poisson(), **keywords)
    for name in ("deviance", "pearson_chi2", "llnull"):
        assert_close(getattr(actual, name), getattr(expected, name))


@pytest.mark.slow
@on_two_routes
def test_separation_warns_as_in_statsmodels(route):
    x = design()
    y = (x[:, 1] > 0).astype(float)
    x[:, 1] += y
    _, caught = with_warnings(GLM(y, x, families.Binomial()).fit)
    assert sm.tools.sm_exceptions.PerfectSeparationWarning in dict(caught)
    assert_ours(both_fits("GLM", y, x, family=families.Binomial())[2], route)


@on_two_routes
@pytest.mark.parametrize(
    ("options", "why"),
    [({"method": "newton"}, "method"), ({"wls_method": "qr"}, "wls_method"), ({"attach_wls": True}, "attach_wls")],
)
def test_the_rest_is_left_to_statsmodels(route, options, why):
    actual, expected, records = both_fits("GLM", response("count"), design(), families.Poisson(), options=options)
    assert_left(records, why)
    np.testing.assert_array_equal(actual.bse, expected.bse)


@on_two_routes
@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        (np.where(np.arange(300) == 7, np.nan, 1.0), None, "first guess"),
        (response("count") - 5.0, None, "first guess|weights"),
        (response("count"), positive() - 1, "weights"),
    ],
)
def test_bad_input_gets_statsmodels_own_error(route, y, weights, message):
    for kind in (sm.GLM, GLM):
        with gl.diagnostics.capture() as records, np.errstate(all="ignore"), pytest.raises(ValueError, match=message):
            kind(y, design(), families.Poisson(), var_weights=weights).fit()
    assert (records[-1].op, records[-1].error) == ("fit", "ValueError")
