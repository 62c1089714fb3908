"""What the tests of `map` and `reduce` share: their routes, hard values, and comparing to the last places."""

import platform
import shutil

import numpy as np
import pytest

from tests.support.routes import ROUTES, Route, as_params

# A simulated device that runs the kernels' real source.
EMULATED = Route("emulated", (0,), simulated=True)
_NEEDS_COMPILER = pytest.mark.skipif(
    not shutil.which("g++") or platform.libc_ver()[0] != "glibc", reason="needs g++ and glibc"
)


def routes(keep=lambda route: True):
    """Narrows the `route` fixture, and adds the emulated device. The test's file needs the fixture `emulation`."""
    emulated = pytest.param(EMULATED, id=EMULATED.name, marks=_NEEDS_COMPILER)
    return pytest.mark.parametrize("route", [*as_params(filter(keep, ROUTES)), emulated], indirect=True)


every_route = routes()
real_source = routes(lambda route: route.name == "gpu-1")


def edges(dtype):
    """Of either sign."""
    limits = np.finfo(dtype)
    ends = [limits.smallest_subnormal, limits.tiny, limits.eps, limits.max]
    values = np.array([0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 1e10, np.inf, *ends], dtype)
    return np.concatenate([values, -values, [np.nan]], dtype=dtype)


def spread(dtype, count=200):
    """Every magnitude, the tails of the exponential and the normal, and both sides of each pole and zero."""
    random, limits = np.random.default_rng(13), np.finfo(dtype)
    centres = np.array([0, 0.5, 1, 2, -1, -2, -0.5040830082644554, 1.4616321449683622, np.pi / 2, np.pi])
    near = centres[:, None] + np.outer([1, -1], np.geomspace(1e-16, 0.3, 24)).ravel()
    magnitudes = random.choice([-1, 1], count) * 2 ** random.uniform(limits.minexp, limits.maxexp - 1, count)
    ranges = [random.uniform(-end, end, count) for end in (1, 4, 12, 40, 750)]
    return np.concatenate([edges(dtype), near.ravel(), magnitudes, *ranges], dtype=dtype)


def assert_same(actual, expected, ulps=0, floor=0.0, signed_zeros=True):
    """In type, shape, NaNs, infinities and the signs of zeros, and to `ulps` of the value or of `floor`."""
    actual, expected = actual.numpy() if hasattr(actual, "numpy") else actual, np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    with np.errstate(all="ignore"):
        size = np.minimum(np.maximum(np.abs(expected), floor), np.finfo(expected.dtype).max / 2).astype(expected.dtype)
        close = (np.abs(actual - expected) <= ulps * np.spacing(size)) & np.isfinite(expected)
    right = close | (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if signed_zeros:
        right &= (expected != 0) | (actual != 0) | (np.signbit(actual) == np.signbit(expected))
    wrong = np.flatnonzero(~right)[:8]
    assert not len(wrong), f"at {wrong}: {np.ravel(actual)[wrong].tolist()}, not {expected.ravel()[wrong].tolist()}"
