"""In the mode `auto`, a fit's vectors stay on the side that its matrix has chosen."""

import numpy as np
import pytest

import gpu_linalg as gl
from tests.arrays.twins import assert_same
from tests.robustness.helpers import whole

ROWS = 600
X, EXPOSURE, BETA = whole(ROWS, 6), np.linspace(1, 2, ROWS), np.full(6, 0.01)


def step(x, exposure):
    mu = np.exp(x @ BETA + np.log(2 * exposure))
    return gl.gram(x, mu), x.T @ mu, mu @ mu


def routes_once_warm(x, exposure):
    for _ in range(4):
        step(x, exposure)
    with gl.diagnostics.capture() as records:
        result = step(x, exposure)
    assert max(record.bytes_in + record.bytes_out for record in records) < 8 * ROWS
    with gl.policy_context(mode="cpu"):
        assert_same(result, step(X, EXPOSURE), ulps=ROWS, scale=ROWS)
    return {record.route for record in records}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("prepare", [lambda given: given, abs, lambda given: abs(gl.asarray(given, copy=True))])
def test_a_vector_that_never_meets_its_matrix_follows_its_results(count, prepare):
    with gl.testing.simulated_devices(count):
        with gl.policy_context(mode="cpu"):  # as while CUDA has not started
            x, given = gl.asarray(X), gl.asarray(EXPOSURE)
            exposure = prepare(given)
        with x, given, exposure, gl.policy_context(xtwx_min_flops=0):
            assert routes_once_warm(x, exposure) == {"gpu"}
            assert exposure.devices == x.devices


@pytest.mark.parametrize("gemv_min_flops", [4 * ROWS, 8e8, np.inf])
def test_a_threshold_for_products_does_not_part_rows_from_their_matrix(gemv_min_flops):
    policy = gl.policy_context(xtwx_min_flops=0, gemv_min_flops=gemv_min_flops)
    with gl.testing.simulated_devices(), policy, gl.asarray(X) as x, gl.asarray(EXPOSURE) as exposure:
        assert routes_once_warm(x, exposure) == {"gpu"}


def test_a_vector_does_not_go_up_without_its_matrix():
    with gl.testing.simulated_devices(), gl.policy_context(gemv_min_flops=0), gl.asarray(EXPOSURE) as v:
        assert_same(v @ v, EXPOSURE @ EXPOSURE)
        assert v.devices == ()


def test_the_thresholds_of_map_and_reduce_are_obeyed():
    policy = gl.policy_context(xtwx_min_flops=0, map_min_flops=np.inf, reduce_min_flops=np.inf)
    with gl.testing.simulated_devices(), policy, gl.asarray(X) as x, gl.diagnostics.capture() as records:
        assert_same([x + 1, x.sum()], [X + 1, X.sum()])
        assert x.devices
    assert [(record.route, record.reason) for record in records] == [("cpu", "below_threshold")] * 2


@pytest.mark.parametrize("hold", [np.asarray, gl.resident])
def test_weights_do_not_choose_for_a_matrix_that_is_no_array(hold):
    with gl.testing.simulated_devices(), gl.asarray(EXPOSURE) as weights:
        with_array, with_numpy = [gl.explain(gl.gram, hold(X), w) for w in (weights, EXPOSURE)]
        assert (with_array.route, with_array.reason) == (with_numpy.route, with_numpy.reason)
        with gl.policy_context(xtwx_min_flops=0):
            assert gl.explain(gl.gram, hold(X), weights).route == "gpu"
