"""Calling the operations on square matrices that only the CPU runs."""

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._backends.host import pools, team
from tests.support.routes import over_routes, recorded

# Their arithmetic is the same in every mode, so most tests need only one.
on_host = over_routes(lambda route: not route.ordinals)
both_triangles = pytest.mark.parametrize("lower", [False, True], ids=["upper", "lower"])


def on_cpu(route, op, function, *args, **options):
    """The result and the record of a call that must stay on the CPU, and leave its NumPy operands as they were."""
    arrays = [each for arg in args for each in (arg if type(arg) is tuple else [arg]) if isinstance(each, np.ndarray)]
    before = [array.copy() for array in arrays]
    result, record = recorded(function, *args, **options)
    route.assert_took(record, op, ["no_gpu_route"])
    for array, original in zip(arrays, before, strict=True):
        assert array is options.get("out") or np.array_equal(array, original, equal_nan=True), "an input was changed"
    return result, record


def failure(op, error, function, *args, **options):
    """The message of an error, which the call's one record must have too."""
    with gl.diagnostics.capture() as records, pytest.raises(error) as caught:
        function(*args, **options)
    assert [(record.op, record.error) for record in records] == [(op, f"{type(caught.value).__name__}: {caught.value}")]
    return str(caught.value)


def assert_close(actual, expected, dtype=np.float64, roundings=200):
    """To within so many roundings of the largest entry."""
    assert np.shape(actual) == np.shape(expected)
    bound = roundings * np.finfo(dtype).eps * np.abs(expected).max(initial=0)
    assert np.abs(np.asarray(actual) - expected).max(initial=0) <= bound


def with_rubbish(a, lower, rubbish=np.nan):
    """Only the named triangle keeps its values."""
    kept = np.tri(a.shape[-1], dtype=bool)
    return np.where(kept if lower else kept.T, a, rubbish)


def use_threads(monkeypatch, count):
    """However small the work, and however few cores the machine has."""
    monkeypatch.setattr(pools, "cpu_threads", lambda: count)
    monkeypatch.setattr(team, "THREAD_COST", 1)
