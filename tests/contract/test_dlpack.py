"""Device memory goes in and out through DLPack with no copy. A Resident plays the other library here."""

import gc

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._backends import dlpack
from tests.support.checks import check, check_refused
from tests.support.layouts import c_order, f_order
from tests.support.routes import ONE_SIMULATED, over_routes, recorded
from tests.support.samples import normal

on_one_device = over_routes(lambda route: route.ordinals == (0,) and not route.tight)


class Foreign:
    def __init__(self, held):
        self.held = held

    def __dlpack_device__(self):
        return self.held.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.held.__dlpack__(**options)


class Unversioned(Foreign):
    def __dlpack__(self, stream=None):
        return self.held.__dlpack__(stream=stream)


@on_one_device
@pytest.mark.parametrize("library", [Foreign, Unversioned])
@pytest.mark.parametrize("layout", [c_order, f_order])
def test_it_is_used_in_place(route, library, layout):
    x, before = layout(normal(200, 7)), gl.diagnostics.summary()
    with gl.resident(x) as source, gl.resident(library(source)) as held, gl.resident(library(source.T)) as turned:
        assert (held.shape, held.devices, turned.shape) == (x.shape, (0,), x.T.shape)
        assert check(route, gl.gram, held, values=[x]).bytes_in == 0
        assert check(route, gl.matmul, turned, held, values=[x.T, x]).bytes_in == 0
        assert gl.diagnostics.summary().resident_bytes_in - before.resident_bytes_in == x.nbytes
        np.testing.assert_array_equal(turned.numpy(), x.T)
        assert not held.numpy().flags.writeable
        check_refused(ValueError, gl.matmul, x, np.eye(7), out=held, match="borrows")


@on_one_device
@pytest.mark.parametrize("shape", [(9,), (9, 1), (1, 9), (3, 4, 5)])
def test_other_shapes(route, shape):
    x, v = normal(*shape), normal(shape[-1])
    with gl.resident(x) as source, gl.resident(Foreign(source)) as held:
        assert check(route, gl.matmul, held, v, values=[x, v]).bytes_in == v.nbytes


@on_one_device
@pytest.mark.parametrize("library", [Foreign, Unversioned])
@pytest.mark.parametrize("owned", [False, True])
def test_only_an_array_of_its_own_is_exported_as_writable(route, library, owned):
    with gl.resident(normal(20, 3), copy=owned) as source, gl.resident(library(source)) as held:
        assert [dlpack.take(each, 1).read_only for each in (source, source.T)] == [not owned] * 2
        assert [dlpack.take(each, 1).read_only for each in (held, held.T)] == [True] * 2


@on_one_device
def test_a_read_only_tensor_goes_to_no_consumer_that_cannot_be_told(route):
    with gl.resident(normal(20, 3)) as source, gl.resident(Foreign(source)) as held:
        with pytest.raises(BufferError, match=r"read-?only"):
            held.__dlpack__()
        with gl.resident(Unversioned(source)) as unmarked:
            assert dlpack.take(Unversioned(unmarked), 1).address == dlpack.take(source, 1).address


@on_one_device
def test_it_is_converted_on_request(route):
    x = normal(200, 7)
    with gl.resident(x) as source, gl.resident(Foreign(source), dtype=np.float32) as held:
        np.testing.assert_array_equal(held.numpy(), x.astype(np.float32), strict=True)


@on_one_device
def test_a_result_is_finished_when_it_is_exported(route):
    x = normal(200, 7)
    with gl.resident(x) as design, gl.empty((200, 7)) as out:
        gl.matmul(design, 2 * np.eye(7), out=out)
        with gl.resident(Foreign(out)) as held:
            np.testing.assert_array_equal(held.numpy(), 2 * x)


@on_one_device
def test_a_copy_is_a_snapshot(route):
    x = normal(20, 3)
    with gl.resident(x, copy=True) as source, gl.resident(Foreign(source), copy=True) as held:
        gl.matmul(x, np.zeros((3, 3)), out=source)
        assert check(route, gl.gram, held, values=[x]).bytes_in == 0


@on_one_device
@pytest.mark.parametrize("turned", [False, True])
def test_out_may_be_an_operand_that_came_back(route, turned):
    a, b = normal(600, 600), normal(600, 600, seed=1)
    with gl.resident(a, copy=True) as out, gl.resident(Foreign(out.T if turned else out)) as same:
        assert check(route, gl.matmul, b, same, values=[b, a.T if turned else a], out=out).bytes_out == a.nbytes


@on_one_device
def test_an_exported_out_that_overlaps_nothing_is_written_in_place(route):
    x = normal(200, 7)
    with gl.resident(x) as source, gl.resident(Foreign(source)) as held, gl.zeros((7, 7)) as out:
        capsule = out.__dlpack__()
        assert check(route, gl.gram, held, values=[x], out=out).bytes_out == 0
        del capsule


@pytest.mark.slow
def test_the_memory_lives_until_both_sides_are_done():
    x = normal(200, 7)
    with ONE_SIMULATED.active() as [device], gl.empty((7, 7)) as out:
        with gl.resident(x) as source:
            held = gl.resident(Foreign(source))
            capsule = source.__dlpack__()
        for _ in range(3):  # the repeated call is remembered, and must not keep the memory
            gl.gram(held, out=out)
        check(ONE_SIMULATED, gl.gram, held, values=[x])
        held.close()
        assert device.allocated == x.nbytes + out.nbytes
        del capsule
        gc.collect()
        assert device.allocated == out.nbytes


@on_one_device
def test_the_cpu_route_fetches_it_once(route):
    x = normal(200, 7)
    with gl.resident(x) as source, gl.resident(Foreign(source)) as held, gl.policy_context(mode="cpu"):
        results, records = zip(*[recorded(gl.matmul, held, np.eye(7)) for _ in range(2)], strict=True)
    np.testing.assert_array_equal(results, [x, x])
    assert [(record.route, record.bytes_out) for record in records] == [("cpu", x.nbytes), ("cpu", 0)]


@on_one_device
def test_what_cannot_stay_is_copied_and_logged(route, caplog):
    x = normal(4, 5, 6)
    with gl.resident(x) as source, caplog.at_level("DEBUG", "gpu_linalg"):
        with gl.resident(Foreign(source.T)) as held:
            np.testing.assert_array_equal(held.numpy(), x.T)
        with gl.policy_context(mode="cpu"), gl.resident(Foreign(source)) as held:
            assert held.devices == ()
            np.testing.assert_array_equal(held.numpy(), x)
    assert "not contiguous" in caplog.text
    assert "the mode is cpu" in caplog.text


@on_one_device
def test_an_operation_asks_for_resident(route):
    with gl.resident(normal(20, 3)) as source:
        check_refused(TypeError, gl.gram, Foreign(source), match=r"x is on a GPU; pass gpu_linalg.resident\(x\)")


@over_routes(lambda route: len(route.ordinals) > 1)
def test_a_striped_array_is_not_exported(route):
    with gl.resident(normal(200, 7)) as held, pytest.raises(BufferError, match="no one device"):
        held.__dlpack__()


@on_one_device
def test_a_refusal_on_one_device_names_its_cause(route):
    with gl.resident(np.ones((200, 7), int)) as held, pytest.raises(BufferError, match="from a float64 array"):
        np.from_dlpack(held)
    with gl.policy_context(memory_limit=5000), gl.resident(normal(200, 7)) as held:
        assert held.devices == (0,)
        with pytest.raises(BufferError, match="memory limit"):
            np.from_dlpack(held)


def test_the_host_may_ask_for_it(route):
    x = normal(200, 7)
    with gl.resident(x) as held:
        values, record = recorded(np.from_dlpack, held, device="cpu")
    np.testing.assert_array_equal(values, x)
    assert record.reason == "converted"
    assert not np.shares_memory(values, x)


def test_a_lost_device_loses_a_borrowed_array_loudly():
    with ONE_SIMULATED.active() as [device], gl.resident(normal(20, 3)) as source:
        with gl.resident(Foreign(source)) as held:
            device.fail()
            with pytest.warns(RuntimeWarning, match="set aside"), pytest.raises(gl.DeviceError, match="only on GPU 0"):
                held.numpy()
        np.testing.assert_array_equal(source.numpy(), normal(20, 3))


def test_an_export_ends_with_its_last_consumer():
    x = normal(100, 4)
    with ONE_SIMULATED.active() as [device], gl.resident(x, copy=True) as held:

        def fetched():
            with gl.policy_context(mode="cpu"):
                return [recorded(gl.gram, held)[1].bytes_out for _ in range(2)]

        capsules = [held.__dlpack__(), held.__dlpack__()]
        capsules.pop()
        assert fetched() == [x.nbytes, x.nbytes]
        capsules.pop()
        assert fetched() == [x.nbytes, 0]
        device.fail()
        np.testing.assert_array_equal(held.numpy(), x)


@on_one_device
@pytest.mark.parametrize("closed", [False, True])
def test_it_makes_way_only_once_its_consumer_is_gone(route, closed):
    x, wide = normal(1000, 8), normal(10, 90)
    with gl.policy_context(memory_limit=100_000), gl.resident(x) as held:
        capsule = held.__dlpack__()
        if closed:
            held.close()
        assert gl.explain(gl.gram, wide).reason == "does_not_fit"
        del capsule
        assert check(route, gl.gram, wide).faults == ()
