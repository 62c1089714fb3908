"""Arrays with the same rows lie on the same workers, so a fit's vectors stay with their matrix."""

import itertools
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu_linalg as gl
from tests.robustness.helpers import whole, whole_weights
from tests.support.routes import over_routes, recorded

ROWS, COLUMNS = 6000, 20
X, Y, B = whole(ROWS, COLUMNS), whole_weights(ROWS), whole(COLUMNS)
MAKERS = {"x": lambda: gl.resident(X), "y": lambda: gl.resident(Y), "eta": lambda: gl.zeros(ROWS)}

every_order = pytest.mark.parametrize("order", list(itertools.permutations(MAKERS)), ids="-".join)
either_way = pytest.mark.parametrize("deterministic", [False, True], ids=["free", "deterministic"])


@contextmanager
def made(order):
    with ExitStack() as stack:
        arrays = {name: stack.enter_context(MAKERS[name]()) for name in order}
        yield arrays["x"], arrays["y"], arrays["eta"]


def step(x, y, eta):
    """The records of one step of a fit, whose results are checked."""
    with gl.diagnostics.capture() as records:
        gl.matmul(x, B, out=eta)
        assert_array_equal(gl.gram(x, eta), X.T * (X @ B) @ X)
        assert_array_equal(gl.crossprod(x, y, eta), X.T * (X @ B) @ Y)
        assert_array_equal(gl.matmul(eta, y), X @ B @ Y)
    assert {(record.route, record.faults) for record in records} == {("gpu", ())}
    return records


@every_order
@either_way
@pytest.mark.parametrize("small", [0, 1, 2])
def test_on_unequal_cards_a_warm_step_moves_nothing_of_n_rows(order, deterministic, small):
    memory = [200_000 if card == small else 2**21 for card in range(3)]
    assert memory[small] < X.nbytes / 3
    with gl.testing.simulated_devices(memory=memory) as devices:
        with gl.policy_context(mode="gpu", deterministic=deterministic), made(order) as arrays:
            step(*arrays)
            for _ in range(3):
                moved = [(record.bytes_in, record.bytes_out) for record in step(*arrays)]
                assert moved == [(3 * B.nbytes, 0), (0, 3 * COLUMNS * B.nbytes), (0, 3 * B.nbytes), (0, 3 * 8)]
            assert_array_equal(arrays[2].numpy(), X @ B)
        assert [device.allocated for device in devices] == [0, 0, 0]


@every_order
@over_routes(lambda route: route.ordinals and not route.tight)
def test_where_x_is_partly_streamed_only_those_rows_of_its_vectors_move(route, order):
    with gl.policy_context(memory_limit=X.nbytes * 3 // 4 // len(set(route.ordinals))), made(order) as arrays:
        step(*arrays)
        product, gram, _, dot = step(*arrays)
    streamed = product.bytes_out // 8
    assert 0 < streamed < 0.6 * ROWS
    assert 0 < product.bytes_in - streamed * X[0].nbytes <= 2 * len(route.ordinals) * B.nbytes
    assert gram.bytes_in == streamed * (X[0].nbytes + 8)
    assert gram.bytes_out <= 2 * len(route.ordinals) * COLUMNS * B.nbytes
    assert dot.bytes_in == 2 * 8 * streamed


def test_a_vector_moves_once_to_join_its_matrix_and_keeps_its_values():
    with gl.testing.simulated_devices(memory=(2**21, 200_000)), gl.policy_context(mode="gpu"), gl.zeros(ROWS) as eta:
        assert recorded(gl.matmul, X, B, out=eta)[1].bytes_out == 0
        with gl.resident(X) as x:
            first, second = (recorded(gl.crossprod, x, eta) for _ in range(2))
    for result, _ in (first, second):
        assert_array_equal(result, X.T @ X @ B)
    assert (first[1].bytes_in, second[1].bytes_in) == (Y.nbytes, 0)


def test_x_leaves_room_for_eight_vectors():
    with gl.testing.simulated_devices(memory=500_000), gl.policy_context(mode="gpu"), ExitStack() as stack:
        x = stack.enter_context(gl.resident(X))
        for _ in range(3):  # each closing invites more rows up
            gl.zeros(5).close()
            gl.gram(x)
        vectors = [stack.enter_context(gl.zeros(ROWS)) for _ in range(8)]
        assert len({recorded(gl.matmul, x, B, out=vector)[1].bytes_out for vector in vectors}) == 1
        assert {vector.devices for vector in vectors} == {(0,)}


def test_vectors_go_up_whole_once_their_streamed_matrix_has_closed():
    with gl.testing.simulated_devices(memory=500_000), gl.policy_context(mode="gpu"):
        with gl.resident(X):
            y = gl.resident(Y)
            assert recorded(gl.matmul, y, y)[1].bytes_in > 0
        with y:
            gl.matmul(y, y)
            result, record = recorded(gl.matmul, y, y)
    assert (result, record.bytes_in) == (Y @ Y, 0)


def test_a_matrix_gives_up_no_rows_to_follow_a_streamed_one():
    narrow = np.ascontiguousarray(X[:, :10])
    with gl.testing.simulated_devices(memory=1_100_000), gl.policy_context(mode="gpu"), ExitStack() as stack:
        first, second = (stack.enter_context(gl.resident(matrix)) for matrix in (narrow, X))
        assert_array_equal(gl.crossprod(first, second), narrow.T @ X)
        assert recorded(gl.gram, first)[1].bytes_in == 0


def test_rows_that_find_no_room_beside_their_matrix_are_priced():
    first, second = whole(900, 40), whole(900, 40) + 1
    with (
        gl.testing.simulated_devices(memory=[700_000, 300_000]),
        gl.policy_context(mode="gpu"),
        gl.resident(first) as x,
        gl.resident(second) as y,
    ):
        gl.crossprod(x, y)
        for _ in range(3):
            gl.gram(y)
            foreseen = gl.explain(gl.crossprod, x, y)
            result, record = recorded(gl.crossprod, x, y)
            assert_array_equal(result, first.T @ second)
            assert foreseen.bytes_in == record.bytes_in == second.nbytes // 2
        assert gl.explain(gl.gram, y).bytes_in == 0
