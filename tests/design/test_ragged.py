"""Sparse rows differ in length, so stripes, shares and shards of equal rows do not have equal bytes."""

import itertools
from contextlib import ExitStack

import numpy as np
import pytest
from scipy import sparse

import gpu_linalg as gl
from gpu_linalg._memory.row_sizes import Offsets
from gpu_linalg._ops.cross import GRAM
from gpu_linalg._plan.plan import planned
from gpu_linalg._plan.ragged import Ragged
from tests.robustness.helpers import gpu_if_possible, warned
from tests.support.routes import recorded

ROWS, COLUMNS = 3000, 40
LENGTHS = {
    "even": np.full(ROWS, 5),
    "all first": np.repeat([COLUMNS, 0], [300, ROWS - 300]),
    "all last": np.repeat([0, COLUMNS], [ROWS - 300, 300]),
    "one row": np.bincount([1234], minlength=ROWS) * COLUMNS,
    "none": np.zeros(ROWS, int),
}


def with_lengths(lengths, columns=COLUMNS):
    """Small whole numbers, so that every sum is exact."""
    edges = np.concatenate([[0], np.cumsum(lengths)])
    places = np.arange(edges[-1]) - np.repeat(edges[:-1], lengths) + np.repeat(np.arange(len(lengths)) % 2, lengths)
    places -= np.repeat((np.arange(len(lengths)) % 2) * (np.asarray(lengths) == columns), lengths)
    return sparse.csr_array((whole(edges[-1]), places, edges), shape=(len(lengths), columns))


def whole(*shape):
    return np.random.default_rng(0).integers(1, 9, shape).astype(float)


def products(x):
    """Each as a function of the matrix, with its value."""
    (n, p), dense = x.shape, x.toarray()
    w, beta, a = whole(n), whole(p), whole(p, p)
    return [
        (lambda X: gl.matmul(X, beta), dense @ beta),
        (lambda X: gl.matmul(X.T, w), dense.T @ w),
        (lambda X: gl.gram(X, w), dense.T * w @ dense),
        (lambda X: gl.quadratic_diag(X, a), (dense @ a * dense).sum(axis=1)),
    ]


def held(how, x, stack):
    return x if how == "plain" else gl.design(x) if how == "design" else stack.enter_context(getattr(gl, how)(x))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["plain", "asarray"])
@pytest.mark.parametrize("lengths", LENGTHS)
def test_any_spread_of_the_entries(route, lengths, how):
    x = with_lengths(LENGTHS[lengths])
    with route.limited(0, 220 << 10), ExitStack() as stack:
        X = held(how, x, stack)
        for (product, expected), _ in itertools.product(products(x), range(2)):
            result, record = recorded(product, X)
            route.assert_took(record, record.op)
            np.testing.assert_array_equal(np.asarray(result), expected)


def test_streamed_entries_go_up_once():
    x = with_lengths(LENGTHS["all last"])
    design = gl.design(x)
    with gl.testing.simulated_devices(memory=design.nbytes // 3), gl.policy_context(mode="gpu"):
        for X in (x, design):
            foreseen, (_, record) = gl.explain(gl.gram, X), recorded(gl.gram, X)
            assert (record.bytes_in, record.stripes) == (foreseen.bytes_in, foreseen.stripes)
            assert record.bytes_in == design.nbytes
            assert record.stripes > 3


def test_one_row_may_be_longer_than_a_stripe_is_meant_to_be(route):
    columns = 150_000
    x, beta = with_lengths([2] * 500 + [columns] + [2] * 500, columns), whole(columns)
    with route.limited(0, 5 << 20), gl.resident(x) as X:
        for given in (x, X):
            result, record = recorded(gl.matmul, given, beta)
            route.assert_took(record, "gemv")
            np.testing.assert_array_equal(result, x @ beta)


def test_a_row_that_fits_on_no_device_keeps_the_call_on_the_cpu():
    x = with_lengths([2, 9000, 2], 9000)
    with gl.testing.simulated_devices(memory=100_000), gpu_if_possible():
        result, record = recorded(gl.matmul, x, np.ones(9000))
    assert (record.route, record.reason) == ("cpu", "does_not_fit")
    np.testing.assert_array_equal(result, x.sum(axis=1))


def test_equal_devices_get_equal_bytes_however_the_entries_lie():
    x = with_lengths(np.repeat([COLUMNS, 1], [1000, ROWS - 1000]))
    with gl.testing.simulated_devices(3) as devices, gl.policy_context(mode="gpu"):
        with gl.resident(x):
            sizes = [device.allocated for device in devices]
        assert max(sizes) < 1.01 * min(sizes)
        shares = [share.span for share in planned(GRAM.bind(x), gl.get_policy())[1].shares]
    entries = [x.indptr[stop] - x.indptr[start] for start, stop in shares]
    assert max(entries) < 1.2 * min(entries)


@pytest.mark.parametrize("lengths", ["all first", "all last"])
def test_a_card_takes_as_many_rows_as_their_entries_leave_room_for(lengths):
    x = with_lengths(LENGTHS[lengths])
    limit = gl.design(x).nbytes * 3 // 4
    with gl.testing.simulated_devices() as [device], gl.policy_context(mode="gpu", memory_limit=limit):
        X = gl.resident(x)
        result, record = recorded(gl.matmul, X, np.ones(COLUMNS))
        assert 0 < device.allocated <= limit * 7 // 8
        # Resident and streamed rows each get the vector. An array without entries has a byte on the card.
        assert record.bytes_in - 2 * 8 * COLUMNS == X.nbytes - device.allocated + 2 * (lengths == "all last")
    assert (record.route, record.faults) == ("gpu", ())
    np.testing.assert_array_equal(result, x.sum(axis=1))


@pytest.mark.parametrize("how", ["design", "resident"])
@pytest.mark.parametrize("memory", [(1 << 20,), (1 << 20,) * 3, (150_000,)], ids=["one", "three", "tight"])
def test_matrices_of_one_shape_and_count_are_not_confused(memory, how):
    """The last two agree in all that a plan knows, and differ at every odd row."""
    lengths = [LENGTHS["all first"], LENGTHS["all last"], np.tile([1, 0], 515), np.tile([0, 1], 515)]
    with gl.testing.simulated_devices(memory=memory), gl.policy_context(mode="gpu"):
        for x in [with_lengths(each) for each in lengths] * 2:
            with ExitStack() as stack:
                X = held(how, x, stack)
                for _ in range(3):
                    np.testing.assert_array_equal(X @ whole(COLUMNS), x @ whole(COLUMNS))


@pytest.mark.parametrize("rows", [1, 7, 1024, 1025, 5000])
def test_no_range_has_more_entries_than_a_plan_allows_for(rows):
    random = np.random.default_rng(rows)
    edges = np.cumsum([11, *random.integers(50, size=rows) * (random.random(rows) < 0.2)])
    whole_matrix = Ragged(0, *Offsets(edges[:-1], edges[-1] - 11).marks(), longest=49)
    for _ in range(100):
        start, stop = np.sort(random.choice(rows + 1, 2, replace=False))
        length = random.integers(1, stop - start + 1)
        own = edges[start : stop + 1]
        most = (own[length:] - own[:-length]).max()
        assert most <= whole_matrix.within(start, stop).most_in(length) <= most + 2 * 49 * whole_matrix.step
    assert whole_matrix.most_in(rows) == edges[-1] - 11


def mixed_design():
    x = with_lengths(np.repeat([4, 0, 1], 200), 4)
    return gl.hstack([x, gl.indexed(whole(5, 2), np.arange(600) % 5)])


def attempt(how, product, expected, memory, fault=None):
    with gl.testing.simulated_devices(memory=memory) as devices, gpu_if_possible(), warned():
        if fault:
            devices[-1].fail(*fault)
        with ExitStack() as stack:
            X = mixed_design() if how == "design" else held(how, mixed_design(), stack)
            for _ in range(1 + (len(memory) > 1)):
                result, record = recorded(product, X)
                assert np.array_equal(result, expected), fault
        assert [device.allocated for device in devices] == [0] * len(memory), fault
    return devices[-1].commands, record


@pytest.mark.slow
@pytest.mark.parametrize("memory", [(40_000,), (1 << 20, 1 << 20, 14_000)], ids=len)
@pytest.mark.parametrize("which", [0, 2], ids=["gemv", "xtwx"])
@pytest.mark.parametrize("how", ["design", "resident"])
def test_each_command_fails(how, which, memory):
    product, expected = products(mixed_design())[which]
    commands, record = attempt(how, product, expected, memory)
    assert (record.route, record.faults) == ("gpu", ())
    for fault in itertools.product(range(commands), ["lost", "out_of_memory"]):
        _, record = attempt(how, product, expected, memory, fault)
        assert record.route == "gpu" or fault[1] == "lost", fault
