"""A fit on new arrays of the same shapes starts where the last one left off, as in a bootstrap."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu_linalg as gl
from gpu_linalg._run import entry
from tests.robustness.helpers import whole
from tests.support.routes import recorded

ROOMY = 4 << 30
B = whole(8)


def step(x, counts):
    X, y = gl.asarray(x), gl.asarray(counts)
    eta = abs(X @ B)
    return gl.gram(X, eta), X.T @ (y - eta)


@pytest.mark.parametrize("count", [1, 3])
def test_it_is_replayed_from_its_first_call_while_the_cards_have_room(count, monkeypatch):
    x, counts = whole(300, 8), np.arange(300)
    with gl.testing.simulated_devices(count, memory=ROOMY), gl.policy_context(mode="gpu"):
        for _ in range(4):
            step(x, counts)
        monkeypatch.setattr(entry, "run", lambda *_, **__: pytest.fail("a call took the full path"))
        with gl.resident(np.ones(70)):
            gram, score = step(2 * x, counts + 1)
    eta = abs(2 * x @ B)
    assert_array_equal(gram, 4 * x.T * eta @ x)
    assert_array_equal(score, 2 * x.T @ (counts + 1 - eta))


def test_a_plan_from_a_roomy_card_is_dropped_once_the_card_fills():
    x = whole(300, 8)
    with gl.testing.simulated_devices(memory=ROOMY), gl.policy_context(mode="gpu", memory_limit=300 << 20):
        rooms = [recorded(gl.gram, x)[1].machine.room for _ in range(3)]
        with gl.resident(np.ones(70)):
            assert recorded(gl.gram, x)[1].machine.room == rooms[-1]
            with gl.zeros(6 << 20):
                assert recorded(gl.gram, x)[1].machine.room == rooms[-1] - 8 * (70 + (6 << 20))


def test_a_vector_joins_its_matrix_at_once():
    with gl.testing.simulated_devices(3), gl.policy_context(xtwx_min_flops=0, xtwx_min_rows=0):
        assert gl.asarray(np.ones(300)).devices == ()
        with gl.asarray(whole(300, 8)), gl.asarray(np.ones(300)) as y:
            assert y.devices == (0, 1, 2)
            record = recorded(np.log, y)[1]
            assert (record.route, record.reason, record.bytes_in) == ("gpu", "with_its_rows", 0)
            assert gl.asarray(np.ones(299)).devices == ()
