"""More than 2³¹ elements, on a real card and on its host. Needs 60 GB of host memory and 20 GB on the card."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg import nn
from tests.robustness.helpers import whole
from tests.support.routes import recorded

pytestmark = [pytest.mark.gpu, pytest.mark.exclusive]

ROWS, COLUMNS = 2_200_000, 1000
# A prime, so that an offset that wraps at a power of two reads other values.
PERIOD = 1_000_003


@pytest.fixture(scope="module")
def values():
    return periodic(np.float64)


@pytest.fixture(scope="module")
def halves():
    return periodic(np.float16)


def periodic(dtype):
    flat, pattern = np.empty(ROWS * COLUMNS, dtype), whole(PERIOD).astype(dtype)

    def fill(start):
        part = flat[start : start + PERIOD]
        part[:] = pattern[: len(part)]

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(fill, range(0, len(flat), PERIOD)))
    return flat


def on_each_route(function, x, *others):
    """Yields the result from the host, from streaming, and from a copy that lies whole on the card."""
    for mode in ("cpu", "gpu"):
        with gl.policy_context(mode=mode):
            result, record = recorded(function, x, *others)
        assert record.route == mode
        yield result
    with gl.policy_context(mode="gpu", devices="0"), gl.resident(x) as held:
        result, record = recorded(function, held, *[held if other is x else other for other in others])
    assert record.route == "gpu"
    assert record.bytes_in < x.nbytes / 100
    yield result


@pytest.mark.parametrize("order", ["C", "F"])
def test_gram(values, order):
    x, weights = values.reshape((ROWS, COLUMNS), order=order), whole(ROWS) ** 2
    probe = np.abs(whole(COLUMNS)) + 1
    first, *others = on_each_route(gl.gram, x, weights)
    np.testing.assert_array_equal(first @ probe, (weights * (x @ probe)) @ x)
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_a_long_vector(values):
    periods, rest = divmod(len(values), PERIOD)
    expected = periods * (values[:PERIOD] @ values[:PERIOD]) + values[:rest] @ values[:rest]
    assert list(on_each_route(gl.matmul, values, values)) == [expected] * 3
    assert [result.item() for result in on_each_route(gl.gram, values[:, None])] == [expected] * 3


def test_a_long_result(values):
    for result in on_each_route(gl.matmul, values[:, None], np.array([3.0])):
        for part in (slice(None, None, 4099), slice(-PERIOD, None)):
            np.testing.assert_array_equal(result[part], 3 * values[part])


def test_a_layer_that_widens_its_resident_input(halves):
    x, weight = halves.reshape(-1, 8), whole(8, 2).astype(np.float32)
    with gl.policy_context(mode="gpu", devices="0"), gl.resident(x) as held:
        result, record = recorded(nn.linear, held, weight, 1, "relu")
    assert (record.route, record.bytes_in) == ("gpu", weight.nbytes)
    for part in (slice(None, None, 4099), slice(-PERIOD, None)):
        np.testing.assert_array_equal(result[part], np.maximum(x[part] @ weight + 1, 0), strict=True)


@pytest.mark.parametrize("algorithm", ["direct", "gather"])
def test_a_convolution_of_one_long_signal(halves, algorithm):
    signal, taps = halves[None, None], np.float16([[[1, -2, 3]]])
    options = {"padding": 1, "algorithm": algorithm}
    with gl.policy_context(mode="gpu", devices="0"), gl.resident(signal) as held:
        for function, args, (before, after) in (
            (nn.conv, (held, taps), (1, 3)),
            (nn.conv_backward_data, (held, taps, signal.shape), (3, 1)),
        ):
            result, record = recorded(function, *args, **options)
            assert (record.route, record.kernel.partition(":")[0]) == ("gpu", algorithm)
            at = np.r_[1 : len(halves) - 1 : 4099, len(halves) - PERIOD : len(halves) - 1]
            expected = before * halves[at - 1] - 2 * halves[at] + after * halves[at + 1]
            np.testing.assert_array_equal(result[0, 0, at], expected)
