"""The subclasses as scikit-learn estimators: their errors, their copies and what they leave behind."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_limits

import gpu_linalg as gl
from tests.glum.problems import (
    CV,
    PLAIN,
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
from tests.support.memory import peak_of

both_kinds = pytest.mark.parametrize("kind", [PLAIN, CV])


def assert_same_error(kind, x, y, fit_arguments, **parameters):
    """Returns the errors, whose tracebacks keep alive whatever the fit did not release."""
    errors = []
    for model in estimators(kind, **parameters):
        with pytest.raises(ValueError, match=r"NaN|infinity|valid range") as caught:
            model.fit(x, y, **fit_arguments)
        errors.append(caught.value)
    assert str(errors[0]) == str(errors[1])
    return errors


@main_routes
@both_kinds
@pytest.mark.parametrize("values", [[np.nan], [np.inf], [np.inf, -np.inf]], ids=str)
def test_a_design_that_is_not_finite_gets_the_error_of_glum(route, kind, values):
    (x, y), extras = problem(), weights_and_offset()
    x[-len(values) :, 3] = values
    extras["sample_weight"][-2:] = 0
    with np.errstate(invalid="ignore"):  # scikit-learn adds the infinities
        assert_same_error(kind, x, y, extras)


@simulated_route
@pytest.mark.parametrize("data", [problem, frame])
@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_vectors_are_still_checked(route, data, name, value):
    x, y = data()
    vectors = weights_and_offset() | {"y": y}
    vectors[name][5] = value
    assert_same_error(PLAIN, x, vectors.pop("y"), vectors)


@simulated_route
def test_a_frame_with_nan_gets_the_error_of_glum(route):
    table, y = frame()
    table.loc[3, "x2"] = np.nan
    assert_same_error(PLAIN, table, y, {})


@both_kinds
def test_an_error_after_the_upload_frees_the_device(uploads, kind):
    x, y = problem()
    with gl.testing.simulated_devices() as [device], gl.policy_context(mode="gpu"):
        errors = assert_same_error(kind, x, -y, {})
        assert (uploads(), device.allocated) == ([x.nbytes], 0)
    assert "valid range" in str(errors[0])
    assert x.flags.writeable


def test_a_fit_survives_the_loss_of_a_device():
    x, y = problem()
    ours, theirs = estimators(PLAIN)
    with gl.testing.simulated_devices(count=2) as devices, gl.policy_context(mode="gpu"):
        devices[1].fail(after=20)
        with pytest.warns(RuntimeWarning, match="GPU 1"):
            ours.fit(x, y)
    assert_close(ours.coef_, theirs.fit(x, y).coef_)


@routes_without_a_gpu
@both_kinds
def test_the_input_is_left_as_it_was(route, kind):
    x, y = problem()
    fit_both(route, kind, x, y, scale_predictors=True)
    assert x.flags.writeable
    np.testing.assert_array_equal(x, problem()[0])
    np.testing.assert_array_equal(y, problem()[1])


@pytest.mark.slow
@both_kinds
@pytest.mark.parametrize("order", "CF")
def test_the_design_is_never_copied(kind, order):
    rng = np.random.default_rng(0)
    x = np.asarray(rng.normal(size=(30_000, 128)), order=order)
    y = rng.poisson(np.exp(0.2 * x[:, 0])).astype(float)
    model, _ = estimators(kind, **({"alphas": [0.0], "cv": 2} if kind == CV else {}))
    # Each thread scales a block of its own, and those of sixteen would add up to this small design.
    with threadpool_limits(2, "blas"), gl.policy_context(mode="cpu"):
        _, peak = peak_of(model.fit, x, y, store_covariance_matrix=True)
    assert peak < x.nbytes / 2


@simulated_route
@both_kinds
def test_pickles_and_clones(route, kind):
    x, y = problem()
    ours, theirs, _ = fit_both(route, kind, x, y, l1_ratio=0.5)
    assert isinstance(ours, type(theirs))
    assert vars(ours).keys() == vars(theirs).keys()
    assert ours.get_params() == theirs.get_params()
    assert has_fit_parameter(ours, "sample_weight")

    stored = pickle.dumps(ours)
    assert b"gpu_linalg.glum._" not in stored
    assert_close(pickle.loads(stored).predict(x), theirs.predict(x))
    assert type(clone(ours)) is type(ours)
    assert_close(cross_val_score(ours, x, y, cv=2), cross_val_score(theirs, x, y, cv=2))


@simulated_route
def test_folds_stay_in_this_process_while_the_design_is_on_a_device(route, uploads):
    x, y = problem()
    calls = []
    for n_jobs in None, 2:
        with gl.diagnostics.capture() as records:
            estimators(CV, n_jobs=n_jobs)[0].fit(x, y)
        calls.append(len(records))
    assert calls[0] == calls[1]
    assert uploads() == [x.nbytes] * 2


@pytest.mark.slow
@pytest.mark.parametrize("data", [problem, frame])
def test_folds_go_to_worker_processes_on_the_cpu(data):
    x, y = data()
    with gl.policy_context(mode="cpu"):
        with gl.diagnostics.capture() as in_parallel:
            parallel = estimators(CV, n_jobs=2)[0].fit(x, y)
        with gl.diagnostics.capture() as in_turn:
            sequential = estimators(CV)[0].fit(x, y)
    assert 0 < len(in_parallel) < len(in_turn) / 2
    assert_close(parallel.deviance_path_, sequential.deviance_path_)
    assert_close(parallel.coef_, sequential.coef_)
