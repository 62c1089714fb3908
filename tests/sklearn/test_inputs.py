"""Input as people make it gives the parent's answer or its error, and is neither changed, copied nor kept."""

import gc
import logging
import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpu_linalg as gl
from gpu_linalg._memory import spares
from tests.sklearn.comparing import assert_fits_alike, assert_routed, assert_same_model, fitted, own_fits, pair
from tests.sklearn.problems import matrix, response, weights_for
from tests.support.memory import peak_of
from tests.support.routes import HOST, ONE_SIMULATED, over_routes

pytestmark = own_fits
MODELS = {
    "least squares": ("LinearRegression", "normal", {}),
    "ridge": ("Ridge", "normal", {}),
    "ridge cv": ("RidgeCV", "normal", {}),
    "binary": ("LogisticRegression", "binary", {"solver": "newton-cholesky"}),
    "classes": ("LogisticRegression", "classes", {}),
    "poisson": ("PoissonRegressor", "counts", {"solver": "newton-cholesky"}),
}
each_model = pytest.mark.parametrize(("name", "family", "options"), MODELS.values(), ids=MODELS)
on_the_host = over_routes(lambda route: route is HOST)
FORMS = {
    "frame": lambda x: pd.DataFrame(x, columns=list("abcdef")),
    "mixed frame": lambda x: pd.DataFrame(x, columns=list("abcdef")).astype({"a": int, "b": "Int64", "c": "float32"}),
    "list": lambda x: x.tolist(),
    "int8": lambda x: x.astype(np.int8),
    "bool": lambda x: x > 0,
    "objects": lambda x: x.astype(object),
    "F order": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[::-1, ::2][::-1],
}


@on_the_host
@each_model
@pytest.mark.parametrize("form", FORMS)
def test_containers_and_types(route, name, family, options, form):
    x = matrix().round()
    y, weights = pd.Series(response(x, family)), weights_for(x).tolist()
    assert_fits_alike(route, name, FORMS[form](x), y, weights, **options)


@over_routes(lambda route: len(route.ordinals) < 2 and not route.tight)
@each_model
@pytest.mark.parametrize("weighted", [False, True])
def test_float32_gives_float32(route, name, family, options, weighted):
    x = matrix().astype(np.float32) + 1
    weights = weights_for(x) if weighted else None
    model = assert_fits_alike(route, name, x, response(x, family), weights, tolerance=2e-4, **options)
    assert model.coef_.dtype == np.float32


@on_the_host
@pytest.mark.parametrize(("name", "family"), [("LogisticRegression", "binary"), ("PoissonRegressor", "counts")])
def test_a_column_for_y_warns_as_in_the_parent(route, name, family):
    x = matrix()
    assert_fits_alike(route, name, x, response(x, family)[:, None], 2.0, tolerance=1e-6)


def with_entry(values, entry):
    values = values.astype(type(entry) if entry is not None else object)
    values.flat[0] = entry
    return values


FAULTS = {
    "NaN in x": lambda x, y, w: (with_entry(x, np.nan), y, None),
    "inf in x": lambda x, y, w: (with_entry(x, np.inf), y, None),
    "NaN in a row of weight 0": lambda x, y, w: (with_entry(x, np.nan), y, w),
    "NaN in sparse x": lambda x, y, w: (sparse.csr_array(with_entry(x, np.nan)), y, None),
    "NaN in y": lambda x, y, w: (x, with_entry(y, np.nan), None),
    "NaN weight": lambda x, y, w: (x, y, with_entry(w, np.nan)),
    "zero weights": lambda x, y, w: (x, y, 0 * w),
    "short y": lambda x, y, w: (x, y[1:], None),
    "short weights": lambda x, y, w: (x, y, w[1:]),
    "no y": lambda x, y, w: (x, None, None),
    "complex": lambda x, y, w: (x + 1j, y, None),
    "vector": lambda x, y, w: (x[:, 0], y, None),
    "no rows": lambda x, y, w: (x[:0], y[:0], None),
    "no columns": lambda x, y, w: (x[:, :0], y, None),
}


def assert_same_error(name, options, *data):
    model, parent = pair(name, **options)
    with pytest.raises((ValueError, TypeError)) as expected:
        fitted(parent, *data)
    message = re.escape(str(expected.value)).replace("_RidgeGCV", "(_RidgeGCV|RidgeCV)")
    with pytest.raises(expected.type, match=message):
        fitted(model, *data)
    assert not hasattr(model, "coef_")


@on_the_host
@each_model
@pytest.mark.parametrize("fault", FAULTS)
def test_bad_data_raises_the_parents_error(route, name, family, options, fault):
    x = matrix()
    assert_same_error(name, options, *FAULTS[fault](x, response(x, family), weights_for(x)))


@on_the_host
@pytest.mark.parametrize(
    ("name", "options", "y"),
    [
        ("LinearRegression", {"tol": -1}, np.arange(240.0)),
        ("Ridge", {"alpha": [1, 2]}, np.arange(240.0)),
        ("RidgeCV", {"alphas": [1, 0]}, np.arange(240.0)),
        ("LogisticRegression", {"l1_ratio": 1}, np.arange(240) % 2),
        ("LogisticRegression", {"class_weight": {7: 1}}, np.arange(240) % 2),
        ("LogisticRegression", {}, np.ones(240)),
        ("LogisticRegression", {}, np.arange(240) % 2 / 3),
        ("LogisticRegression", {}, np.array([1, "a"] * 120, dtype=object)),
        ("PoissonRegressor", {}, np.arange(240) - 1),
        ("GammaRegressor", {}, np.arange(240)),
        ("TweedieRegressor", {"link": "probit"}, np.arange(240)),
    ],
)
def test_bad_options_and_responses_raise_the_parents_error(route, name, options, y):
    assert_same_error(name, options, matrix(), y)


@on_the_host
@each_model
def test_the_callers_arrays_stay_as_they_are(route, name, family, options):
    x = matrix()
    data = x, response(x, family).astype(float), weights_for(x)
    before = [each.copy() for each in data]
    model = pair(name, **options)[0]
    model.set_params(**{"copy_X": False} if "copy_X" in model.get_params() else {})
    assert_routed(fitted(model, *data)[0], route)
    for each, kept in zip(data, before, strict=True):
        assert each.flags.writeable
        np.testing.assert_array_equal(each, kept)


@pytest.mark.slow
@on_the_host
@each_model
@pytest.mark.parametrize("kind", ["plain", "hard"])
def test_x_is_not_copied(route, name, family, options, kind):
    x = matrix(n=40_000, p=100)
    y = response(x, family)
    if kind == "hard":
        x = np.asfortranarray(x)
        x[:, 0] = x[:, 1] + 1e6 * (family == "normal")
    spares.drain()  # or the fit would find its temporaries made
    (records, _), peak = peak_of(fitted, pair(name, **options)[0], x, y, weights_for(x))
    assert_routed(records, route)
    assert peak < x.nbytes / 2


@on_the_host
@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
def test_lbfgs_does_not_copy_a_sparse_x(route, layout):
    x = matrix(n=4000, p=100)
    y, x = response(x, "counts"), layout(x)
    model, parent = pair("PoissonRegressor")
    fitted(model, x, y)  # imports the fitter
    (records, _), peak = peak_of(fitted, model, x, y)
    assert {(record.op, record.route) for record in records} >= {("gemv", "cpu"), ("xtwy", "cpu")}
    assert peak < x.data.nbytes / 2
    assert_same_model(model, parent.fit(x, y), x, 1e-6)


def bytes_sent(caplog, model, *data):
    with caplog.at_level(logging.DEBUG, "gpu_linalg"):
        caplog.clear()
        records, _ = fitted(model, *data)
    assert_routed(records, ONE_SIMULATED)
    events = [getattr(each, "event", {}) for each in caplog.records]
    uploads = sum(event["bytes"] for event in events if event.get("kind") == "upload")
    return uploads + sum(record.bytes_in for record in records), sum(record.bytes_out for record in records)


@each_model
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_x_goes_up_once_and_no_vector_comes_down(name, family, options, dtype, caplog):
    x = matrix(n=8000, p=24).astype(dtype)
    y = response(x, family)
    if family == "normal":  # so that every further pass is made
        x[:, 0] = x[:, 1] = x[:, 0] + 1e4
    model = pair(name, **options)[0]
    gc.disable()  # nothing may wait for the collector
    try:
        with ONE_SIMULATED.active() as (device,):
            up, down = bytes_sent(caplog, model, x, y, weights_for(x))
            assert device.allocated == 0
    finally:
        gc.enable()
    assert x.nbytes <= up < 1.5 * x.nbytes
    assert down < 8 * len(x)


@each_model
def test_an_array_serves_where_it_lies(name, family, options, caplog):
    x = matrix(n=4000, p=24)
    y = response(x, family)
    model, parent = pair(name, **options)
    with ONE_SIMULATED.active(), gl.asarray(x) as X:
        assert bytes_sent(caplog, model, X, y)[0] < x.nbytes / 4
        assert X.devices == (0,)
    assert_same_model(model, parent.fit(x, y), x, 1e-8)


@each_model
def test_a_fit_survives_the_loss_of_a_device(name, family, options):
    x = matrix()
    y = response(x, family)
    model, parent = pair(name, **options)
    with gl.testing.simulated_devices(count=2) as devices, gl.policy_context(mode="gpu"):
        fitted(model, x, y)
        devices[1].fail(after=devices[1].commands // 2)
        _, warned = fitted(model, x, y)
    assert RuntimeWarning in {category for category, _ in warned}
    assert_same_model(model, parent.fit(x, y), x, 1e-8)
