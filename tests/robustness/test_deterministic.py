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
