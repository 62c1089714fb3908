"""Resident rows make way for a call that cannot run beside them, and come back when there is room."""

import threading
from contextlib import ExitStack

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._run import device_route
from tests.support.checks import check
from tests.support.routes import over_routes, recorded
from tests.support.samples import normal

pytestmark = over_routes(lambda route: route.ordinals and not route.tight)


@pytest.fixture
def x(route):
    """About twice what the limit holds. Its gram takes a third of a worker's memory."""
    with gl.policy_context(memory_limit=100_000 * route.ordinals.count(0)):
        yield normal(400 * len(route.ordinals), 64)


def test_a_resident_leaves_room_for_its_own_result(route, x):
    with gl.resident(x) as held:
        check(route, gl.gram, held, values=[x])
        second, third = (check(route, gl.gram, held, values=[x]) for _ in range(2))
    assert 0 < second.bytes_in == third.bytes_in < x.nbytes


def test_another_resident_makes_way_once(route, x):
    beta = normal(64)
    with gl.resident(x) as held:
        moved = []
        for _ in range(3):
            check(route, gl.gram, x)
            moved.append(check(route, gl.matmul, held, beta, values=[x, beta]).bytes_in)
    assert moved[0] > moved[1] == moved[2]


def test_explain_agrees_and_evicts_nothing(route, x):
    with gl.resident(x) as held:
        before = gl.explain(gl.matmul, held, (64,)).bytes_in
        assert gl.explain(gl.gram, x).route == "gpu"
        assert gl.explain(gl.matmul, held, (64,)).bytes_in == before < x.nbytes


def test_nothing_is_evicted_for_a_call_that_cannot_fit(route, x):
    with gl.resident(x) as held:
        with pytest.raises(gl.DeviceError, match="smallest stripe"):
            gl.gram(normal(10, 200))
        assert set(held.devices) == set(route.ordinals)


def test_a_lowered_limit(route):
    x = normal(3000, 20)
    with gl.resident(x) as held, gl.policy_context(memory_limit=x.nbytes // 10):
        assert check(route, gl.gram, held, values=[x]).bytes_in > 0.7 * x.nbytes


def test_a_result_is_never_evicted(route, x):
    small = x[: len(x) // 3]
    with gl.empty(small.shape) as out:
        assert recorded(gl.matmul, small, np.eye(64), out=out)[1].bytes_out == 0
        with pytest.raises(gl.DeviceError, match="smallest stripe"):
            gl.gram(normal(10, 90))
        np.testing.assert_array_equal(out.numpy(), small)


def test_rows_move_up_once_another_resident_closes(route, x):
    part, beta = x[: len(x) // 3], normal(64)
    with gl.resident(part.copy()) as first, gl.resident(part) as second:
        assert check(route, gl.matmul, second, beta, values=[part, beta]).bytes_in > part.nbytes / 2
        first.close()
        check(route, gl.matmul, second, beta, values=[part, beta])
        assert check(route, gl.matmul, second, beta, values=[part, beta]).bytes_in < part.nbytes / 10


def test_an_eviction_between_a_plan_and_its_run(route, x, monkeypatch):
    beta, run_all, evictions = normal(64), device_route.run_all, []

    def evict():
        with gl.policy_context(mode="gpu", devices=policy.devices, memory_limit=policy.memory_limit):
            evictions.append(recorded(gl.gram, x)[1].route)

    def evict_then_run(*arguments):
        monkeypatch.undo()
        thread = threading.Thread(target=evict)
        thread.start()
        thread.join()
        return run_all(*arguments)

    policy = gl.get_policy()
    with gl.resident(x) as held:
        monkeypatch.setattr(device_route, "run_all", evict_then_run)
        record = check(route, gl.matmul, held, beta, values=[x, beta])
    assert (evictions, record.faults) == (["gpu"], ())
    assert record.bytes_in >= x.nbytes


def test_a_placement_between_an_eviction_and_its_run(route, x, monkeypatch):
    """Another thread fills the card before every attempt."""
    run_all, policy = device_route.run_all, gl.get_policy()

    def fill():
        with gl.policy_context(mode="gpu", devices=policy.devices, memory_limit=policy.memory_limit):
            others.enter_context(gl.resident(x))

    def fill_then_run(*arguments):
        thread = threading.Thread(target=fill)
        thread.start()
        thread.join()
        return run_all(*arguments)

    with ExitStack() as others:
        monkeypatch.setattr(device_route, "run_all", fill_then_run)
        assert check(route, gl.gram, x).faults == ()


@pytest.mark.parametrize("held", [False, True], ids=["streamed", "resident"])
@pytest.mark.parametrize("columns", [8, 64])
def test_other_arrays_change_no_bit_of_a_deterministic_call(route, x, columns, held):
    y, weights = normal(40 if held else 4000, columns), normal(40 if held else 4000)
    with gl.policy_context(deterministic=True), ExitStack() as stack:
        operand = stack.enter_context(gl.resident(y)) if held else y
        expected, alone = recorded(gl.gram, operand, weights)
        stack.enter_context(gl.resident(x))
        result, record = recorded(gl.gram, operand, weights)
    assert (record.route, record.faults, record.stripes) == ("gpu", (), alone.stripes)
    np.testing.assert_array_equal(result, expected)


def test_a_deterministic_call_shrinks_to_what_results_leave(route, x):
    part = x[: len(x) // 3]
    with gl.policy_context(deterministic=True), gl.empty(part.shape) as out:
        gl.matmul(part, np.eye(64), out=out)
        assert check(route, gl.gram, normal(4000, 56)).faults


def test_a_deterministic_call_evicts_its_own_rows_last(route, x):
    part, y = x[: len(x) // 4], normal(45 * len(route.ordinals), 60)
    with gl.policy_context(deterministic=True), gl.empty(part.shape) as out:
        gl.matmul(part, np.eye(64), out=out)
        with gl.resident(y) as held, gl.policy_context(memory_limit=85_000 * route.ordinals.count(0)):
            check(route, gl.gram, held, values=[y])


@pytest.mark.parametrize("columns", [80, 100], ids=["whole", "partly-placed"])
def test_a_call_into_a_large_result_can_be_repeated(route, x, columns):
    y = normal(300, columns)
    with gl.empty((columns, columns)) as out:
        records = [check(route, gl.gram, y, out=out) for _ in range(3)]
    assert [record.faults for record in records] == [()] * 3
    if len(route.ordinals) == 1:
        assert {record.bytes_out for record in records} == {0 if columns == 80 else out.nbytes}


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("made_low", [False, True], ids=["evicted", "left-out"])
def test_rows_come_back_after_a_lower_limit(route, made_low, deterministic):
    x = normal(3000, 20)
    with gl.policy_context(deterministic=deterministic), ExitStack() as stack:
        with gl.policy_context(memory_limit=x.nbytes // 10 if made_low else gl.get_policy().memory_limit):
            held = stack.enter_context(gl.resident(x))
        with gl.policy_context(memory_limit=x.nbytes // 10):
            check(route, gl.gram, held, values=[x])
        assert gl.explain(gl.gram, held).bytes_in == 0, "the router would keep it on the CPU"
        first, second = (check(route, gl.gram, held, values=[x]).bytes_in for _ in range(2))
    assert first > second == 0


@pytest.mark.parametrize("own", [False, True], ids=["another", "its-own"])
def test_explain_counts_an_eviction(route, x, own):
    with gl.resident(x) as held:
        foreseen = gl.explain(gl.gram, held if own else x)
        record = check(route, gl.gram, held if own else x, values=[x])
    assert (foreseen.route, foreseen.bytes_in) == (record.route, record.bytes_in)
    assert foreseen.stripes == pytest.approx(record.stripes, rel=0.5 if own else 0)
