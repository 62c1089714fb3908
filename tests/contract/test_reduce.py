"""Sums, extremes and truth along axes, on every route."""

import itertools
import math

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._backends.device import walks
from gpu_linalg._backends.host import team
from gpu_linalg._ops.reduce import reduced
from tests.robustness.helpers import whole
from tests.support.checks import check_refused
from tests.support.entrywise import assert_same, every_route, real_source
from tests.support.routes import recorded

pytestmark = pytest.mark.usefixtures("emulation", "one_limit")

NAMES = ("sum", "squares", "min", "max", "any", "all")


def in_numpy(name, x, axis, keepdims, dtype):
    if name == "squares":
        name, x = "sum", np.square(np.abs(x), dtype=None if x.dtype.kind in "fc" else float)
    with np.errstate(invalid="ignore"):
        return getattr(x, name)(axis=axis, keepdims=keepdims, **({"dtype": dtype} if dtype else {}))


def check(route, name, x, axis=None, keepdims=False, dtype=None, reason=None):
    expected = in_numpy(name, x.numpy() if isinstance(x, gl.Resident) else x, axis, keepdims, dtype)
    result, record = recorded(reduced, name, x, axis, keepdims, dtype)
    route.assert_took(record, "reduce", [reason] if reason else ())
    assert record.kernel == name
    assert isinstance(result, np.generic) == isinstance(expected, np.generic)
    assert_same(result, expected, signed_zeros=name == "sum")
    return result


@every_route
@pytest.mark.parametrize("hold", [np.asarray, gl.resident, gl.asarray])
def test_each_reduction_type_and_axis(route, hold):
    x = whole(131, 5)
    x[:, 1], x[:, 2], x[7], x[9] = 0, 3, 0, -2
    for dtype in "dfqi?":
        held = hold(x.astype(dtype))
        for name, axis in itertools.product(NAMES, (None, 0, 1)):
            inexact = hold is gl.resident and dtype == "q" and name in ("sum", "min", "max")
            narrow = dtype == "i" and name in ("min", "max")
            check(route, name, held, axis, reason="unsupported_type" if inexact or narrow else None)


@every_route
@pytest.mark.parametrize("order", "CF")
def test_any_width(route, order):
    for shape in ((1, 1), (1500, 1), (700, 3), (90, 20), (40, 257), (2, 2100)):
        held = gl.asarray(np.array(whole(*shape), order=order))
        for axis in (None, 0, -1):
            result = check(route, "sum", held, axis, keepdims=shape[1] == 3)
            assert isinstance(result, gl.Array) == (axis == -1)


@every_route
def test_views_and_several_axes(route):
    x = gl.asarray(whole(60, 4, 6))
    for held in (x, x._viewed(np.s_[3:, ::-2, 1:4]), whole(60, 4, 6).transpose(1, 2, 0)[::-1]):
        for axis, keepdims in itertools.product((None, 1, (0, 2), (2, 1), ()), (False, True)):
            check(route, "sum", held, axis, keepdims)
    check(route, "max", gl.asarray(whole(60, 4)).T, 0)


@real_source
def test_many_blocks_and_launches(route, monkeypatch):
    for name, (shape, axis) in itertools.product(NAMES, [((20_011,), None), ((3001, 7), 0), ((1, 13_001), 1)]):
        check(route, name, gl.asarray(whole(*shape)), axis)
    check(route, "sum", gl.asarray(2**45 + np.arange(20_011)))
    monkeypatch.setattr(walks, "MOST_ENTRIES", 100)
    for axis in (None, 0, 1):
        check(route, "sum", whole(113, 107), axis)


@every_route
def test_special_values(route):
    x = whole(300, 6)
    x[[0, 150, 299], [0, 1, 2]], x[5, 3:5], x[280, 3], x[:, 5] = np.nan, np.inf, -np.inf, -0.0
    for name, axis in itertools.product(NAMES, (None, 0, 1)):
        check(route, name, gl.asarray(x), axis)


@every_route
def test_float32_is_summed_in_double(route):
    x = np.ones((3000, 2), np.float32)
    x[0] = 2**24
    result, record = recorded(reduced, "sum", gl.asarray(x), 0)
    route.assert_took(record, "reduce")
    assert_same(result, np.full(2, 2**24 + 2999, np.float32), ulps=1)


@every_route
def test_other_types_and_empty_arrays(route):
    x = whole(50, 3)
    check(route, "sum", x.astype(int), 0, dtype=np.float64)
    check(route, "sum", x / 3, 0, dtype=np.int64, reason="unsupported_type")
    check(route, "squares", x * 1j, reason="unsupported_type")
    for name, axis in itertools.product(("sum", "squares", "any", "all"), (None, 0, 1)):
        check(route, name, np.zeros((0, 3)), axis, reason="empty")
    check(route, "max", np.zeros((0, 3)), 1, reason="empty")


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(700_001, 3), (3, 700_001), (1400, 1500)])
def test_the_hosts_threads_change_no_bit(shape, monkeypatch):
    x = np.random.default_rng(0).standard_normal(shape)
    for values, name, axis in itertools.product((x, x.T), ("sum", "squares", "max"), (None, 0, 1)):
        results = []
        for threads in (1, 3):
            monkeypatch.setattr(team, "threads_for", lambda cost, threads=threads: threads)
            with gl.policy_context(mode="cpu"):
                results.append(reduced(name, values, axis))
        assert_same(*results)
        expected = in_numpy(name, values, axis, False, None)
        np.testing.assert_allclose(results[0], expected, rtol=1e-12, atol=1e-13 * math.sqrt(x.size))


def test_numpys_errors():
    check_refused(ValueError, reduced, "min", np.zeros((0, 3)), 0, match="minimum which has no identity")
    check_refused(np.exceptions.AxisError, reduced, "sum", whole(3), 1, match="out of bounds")
    check_refused(ValueError, reduced, "sum", whole(3, 3), (0, 0), match="repeated axis")
    reduced("sum", whole(3, 3), 1)
    check_refused(TypeError, reduced, "sum", whole(3, 3), True, match="not bool")
