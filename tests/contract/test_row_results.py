"""A result whose first axis is the rows of an `Array` is an `Array`, comes from a pool, and lies with those rows."""

import gc
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu_linalg as gl
from gpu_linalg import nn
from gpu_linalg._memory import spares
from gpu_linalg._run import entry
from tests.robustness.helpers import values_of, whole
from tests.support.routes import THREE_SIMULATED, over_routes, recorded

X, B, A = whole(300, 6), whole(6), whole(6, 6)

pytestmark = pytest.mark.usefixtures("one_limit")
ample = over_routes(lambda route: route.ordinals and not route.tight)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "expected", "kind"),
    [
        pytest.param(lambda x: x @ B, X @ B, gl.Array, id="Xb"),
        pytest.param(lambda x: gl.matmul(x, A.tolist()), X @ A, gl.Array, id="XA-from-a-list"),
        pytest.param(lambda x: gl.matmul(x, x.T), X @ X.T, gl.Array, id="XXt"),
        pytest.param(lambda x: gl.quadratic_diag(x, A), (X @ A * X).sum(axis=1), gl.Array, id="quadratic_diag"),
        pytest.param(lambda x: nn.linear(x, A, B, "relu"), np.maximum(X @ A + B, 0), gl.Array, id="linear"),
        pytest.param(lambda x: x.T @ X[:, 0], X.T @ X[:, 0], np.ndarray, id="Xtv"),
        pytest.param(lambda x: gl.matmul(A, x.T), A @ X.T, np.ndarray, id="AXt"),
        pytest.param(gl.gram, X.T @ X, np.ndarray, id="gram"),
    ],
)
def test_the_rule(route, function, expected, kind):
    with gl.asarray(X) as x, gl.resident(X) as plain:
        for _ in range(4):
            result, record = recorded(function, x)
            assert (type(result), type(function(plain))) == (kind, np.ndarray)
            assert_array_equal(values_of(result), expected)
            route.assert_took(record, record.op)


@ample
def test_a_warm_loop_is_replayed_and_allocates_nothing(route, monkeypatch):
    def step(k):
        eta = x @ (k * B)
        assert eta.devices == x.devices
        assert_array_equal(gl.gram(x, eta), X.T * (k * X @ B) @ X)
        return eta

    with gl.asarray(X) as x:
        for k in range(8):
            last = step(k)
        monkeypatch.setattr(entry, "run", lambda *_, **__: pytest.fail("a call took the full path"))
        monkeypatch.setattr(type(x._store), "__init__", lambda *_, **__: pytest.fail("a new store was made"))
        for k in range(20):
            last = step(k)
        assert_array_equal(last.numpy(), 19 * X @ B)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int32])
def test_masks_and_counts_are_placed_in_their_own_type(route, dtype):
    with gl.asarray(X.astype(dtype)) as x:
        assert_array_equal(gl.matmul(x, B).numpy(), X.astype(dtype) @ B)


def test_a_view_keeps_its_result_out_of_the_pool(route):
    with gl.asarray(X) as x:
        view = (x @ A)._viewed(np.s_[10:, 2]).T
        others = [x @ (k * A) for k in range(3)]
        assert_array_equal(view.numpy(), (X @ A)[10:, 2])
        assert_array_equal(others[2].numpy(), 2 * X @ A)


@pytest.mark.slow
def test_the_pool_makes_way_for_a_new_array_and_is_bounded():
    with gl.testing.simulated_devices(memory=200_000) as (device,), gl.policy_context(mode="gpu"):
        with gl.asarray(X) as x:
            results = [x @ A for _ in range(7)]
            del results
        assert (device.allocated, len(spares.stores())) == (0, 7)
        with gl.resident(whole(2000, 7)) as large:
            assert recorded(gl.gram, large)[1].bytes_in == 0
        with gl.policy_context(mode="cpu"), gl.asarray(X) as x:
            results = [x @ A for _ in range(200)]
            del results
        gc.collect()
        assert len(spares.stores()) == 64


def random_index(generator, shape):
    def one(length):
        ends = [generator.choice([None, generator.randint(-length - 1, length + 1)]) for _ in range(2)]
        return generator.choice([slice(None), slice(*ends), slice(*ends, generator.choice([-2, -1, 3]))])

    index = [one(length) for length in shape]
    if len(shape) > 1 and shape[-1] and generator.random() < 0.3:
        index[-1] = generator.randrange(-shape[-1], shape[-1])
    return (*index, None) if len(shape) == 1 and generator.random() < 0.5 else tuple(index)


@pytest.mark.slow
@pytest.mark.parametrize("order", "CF")
def test_products_of_views_of_views(route, order):
    generator, expected = random.Random(0), np.asarray(X @ A, order=order)
    with gl.asarray(expected, copy=True) as held:
        for _ in range(40):
            view, values = held if generator.random() < 0.5 else held @ np.eye(6), expected
            for _ in range(2):
                index = random_index(generator, values.shape)
                view, values = view._viewed(index), values[index]
            left, right = whole(len(values)), whole(*values.shape[-1:])
            assert_array_equal(gl.matmul(left, view), left @ values, err_msg=str(view._view))
            assert_array_equal(values_of(gl.matmul(view, right)), values @ right, err_msg=str(view._view))
            if view.ndim == 2:
                assert_array_equal(gl.gram(view, view @ right), values.T * (values @ right) @ values)
            assert_array_equal(view.numpy(), values, strict=True)


@ample
def test_a_range_of_rows_is_read_where_it_lies(route):
    with gl.asarray(X) as x:
        part = x._viewed(np.s_[70:260, 1:])
        with gl.diagnostics.capture() as records:
            result = gl.gram(part, part @ B[1:])
    assert_array_equal(result, X[70:260, 1:].T * (X[70:260, 1:] @ B[1:]) @ X[70:260, 1:])
    assert (records[0].bytes_out, records[1].bytes_in) == (0, 0)


def test_a_view_as_out_leaves_the_rest(route):
    with gl.asarray(X) as x:
        product, expected = x @ A, X @ A
        for k in range(3):
            gl.matmul(x, k * B, out=product._viewed(np.s_[:, k]))
            expected[:, k] = k * X @ B
        assert_array_equal(product.numpy(), expected)


def test_assigning_swaps_memory(route):
    with gl.asarray(X) as x:
        eta = x @ B
        column = eta._viewed(np.s_[:, None])
        for k in range(4):
            eta._assign(x @ (k * B))
            assert_array_equal(gl.crossprod(x, column)[:, 0], k * X.T @ X @ B)


@pytest.mark.parametrize("mode_at_first", ["cpu", "gpu"])
def test_auto_goes_where_the_rows_are(mode_at_first):
    with THREE_SIMULATED.active(), gl.policy_context(mode="auto"):
        with gl.policy_context(mode=mode_at_first):
            x = gl.asarray(X)
        with x, gl.asarray(X[:, 0].copy()) as y, gl.diagnostics.capture() as records:
            for _ in range(3):
                assert gl.matmul(x @ B, y) == X @ B @ X[:, 0]
            assert gl.explain(gl.matmul, x, B).route == mode_at_first
    assert {record.route for record in records} == {mode_at_first}
    assert [record.reason for record in records[1::2]] == ["with_its_rows"] * 3
    assert records[-1].bytes_in == 0
