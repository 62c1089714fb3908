"""Each form of the fused kernel on the real card, which poses as the cards that take it."""

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._backends.cuda import posing
from gpu_linalg._memory.fleet import Fleet, replaced_by
from tests.cards.samples import term_by_term, with_special_values
from tests.robustness.helpers import whole
from tests.support.routes import recorded
from tests.support.samples import normal

pytestmark = pytest.mark.gpu

KERNELS = {"7.5": "fused kernel, plain form", "8.6": "fused kernel, plain form", "8.0": "fused kernel, Ampere form"}


@pytest.fixture(scope="module", params=KERNELS)
def posed(request):
    """One fleet for all of a form's tests, which share its compiled kernels."""
    from gpu_linalg._backends.cuda.driver import capabilities

    if capabilities()[0] < posing.POSES[request.param].capability:
        pytest.skip(f"needs a card of compute capability {request.param} or more")
    with pytest.MonkeyPatch.context() as patch, replaced_by(Fleet()):
        patch.setenv(posing.VARIABLE, request.param)
        yield request.param


@pytest.fixture
def fused(posed):
    """Calls a function, and asserts that the form under test computed it."""

    def call(function, *operands):
        with gl.policy_context(mode="gpu", devices="0", deterministic=True):
            result, record = recorded(function, *operands)
        assert (record.route, record.kernel) == ("gpu", KERNELS[posed])
        return result

    return call


# An odd number of rows or columns leaves every other line of an operand 8 bytes off a multiple of 16.
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(7, 3), (258, 30), (5015, 31), (530, 66), (4031, 77), (301, 129)], ids=str)
def test_ragged_shapes_and_weights_of_any_sign(fused, shape, order):
    x, weights = np.array(whole(*shape), order=order), whole(shape[0])
    np.testing.assert_array_equal(fused(gl.gram, x, weights), x.T * weights @ x)


def test_no_weights(fused):
    x = whole(1000, 100)
    np.testing.assert_array_equal(fused(gl.gram, x), x.T @ x)


@pytest.mark.parametrize(("orders", "p", "q"), [("CF", 70, 43), ("FC", 130, 5)])
def test_special_values_reach_only_their_entries(fused, orders, p, q):
    x, y, weights = with_special_values(601, p, q)
    operands = np.array(x, order=orders[0]), np.array(y, order=orders[1])
    np.testing.assert_array_equal(fused(gl.crossprod, *operands, weights), term_by_term(x, y, weights))


def test_a_long_sum_is_accurate_and_repeats_its_bits(fused):
    x, weights = normal(200_001, 66), normal(200_001)
    result = fused(gl.gram, x, weights)
    np.testing.assert_allclose(result, x.T * weights @ x, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(fused(gl.gram, x, weights), result)
