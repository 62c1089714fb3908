"""Data for the fits, and the comparison of a fit with statsmodels' own."""

import copy
import warnings

import numpy as np
import statsmodels.api as sm

import gpu_linalg as gl
import gpu_linalg.statsmodels as ours
from tests.support.routes import HOST, ONE_SIMULATED, over_routes

TOLERANCE = 1e-8
PASSES = {"xtwx", "xtwy", "gemv", "gemm"}

on_two_routes = over_routes(lambda route: route in (HOST, ONE_SIMULATED) or route.name == "gpu-1")
# A simulated device that is short of memory takes about a second for an iterative fit, so it gets few of them.
on_quick_routes = over_routes(lambda route: not (route.simulated and route.tight))
on_the_slow_route = over_routes(lambda route: route.simulated and route.tight)


def dataset(name):
    """The response, and the columns with a constant, of one of statsmodels' own datasets."""
    data = getattr(sm.datasets, name).load_pandas()
    return data.endog, sm.add_constant(data.exog)


def design(kind="plain", n=300, p=5):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(n), rng.standard_normal((n, p - 1))])
    if kind == "scaled":
        x *= np.logspace(-3, 3, p)
    elif kind == "correlated":  # XᵀX has a condition of some millions
        x[:, 2] = x[:, 1] + 1e-3 * x[:, 2]
    elif kind == "nearly dependent":  # and here of 1e12
        x[:, 2] = x[:, 1] + 2e-6 * x[:, 2]
    elif kind == "dummy trap":
        x[:, 1] = x[:, 1] > 0
        x[:, 2] = 1 - x[:, 1]
    elif kind == "zero column":
        x[:, 2] = 0
    elif kind != "plain":
        raise ValueError(kind)
    return x


def response(kind, n=300):
    rng = np.random.default_rng(1)
    eta = 0.3 + 0.5 * design(n=n)[:, 1]
    return {
        "real": eta + rng.standard_normal(n),
        "positive": rng.gamma(5, np.exp(eta) / 5),
        "count": rng.poisson(np.exp(eta)),
        "binary": (rng.logistic(eta) > 0).astype(float),
    }[kind]


def positive(n=300, seed=2):
    return np.random.default_rng(seed).uniform(0.5, 2, n)


def assert_close(actual, expected, tolerance=TOLERANCE, least=1e-3):
    """Entry by entry, down to the `least` share of the largest."""
    assert type(actual) is type(expected) or (np.isscalar(actual) and np.isscalar(expected))
    assert np.shape(actual) == np.shape(expected)
    if hasattr(expected, "axes"):
        assert all(a.equals(b) for a, b in zip(actual.axes, expected.axes, strict=True))
    floor = least * tolerance * np.abs(np.asarray(expected, float)).max()
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=floor)


def assert_same_results(actual, expected, tolerance=TOLERANCE):
    assert (type(actual), type(actual._results)) == (type(expected), type(expected._results))
    for name in ("params", "bse", "llf", "aic"):
        assert_close(getattr(actual, name), getattr(expected, name), tolerance)
    # A prediction near zero is a difference of larger terms.
    assert_close(actual.fittedvalues, expected.fittedvalues, tolerance, least=1)
    assert_close(actual.predict(), expected.predict(), tolerance, least=1)
    for name in ("df_model", "df_resid", "nobs", "k_constant", "cov_type", "use_t"):
        assert getattr(actual, name) == getattr(expected, name), name


def assert_ours(records, route):
    """The passes over X took the route, and nothing was left to statsmodels."""
    assert "fit" not in {record.op for record in records}
    passes = [record for record in records if record.op in PASSES]
    assert passes
    for record in passes:
        route.assert_took(record, record.op)


def assert_left(records, why):
    [record] = [record for record in records if record.op == "fit"]
    assert (record.route, record.reason) == ("cpu", "unsupported_option")
    assert why in record.kernel


def with_warnings(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function()
    return result, [(w.category, str(w.message)) for w in caught if w.category is not RuntimeWarning]


def both_fits(name, *data, options=None, **keywords):
    """Our results, statsmodels', and the records of our fit. Both must have given the same warnings."""
    options = ({"disp": 0} if name in ("Logit", "Probit", "Poisson") else {}) | (options or {})
    expected, their_warnings = with_warnings(lambda: getattr(sm, name)(*data, **keywords).fit(**copy.deepcopy(options)))
    model, early_warnings = with_warnings(lambda: getattr(ours, name)(*data, **keywords))
    with gl.diagnostics.capture() as records:
        actual, our_warnings = with_warnings(lambda: model.fit(**copy.deepcopy(options)))
    assert early_warnings + our_warnings == their_warnings
    return actual, expected, records


def compared(route, name, *data, tolerance=TOLERANCE, **keywords):
    with route.limited(np.asarray(data[1]).nbytes, 8 * 8 * np.asarray(data[1])[0].size ** 2):
        actual, expected, records = both_fits(name, *data, **keywords)
    assert_ours(records, route)
    assert_same_results(actual, expected, tolerance)
    return actual, expected
