"""Designs that stay on the devices: one layout for all their parts, and results beside their rows."""

import copy
import gc
import pickle

import numpy as np
import pytest
from scipy import sparse

import gpu_linalg as gl
from tests.support.routes import recorded

ROWS = 3000
KIB = 1024


def made(rows=ROWS, seed=0):
    """A design of every kind of part, and the numbers that it borrows."""
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(rows, 2))
    lengths = np.linspace(0.6, 0, rows)[:, None]
    blocks = [
        numbers,
        random.integers(3, size=(rows, 3), dtype=np.int8),
        gl.factor(random.integers(7, size=rows), levels=range(7), drop_first=True),
        gl.indexed(random.normal(size=(300, 4)), random.integers(300, size=rows), by=random.random(rows)),
        sparse.csr_array(random.normal(size=(rows, 9)) * (random.random((rows, 9)) < lengths)),
    ]
    return gl.design(gl.hstack(blocks), intercept=True), numbers


def assert_products_match(X, dense):
    random = np.random.default_rng(1)
    (n, p), w = dense.shape, random.normal(size=len(dense))
    beta, a = random.normal(size=p), random.normal(size=(p, p))
    for result, expected in [
        (X @ beta, dense @ beta),
        (X.T @ w, dense.T @ w),
        (gl.gram(X, w), dense.T @ (dense * w[:, None])),
        (gl.quadratic_diag(X, a), (dense @ a * dense).sum(axis=1)),
    ]:
        np.testing.assert_allclose(result, expected, rtol=1e-10, atol=1e-12 * n)


def layouts_of(X):
    return {part._store.layout for part in X._parts if not part._store.replicated}


def irls_step(X, y, beta):
    mu = np.exp(X @ beta)
    information = gl.gram(X, mu)
    leverage = mu * gl.quadratic_diag(X, np.linalg.inv(information))
    return beta + np.linalg.solve(information, X.T @ (y - mu)), leverage.sum()


@pytest.mark.parametrize("hold", [gl.resident, gl.asarray])
def test_products_are_those_of_the_dense_form(route, hold):
    design, _ = made()
    with route.limited(2 * design.nbytes, 32 * KIB), hold(design) as X:
        assert_products_match(X, design.toarray())
        assert set(X.devices) == set(route.ordinals)
        assert len(layouts_of(X)) == 1
        _, record = recorded(gl.gram, X)
    route.assert_took(record, "xtwx")
    assert (record.resident, record.layouts) == ((True,), ("design",))
    assert (record.bytes_in > 0) == route.tight


def test_it_is_the_same_design(route):
    design, _ = made(50)
    with gl.resident(design) as X:
        assert isinstance(X, gl.Design)
        assert type(X @ np.ones(X.shape[1])) is np.ndarray
        assert (X.shape, X.T.shape, X.columns, X.nbytes) == (
            design.shape,
            design.T.shape,
            design.columns,
            design.nbytes,
        )
        assert X.T.devices == X.devices
        assert f"devices={X.devices}" in repr(X)
        np.testing.assert_array_equal(X.toarray(), design.toarray())
        np.testing.assert_array_equal(X.T.numpy(), design.toarray().T)
        assert gl.hstack([X, X]).devices == design.devices == ()
    with gl.resident(design.T) as transposed:
        np.testing.assert_allclose(transposed @ np.ones(50), design.toarray().sum(axis=0))


@pytest.mark.parametrize("memory", [(), (64 << 20,), (64 << 20, 100 * KIB, 200 * KIB)], ids=["host", "one", "unequal"])
def test_a_warm_step_moves_nothing_of_n_rows(memory):
    design, _ = made()
    counts = np.random.default_rng(2).poisson(1.0, ROWS).astype(float)
    p = design.shape[1]
    expected = irls_step(design.toarray(), counts, np.zeros(p))
    simulation = gl.testing.simulated_devices(memory=[4 * size for size in memory])
    with (
        simulation,
        gl.policy_context(mode="gpu" if memory else "cpu"),
        gl.asarray(design) as X,
        gl.asarray(counts) as y,
    ):
        assert isinstance(X @ np.zeros(p), gl.Array)
        assert (X @ np.zeros(p)).devices == X.devices == y.devices
        assert len(X.devices) == len(memory)
        for _ in range(3):
            with gl.diagnostics.capture() as records:
                beta, trace = irls_step(X, y, np.zeros(p))
    np.testing.assert_allclose(beta, expected[0], atol=1e-10)
    assert trace == pytest.approx(p)
    assert {record.route for record in records} == {"gpu" if memory else "cpu"}
    assert "asarray" not in [record.op for record in records]
    assert sum(record.bytes_in for record in records) == 8 * (p + p * p) * len(memory)
    assert sum(record.bytes_out for record in records) == 8 * (p + p * p + 1) * len(memory)


def test_each_part_goes_up_once_in_its_own_size():
    design, _ = made()
    with gl.testing.simulated_devices() as [device], gl.policy_context(mode="gpu"), gl.resident(design):
        assert device.allocated == design.nbytes


@pytest.mark.slow
def test_a_design_that_does_not_fit_leaves_room_for_its_vectors():
    design, _ = made(20_000)
    dense = design.toarray()
    with gl.testing.simulated_devices(memory=design.nbytes), gl.policy_context(mode="gpu"), gl.asarray(design) as X:
        (layout,) = layouts_of(X)
        assert 0 < layout.rows_on_host < 20_000
        etas = [X @ np.full(X.shape[1], float(k)) for k in range(8)]
        assert {eta._store.layout for eta in etas} == layouts_of(X) == {layout}
        np.testing.assert_allclose(etas[1], dense.sum(axis=1), atol=1e-12)


def test_it_comes_back_whole_after_an_eviction():
    design, _ = made()
    square = np.eye(150)
    policy = gl.policy_context(mode="gpu", memory_limit=2 * design.nbytes)
    with gl.testing.simulated_devices(), policy, gl.resident(design) as X:
        with gl.policy_context(memory_limit=design.nbytes + square.nbytes - 8 * KIB):
            gl.quadratic_diag(square, square)
        assert len(layouts_of(X)) > 1
        assert_products_match(X, design.toarray())
        assert len(layouts_of(X)) == 1
        assert X.devices == (0,)


def test_the_router_decides_whether_it_goes_up():
    design, _ = made(50)
    with gl.testing.simulated_devices(), gl.policy_context(xtwx_min_flops=1e9), gl.resident(design) as X:
        assert X.devices == ()
        with gl.policy_context(xtwx_min_flops=0), gl.resident(design) as other:
            assert other.devices == (0,)
        with gl.policy_context(mode="gpu"):
            gl.gram(X)
        assert X.devices == (0,)
        assert len(layouts_of(X)) == 1


@pytest.mark.slow
def test_borrowed_numbers_are_locked_until_it_closes_or_goes(route):
    design, numbers = made(50)
    with gl.resident(design) as X:
        assert not numbers.flags.writeable
    assert numbers.flags.writeable
    assert "closed" in repr(X)
    for use in (X.toarray, X.__enter__, lambda: gl.gram(X), lambda: X.T @ np.ones(50)):
        with pytest.raises(ValueError, match="closed"):
            use()
    again = gl.asarray(design)
    assert gl.asarray(again) is again
    assert not numbers.flags.writeable
    del again
    gc.collect()
    assert numbers.flags.writeable


def test_a_snapshot_leaves_the_numbers_free(route):
    design, numbers = made(50)
    dense = design.toarray()
    with gl.resident(design, copy=True) as X:
        numbers[:] = 0
        assert_products_match(X, dense)


@pytest.mark.parametrize("clone", [lambda X: pickle.loads(pickle.dumps(X)), copy.deepcopy])
def test_a_copy_is_resident_and_goes_up_with_its_first_call(route, clone):
    design, _ = made(50)
    with gl.asarray(design) as X:
        other = clone(X)
        assert b"gpu_linalg._" not in pickle.dumps(X)
    with other:
        assert other.devices == ()
        assert isinstance(other @ np.ones(other.shape[1]), gl.Array)
        assert_products_match(other, design.toarray())
        assert set(other.devices) == set(route.ordinals)


@pytest.mark.parametrize(
    "build",
    [
        lambda: gl.design(np.empty((5, 0)), intercept=True),
        lambda: gl.design(np.empty((5, 0))),
        lambda: gl.factor(np.empty(0, int), levels=[1, 2]),
        lambda: gl.factor([3]),
        lambda: gl.design(sparse.csr_array((5, 3))),
        lambda: gl.design(sparse.csr_array((0, 3))),
    ],
    ids=["intercept", "no columns", "no rows", "one row", "no entries", "sparse without rows"],
)
def test_the_smallest_designs(route, build):
    design = build()
    with gl.asarray(design) as X:
        for _ in range(3):
            np.testing.assert_array_equal(gl.gram(X), design.toarray().T @ design.toarray())
            np.testing.assert_array_equal(X @ np.ones(X.shape[1]), design.toarray().sum(axis=1))


def test_it_has_no_other_type():
    with pytest.raises(TypeError, match="float32"):
        gl.resident(made(5)[0], dtype="float32")


def test_without_a_device_the_mode_gpu_refuses_it_and_locks_nothing():
    design, numbers = made(5)
    with gl.policy_context(mode="gpu"), pytest.raises(gl.DeviceError, match="no device can hold"):
        gl.resident(design)
    assert numbers.flags.writeable


@pytest.mark.parametrize("setting", [{"deterministic": True}, {"verify": 1.0}], ids=str)
def test_under_other_policies(route, setting):
    design, _ = made()
    with gl.policy_context(**setting), route.limited(3 * design.nbytes, 100 * KIB), gl.resident(design) as X:
        (first, record), second = recorded(gl.gram, X), gl.gram(X)
    route.assert_took(record, "xtwx")
    assert record.faults == ()
    np.testing.assert_allclose(first, design.toarray().T @ design.toarray(), atol=1e-9)
    assert np.array_equal(first, second) or "verify" in setting


def test_the_survivors_take_a_lost_devices_rows():
    design, _ = made()
    with gl.testing.simulated_devices(3) as devices, gl.policy_context(mode="gpu"), gl.resident(design) as X:
        devices[1].fail()
        with pytest.warns(RuntimeWarning, match="GPU 1"):
            gl.gram(X)
        assert_products_match(X, design.toarray())
        assert set(X.devices) == {0, 2}
        assert [layout.gaps for layout in layouts_of(X)] == [[]]
        assert recorded(gl.gram, X)[1].bytes_in == 0


def test_two_designs_of_other_layouts_meet():
    (wide, _), narrow = made(), gl.factor(np.arange(ROWS) % 3)
    with (
        gl.testing.simulated_devices(3),
        gl.policy_context(mode="gpu"),
        gl.resident(narrow) as Y,
        gl.resident(wide) as X,
    ):
        assert layouts_of(X) != layouts_of(Y)
        gl.crossprod(Y, X)
        result, record = recorded(gl.crossprod, Y, X)
        assert layouts_of(X) == layouts_of(Y)
    assert record.bytes_in == 0
    np.testing.assert_allclose(result, narrow.toarray().T @ wide.toarray(), atol=1e-10)
