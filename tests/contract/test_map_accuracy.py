"""Every function of map.cu beside NumPy's or SciPy's, on a card and compiled for the CPU."""

import itertools

import numpy as np
import pytest
import scipy.special

from gpu_linalg._ops.map import Cast, elementwise
from gpu_linalg._ops.map.functions import HEAVY, INTEGER, LIGHT
from tests.support.entrywise import assert_same, edges, real_source, spread
from tests.support.routes import recorded

pytestmark = [real_source, pytest.mark.usefixtures("emulation")]

_EXACT = (LIGHT - {"exp", "log"}) | {"fmod", "remainder"}
_ULPS = {"gammaln": 12, "psi": 12, "erfc": 12, "ndtr": 12, "log_ndtr": 12, "ndtri": 12}
# NumPy's choice between 0.0 and -0.0 depends on the processor.
_EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin", "clip"}
_OLD_SCIPY = np.lib.NumpyVersion(scipy.__version__) < "1.15.0"
_INTEGERS = np.array([0, 1, -1, 2, -7, 12, 2**31, 2**53 + 1, 2**53, -(2**63), 2**63 - 1])


def function_named(name):
    return getattr(np, name, None) or getattr(scipy.special, name)


def arity(function):
    return getattr(function, "nin", 3)


def combinations(values, count):
    return [each.ravel() for each in np.meshgrid(*[values] * count)]


def on_device(route, function, *operands):
    result, record = recorded(elementwise, function, *operands)
    route.assert_took(record, "map")
    return result


def floor_of(name, operands):
    """Where the reference itself is only as good as the terms that cancel in it, their size."""
    x = operands[0].astype(np.float64)
    if name in ("logaddexp", "logaddexp2"):
        return np.minimum(np.abs(np.maximum(*operands)), 1) if operands[0].dtype == np.float64 else 1
    if name == "gammaln":
        return np.where(x < 0, 1 + np.abs(x), np.where(x < 3, 1, 0))
    if name == "psi":
        return np.where(x < -0.8, 1 + np.log1p(np.abs(x)), 0)
    if name == "logit" and _OLD_SCIPY:  # it takes the logarithm of the rounded odds
        return 1
    underflows = name == "expit" or (name == "log_ndtr" and _OLD_SCIPY)
    return np.finfo(operands[0].dtype).tiny / np.finfo(operands[0].dtype).eps if underflows else 0


def check_floats(route, name, dtype):
    function = function_named(name)
    operands = combinations(edges(dtype), arity(function))
    if len(operands) < 3:
        others = [np.random.default_rng(at).permutation(spread(dtype)) for at in range(len(operands))]
        operands = [np.concatenate(pair) for pair in zip(operands, others, strict=True)]
    if name in ("signbit", "copysign"):  # a NaN's sign is nobody's promise
        operands = [each[~np.isnan(operands[-1])] for each in operands]
    with np.errstate(all="ignore"):
        expected, floor = function(*operands), floor_of(name, operands)
    ulps = 0 if name in _EXACT and "deg" not in name else _ULPS.get(name, 4)
    assert_same(on_device(route, function, *operands), expected, ulps, floor, name not in _EITHER_ZERO)


@pytest.mark.slow
def test_floats(route):
    failures = []
    for name, dtype in itertools.product(sorted((LIGHT | HEAVY) - {"cast"}), (np.float64, np.float32)):
        try:
            check_floats(route, name, dtype)
        except AssertionError as failure:
            failures.append(f"{name} in {dtype.__name__}: {failure}")
    assert not failures, "\n".join(failures)


def test_integers_and_booleans(route):
    refused = {"subtract", "negative", "positive", "sign", "square"}
    for name in sorted(INTEGER - {"cast"}):
        function = function_named(name)
        for values in (_INTEGERS, np.array([False, True]))[: 1 if name in refused else 2]:
            operands = combinations(values, arity(function))
            if (expected := function(*operands)).dtype != np.float16:  # as older releases of NumPy round booleans
                assert_same(on_device(route, function, *operands), expected)


def test_casts(route):
    floats = np.array([0, -0.0, 0.4, -2.7, 1e-50, 2.0**62, 16777217])
    sources = [floats, floats.astype(np.float32), _INTEGERS, floats > 0, *[np.arange(99, dtype=c) for c in "bBhHiIe"]]
    for x, dtype in itertools.product(sources, "dfq?"):
        assert_same(on_device(route, Cast(np.dtype(dtype)), x), x.astype(dtype))
    assert_same(on_device(route, Cast(bool), edges(np.float64)), edges(np.float64) != 0)


def test_a_single_exponent(route):
    x = spread(np.float64)
    for exponent, function in ((2, np.square), (0.5, np.sqrt), (-1, np.reciprocal), (1, np.copy), (0, np.ones_like)):
        with np.errstate(all="ignore"):
            assert_same(on_device(route, np.power, x, exponent), function(x))
    with np.errstate(all="ignore"):
        assert_same(on_device(route, np.power, x, 1.5), x**1.5, ulps=4)


def test_gammaln_and_digamma_keep_their_digits_beside_zeros_and_poles(route):
    step = 2.0 ** -np.arange(30, 52)
    assert_same(on_device(route, scipy.special.gammaln, 1 + step), step * (np.pi**2 / 12 * step - np.euler_gamma), 12)
    for zero in (1.4616321449683622, -0.5040830082644554):
        assert_same(on_device(route, scipy.special.psi, zero + step), scipy.special.psi(zero + step), 12)
    assert_same(on_device(route, scipy.special.psi, -2 - step), 1.5 - np.euler_gamma + 1 / step, 12)


def test_digamma_is_scipys_just_right_of_each_pole(route):
    x = np.geomspace(1e-13, 0.25, 60) - np.array([[1], [2], [7], [300]])
    assert_same(on_device(route, scipy.special.psi, x), scipy.special.psi(x), 12, floor_of("psi", [x]))
