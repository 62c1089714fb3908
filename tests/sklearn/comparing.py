"""Fitting an estimator and its parent, and comparing all that they give."""

import warnings

import numpy as np
import pytest
import sklearn
from sklearn import linear_model

import gpu_linalg as gl
import gpu_linalg.sklearn as ours
from gpu_linalg._extras import is_within
from gpu_linalg.sklearn._handover import TESTED

IS_TESTED = is_within(sklearn.__version__, *TESTED)
own_fits = pytest.mark.skipif(not IS_TESTED, reason="this release of scikit-learn fits by itself")
PRODUCTS = {"xtwx", "xtwy", "gemv", "gemm", "quadratic_diag"}


def pair(name, **options):
    return getattr(ours, name)(**options), getattr(linear_model, name)(**options)


def fitted(model, *data, **params):
    """The records of the fit, and the class and first line of each warning."""
    with warnings.catch_warnings(record=True) as caught, gl.diagnostics.capture() as records:
        warnings.simplefilter("always")
        assert model.fit(*data, **params) is model
    return records, [(each.category, str(each.message).split("\n")[0].split("rcond")[0]) for each in caught]


def assert_close(actual, expected, tolerance):
    """Relative to the largest entry."""
    assert type(actual) is type(expected)
    if np.asarray(expected).dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected, strict=True)
        return
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), strict=True)


def assert_same_model(model, parent, x, tolerance):
    assert vars(model).keys() == vars(parent).keys()
    for name in (name for name in vars(parent) if name.endswith("_")):
        assert_close(getattr(model, name), getattr(parent, name), tolerance)
    method = "predict_proba" if hasattr(parent, "predict_proba") else "predict"
    assert_close(getattr(model, method)(x), getattr(parent, method)(x), tolerance)


def assert_routed(records, route):
    assert "fit" not in {record.op for record in records}
    products = [record for record in records if record.op in PRODUCTS]
    assert products
    for record in products:
        route.assert_took(record, record.op)
    assert "asarray" not in {record.op for record in records}


def assert_fits_alike(route, name, x, y, weights=None, *, tolerance=1e-8, **options):
    """Our own fit runs by `route`, and gives the parent's attributes, predictions and warnings."""
    model, parent = pair(name, **options)
    with route.limited(80 * np.prod(np.shape(x)).item()):
        records, warned = fitted(model, x, y, weights)
    assert_routed(records, route)
    assert warned == fitted(parent, x, y, weights)[1]
    assert_same_model(model, parent, x, tolerance)
    return model


def assert_left_to_parent(name, why, x, y, weights=None, **options):
    model, parent = pair(name, **options)
    records, warned = fitted(model, x, y, weights)
    assert (records[-1].op, records[-1].reason, records[-1].shape) == ("fit", "unsupported_option", (np.shape(x),))
    assert records[-1].kernel.startswith(f"the original {name}, since ")
    assert why in records[-1].kernel
    assert warned == fitted(parent, x, y, weights)[1]
    assert_same_model(model, parent, x, 1e-12)
