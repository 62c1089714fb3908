"""Logit, Probit and Poisson against statsmodels' own."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.discrete.discrete_model import DiscreteResults

import gpu_linalg as gl
from gpu_linalg._fit import small_steps
from gpu_linalg.statsmodels import Logit
from gpu_linalg.statsmodels._likelihood import Likelihood
from gpu_linalg.statsmodels._rows import Rows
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
)

each_model = pytest.mark.parametrize("name", ["Logit", "Probit", "Poisson"])


def response_for(name):
    return response("count" if name == "Poisson" else "binary")


def same_steps(route, name, y, x, **keywords):
    actual, expected = compared(route, name, y, x, **keywords)
    for key in ("iterations", "converged", "fcalls"):
        assert actual.mle_retvals.get(key) == expected.mle_retvals.get(key)
    return actual, expected


@pytest.mark.parametrize(("name", "data"), [("Logit", "spector"), ("Probit", "spector"), ("Poisson", "cpunish")])
def test_real_data(route, name, data):
    actual, expected = same_steps(route, name, *dataset(data))
    assert_close(actual.get_margeff().margeff, expected.get_margeff().margeff)


@on_quick_routes
@each_model
@pytest.mark.parametrize("kind", ["scaled", "correlated"])
def test_hard_designs(route, name, kind):
    same_steps(route, name, response_for(name), design(kind))


@pytest.mark.slow
@on_the_slow_route
def test_a_hard_design_in_little_memory(route):
    same_steps(route, "Logit", response("binary"), design("correlated"))


@on_two_routes
@each_model
@pytest.mark.parametrize(
    "keywords",
    [
        {"offset": positive() - 1},
        {"check_rank": False},
        {"options": {"method": "bfgs"}},
        {"options": {"method": "lbfgs", "start_params": [0.1] * 5}},
        {"options": {"maxiter": 2}},
        {"options": {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(300) % 17}}},
    ],
)
def test_options(route, name, keywords):
    same_steps(route, name, response_for(name), design(), **keywords)


@on_two_routes
def test_exposure_and_the_null_model(route):
    actual, expected = same_steps(route, "Poisson", response("count"), design(), exposure=positive())
    assert_close(actual.llnull, expected.llnull)


@on_two_routes
@each_model
def test_the_vectors_stay_with_the_rows(route, name):
    *_, records = both_fits(name, response_for(name), design(), offset=positive() - 1)
    assert "asarray" not in {record.op for record in records}


@on_two_routes
@pytest.mark.parametrize(("distance", "passes"), [(1e-12, 0), (1e-8, 1)])
def test_only_a_negligible_step_keeps_the_hessian(route, distance, passes):
    y, x, params = response("binary"), design(), np.full(5, 0.1)
    with Rows(x) as rows:
        likelihood = Likelihood(Logit(y, x), rows, by_newton=True)
        likelihood.hessian(params)
        with gl.diagnostics.capture() as records:
            hessian = likelihood.hessian(params + distance)
    assert [record.op for record in records].count("xtwx") == passes
    assert_close(hessian, sm.Logit(y, x).hessian(params + distance), 1e-10, least=1)


@on_two_routes
def test_separation_warns_or_raises_as_in_statsmodels(route):
    x = design(p=2)
    y = (x[:, 1] > 0).astype(float)
    x[:, 1] += 2 * y - 1
    assert_ours(both_fits("Logit", y, x, options={"maxiter": 22})[2], route)
    model = Logit(y, x)
    model.raise_on_perfect_prediction = True
    with pytest.raises(sm.tools.sm_exceptions.PerfectSeparationError):
        model.fit(disp=0)


@on_two_routes
@pytest.mark.parametrize("is_wide", [False, True])
def test_newton_s_steps_keep_off_numpy_s_threads_unless_wide_and_leave_plain_arrays(route, monkeypatch, is_wide):
    if is_wide:
        monkeypatch.setattr(small_steps, "_MOST_ON_ONE_THREAD", 0)
    steps, solution = [], small_steps.solution
    monkeypatch.setattr(small_steps, "solution", lambda *system: steps.append(system) or solution(*system))
    results, _ = same_steps(route, "Logit", response("binary"), design())
    assert len(steps) == results.mle_retvals["iterations"]
    assert {type(each) for each in (results.params, results.mle_retvals["score"])} == {np.ndarray}
    assert b"_NewtonScore" not in pickle.dumps(results)


@on_two_routes
def test_a_callback_may_use_and_pickle_the_model(route):
    model, other, seen = Logit(response("binary"), design()), Logit(1 - response("binary"), design()), []

    def callback(params):
        seen.append((model.loglike(params), pickle.loads(pickle.dumps(model)).loglike(params), other.loglike(-params)))

    assert model.fit(disp=0, callback=callback).mle_retvals["iterations"] == len(seen)
    np.testing.assert_allclose(seen, np.array(seen)[:, [1, 2, 0]], rtol=1e-12)


@on_two_routes
@pytest.mark.parametrize(
    ("kind", "method", "why"),
    [("plain", "powell", "method"), ("nearly dependent", "newton", "dependent"), ("dummy trap", "bfgs", "dependent")],
)
def test_the_rest_is_left_to_statsmodels(route, kind, method, why):
    actual, expected, records = both_fits("Logit", response("binary"), design(kind), options={"method": method})
    assert_left(records, why)
    np.testing.assert_array_equal(actual.params, expected.params)
    assert (actual.df_model, actual.df_resid) == (expected.df_model, expected.df_resid)


@on_two_routes
@pytest.mark.parametrize("name", ["Logit", "Probit"])
def test_the_results_are_made_without_a_pass_over_x_in_numpy(route, name, monkeypatch):
    x = design()
    with monkeypatch.context() as patches, gl.diagnostics.capture() as records:
        patches.setattr(DiscreteResults, "fittedvalues", property(lambda results: results._cache["fittedvalues"]))
        results = getattr(gl.statsmodels, name)(response("binary"), x, offset=positive()).fit(disp=0)
    assert_ours(records, route)
    assert_close(results.fittedvalues, x @ results.params, least=1)
    assert results.fittedvalues.flags.writeable
