"""Operands that are too long for 32 bits or too large for memory, as far as a small machine can show them."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu_linalg as gl
from gpu_linalg._plan import shares as plan
from tests.robustness.helpers import gpu_if_possible, whole
from tests.support.memory import peak_of
from tests.support.routes import HOST, over_routes, recorded

LONG = 2**31 + 5


@over_routes(lambda route: not route.tight)
@pytest.mark.parametrize("count", [65_535, 65_536, 65_537, 131_071])
def test_batches_around_the_limit_of_a_grid(route, count):
    a, b = np.triu(whole(count, 2, 2), 1) + np.eye(2), whole(count, 2, 2, seed=1)
    assert_array_equal(gl.matmul(a, b), a @ b)
    assert_array_equal(gl.solve_triangular(a, a @ b), b)
    with gl.resident(a) as held, gl.resident(b) as sides, gl.zeros(b.shape) as out:  # nothing moves: one long stripe
        assert_array_equal(gl.matmul(held, sides, out=out).numpy(), a @ b)


@pytest.mark.slow
@pytest.mark.parametrize("function", [gl.matmul, gl.gram], ids=["dot", "gram"])
def test_a_dimension_past_32_bits_on_the_host(function):
    ones = np.broadcast_to(1.0, LONG)
    with HOST.active():
        assert (gl.matmul(ones, ones) if function is gl.matmul else gl.gram(ones[:, None])) == LONG


@pytest.mark.slow
@over_routes(lambda route: not route.tight)
@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_view_whose_offsets_pass_32_bits(route, order, tmp_path):
    path = tmp_path / "sparse"
    x = np.memmap(path, np.float64, "w+", shape=(2_200_000, 1000), order=order)[::11_000, ::37]
    path.unlink()
    x[:] = values = whole(*x.shape)
    assert_array_equal(gl.gram(x), values.T @ values)
    assert_array_equal(gl.matmul(x, x.T), values @ values.T)


def test_a_dimension_past_32_bits_is_planned_in_stripes_that_fit():
    with gl.testing.simulated_devices(2, memory=2**30), gl.policy_context(mode="gpu"):
        record = gl.explain(gl.gram, (LONG, 3))
    assert (record.devices, record.flops, record.bytes_in) == ((0, 1), 18 * LONG, 24 * LONG)
    assert record.stripes > record.bytes_in / 2**30


@over_routes(lambda route: route is not HOST and not route.tight)
def test_a_long_resident_sum_is_cut_although_nothing_moves(route, monkeypatch):
    monkeypatch.setattr(plan, "_LONGEST_STRIPE", 128)
    values = whole(5000)
    with gl.resident(values) as held:
        result, record = recorded(gl.matmul, held, held)
    assert (result, record.route, record.bytes_in) == (values @ values, "gpu", 0)
    assert record.stripes >= 5000 / 128


STREAMED = {
    "gram": lambda x: gl.gram(x, x[:, 0] ** 2),
    "crossprod": lambda x: gl.crossprod(x, x[:, :2]),
    "matmul": lambda x: gl.matmul(x, np.ones(x.shape[1])),
    "resident": lambda x: gl.gram(gl.resident(x)),
}


@pytest.mark.slow
@over_routes(lambda route: not route.tight)
@pytest.mark.parametrize("dtype", [np.float64, np.int16])
@pytest.mark.parametrize("name", STREAMED)
def test_a_read_only_memmap_is_never_loaded_whole(route, name, dtype, tmp_path):
    values = np.tile(whole(1000, 100), (80, 1))
    np.save(tmp_path / "x.npy", values.astype(dtype))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    with gl.policy_context(memory_limit="2MiB"):  # a simulated device's memory is traced too
        expected = STREAMED[name](values)
        (result, record), peak = peak_of(recorded, STREAMED[name], x)
    assert record.route == ("gpu" if route.ordinals else "cpu")
    assert_array_equal(result, expected)
    assert peak < values.nbytes / 3


@over_routes(lambda route: not route.tight)
def test_a_result_that_no_host_can_hold_is_refused_before_any_work(route):
    column = np.broadcast_to(1.0, (2**29, 1))
    with gl.diagnostics.capture() as records, pytest.raises(MemoryError):
        gl.matmul(column, column.T)
    assert [(record.bytes_in, record.stripes) for record in records] == [(0, 0)]


@pytest.mark.parametrize(
    ("function", "operands"),
    [(gl.gram, [whole(5, 400)]), (gl.solve_triangular, [np.eye(400), whole(400, 2)])],
    ids=["gram", "solve"],
)
def test_a_square_that_no_device_can_hold_is_refused_before_any_work(function, operands):
    with gl.testing.simulated_devices(2, memory=2**20) as devices:
        with gl.policy_context(mode="gpu"), pytest.raises(gl.DeviceError, match="bytes"):
            function(*operands)
        with gpu_if_possible():
            assert recorded(function, *operands)[1].reason == "does_not_fit"
    assert [device.commands for device in devices] == [0, 0]
