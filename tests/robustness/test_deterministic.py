"""With `deterministic`, nothing that happened before changes a bit of the result."""

from contextlib import ExitStack

import numpy as np
import pytest

import gpu_linalg as gl
from tests.support.routes import over_routes, recorded
from tests.support.samples import dominant, normal


def calls(rows):
    x, weights = normal(rows, 48), normal(rows)
    return [
        (gl.gram, x, weights),
        (gl.crossprod, x, normal(rows, 5), weights),
        (gl.matmul, x.T, weights),
        (gl.matmul, x.T, normal(rows, 20)),
        (gl.solve_triangular, dominant(48, 48), x.T),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("held", [False, True], ids=["streamed", "resident"])
@over_routes(lambda route: not route.tight)
def test_twenty_reruns_give_the_same_bits(route, held):
    work = calls(100_000 if route.real else 1500)

    def results():
        with ExitStack() as stack:
            for function, first, *rest in work:
                result, record = recorded(function, stack.enter_context(gl.resident(first)) if held else first, *rest)
                assert record.route == ("gpu" if route.ordinals else "cpu")
                yield result

    with gl.policy_context(deterministic=True), ExitStack() as others:
        expected = list(results())
        for rerun in range(20):
            others.enter_context(gl.zeros((1000 * rerun + 1, 30)))
            gl.gram(normal(50 * rerun + 1, 9))
            assert all(map(np.array_equal, results(), expected))


@pytest.mark.slow
@pytest.mark.parametrize("limit", [20_000, 40_000, 120_000])
def test_a_fit_on_a_crowded_card_leaves_room_for_its_own_vectors(limit):
    codes = np.arange(3000) % 50
    design = gl.hstack([normal(3000, 3), gl.factor(codes % 9), gl.indexed(normal(50, 4), codes)])
    policy = gl.policy_context(mode="gpu", deterministic=True, memory_limit=limit)
    with gl.testing.simulated_devices(), policy, gl.asarray(design) as X, gl.asarray(normal(3000)) as y:
        steps = []
        with gl.diagnostics.capture() as records:
            for _ in range(3):
                mu = np.exp(X @ np.full(16, 0.1))
                steps.append(np.column_stack([gl.gram(X, mu), X.T @ (y - mu)]))
    assert {(record.route, record.faults) for record in records} == {("gpu", ())}
    assert np.array_equal(steps[1], steps[2])
