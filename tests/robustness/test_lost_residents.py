"""What becomes of resident arrays when their device fails, or goes away."""

import threading
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu_linalg as gl
from tests.robustness.helpers import checked_gram, gpu_if_possible, warned, whole
from tests.support.routes import recorded

X, B = whole(600, 8), whole(8, 8)


@pytest.fixture(autouse=True)
def messages():
    with gpu_if_possible(), warned() as messages:
        yield messages


def doomed_product(device):
    """A call that returns before its device fails."""
    x, b, out = gl.resident(X, copy=True), gl.resident(B, copy=True), gl.zeros(X.shape)
    gl.matmul(x, b, out=out)
    device.fail()
    assert recorded(gl.matmul, x, b, out=out)[1].route == "gpu"
    return out


READS = {
    "numpy": lambda out: out.numpy(),
    "asarray": np.asarray,
    "transposed": lambda out: out.T.numpy(),
    "snapshot": gl.resident,
    "operand": gl.gram,
    "operand of a resident result": lambda out: gl.gram(out, out=gl.zeros((8, 8))).numpy(),
    "operand on the host": lambda out: gl.matmul(out, B.astype(complex)),
}


@pytest.mark.parametrize("read", READS)
def test_a_late_error_is_raised_by_every_read(read, messages):
    with gl.testing.simulated_devices() as (device,):
        out = doomed_product(device)
        for _ in range(2):
            with pytest.raises(gl.DeviceError, match="only on GPU 0"):
                READS[read](out)
    with pytest.raises(gl.DeviceError):
        READS[read](out)
    assert len(messages) == 1


@pytest.mark.parametrize("met_by_another_call", [False, True])
def test_a_late_error_is_raised_once_by_synchronize(met_by_another_call, messages):
    with gl.testing.simulated_devices() as (device,):
        out = doomed_product(device)
        if met_by_another_call:
            assert checked_gram().route == "mixed"
        with pytest.raises(gl.DeviceError, match="GPU 0"):
            gl.synchronize()
        gl.synchronize()
        with pytest.raises(gl.DeviceError):
            out.numpy()
    assert len(messages) == 1


def test_a_result_that_was_read_survives_its_device():
    with gl.testing.simulated_devices() as (device,), gl.zeros(X.shape) as out:
        gl.matmul(X, B, out=out).numpy()
        device.fail()
        assert checked_gram().route == "mixed"
        gl.synchronize()
        assert_array_equal(out.numpy(), X @ B)


def test_rows_move_to_the_survivors_once():
    with gl.testing.simulated_devices(3) as devices, gl.resident(X.copy()) as x:
        gl.synchronize()
        devices[1].fail()
        outcomes = [recorded(gl.gram, x) for _ in range(3)]
        assert all(np.array_equal(result, X.T @ X) for result, _ in outcomes)
        third = X.nbytes // 3
        assert [(r.route, r.devices, r.bytes_in) for _, r in outcomes] == [
            ("mixed", (0, 2), third),
            ("gpu", (0, 2), third),
            ("gpu", (0, 2), 0),
        ]
        assert [device.allocated for device in devices] == [X.nbytes // 2, 0, X.nbytes // 2]


def test_an_out_whose_result_was_lost_moves_when_it_is_overwritten():
    with gl.testing.simulated_devices(2) as devices, gl.zeros(X.shape) as out:
        gl.matmul(X, B, out=out)
        gl.synchronize()
        devices[0].fail()
        checked_gram()
        with pytest.raises(gl.DeviceError):
            gl.gram(out)
        assert_array_equal(gl.matmul(X, 2 * B, out=out).numpy(), 2 * X @ B)
        assert [device.allocated for device in devices] == [0, X.nbytes]


def test_rows_that_met_a_shortage_are_placed_by_the_next_call():
    with gl.testing.simulated_devices() as (device,):
        device.fail(error="out_of_memory")
        with gl.resident(X.copy()) as x:
            assert x.devices == ()
            assert [recorded(gl.gram, x)[1].bytes_in for _ in range(2)] == [X.nbytes, 0]


def test_an_out_whose_call_failed_does_not_show_older_values():
    with gl.testing.simulated_devices() as (device,), gl.zeros(X.shape) as out:
        gl.matmul(X, B, out=out)
        for after in range(20):
            device.fail(after, "out_of_memory")
        with gl.policy_context(mode="gpu"), pytest.raises(gl.DeviceError):
            gl.matmul(X, 2 * B, out=out)
        for read in (gl.Resident.numpy, gl.gram):
            with pytest.raises(gl.DeviceError, match="did not finish"):
                read(out)
        assert_array_equal(gl.matmul(X, 3 * B, out=out).numpy(), 3 * X @ B)


def test_a_lost_operand_leaves_the_out_of_a_host_call_alone():
    with gl.testing.simulated_devices(2) as devices:
        with gl.policy_context(devices="0"):
            lost = doomed_product(devices[0])
        with gl.policy_context(devices="1"):
            out = gl.matmul(whole(600, 8), whole(8, 80), out=gl.zeros((600, 80)))
        with gl.policy_context(mode="cpu"), pytest.raises(gl.DeviceError):
            gl.matmul(lost, whole(8, 80, seed=1), out=out)
        assert_array_equal(out.numpy(), whole(600, 8) @ whole(8, 80))


def test_a_loss_whose_warning_is_an_error_harms_nothing():
    with gl.testing.simulated_devices(2) as devices, gl.resident(X.copy()) as x:
        gl.synchronize()
        devices[0].fail()
        with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="set aside"):
            gl.gram(x)
        assert_array_equal(gl.gram(x), X.T @ X)
    assert [device.allocated for device in devices] == [0, 0]


def test_residents_outlive_their_simulated_block():
    threads = set(threading.enumerate())
    large = whole(20_000, 8)
    with gl.testing.simulated_devices(2) as old:
        x = gl.resident(large)
        out = gl.matmul(x, B, out=gl.zeros(large.shape))
    commands = [device.commands for device in old]
    assert x.devices == out.devices == ()
    assert_array_equal(out.numpy(), large @ B)
    with gl.policy_context(mode="cpu"):
        assert_array_equal(gl.gram(x), large.T @ large)
    with gl.testing.simulated_devices(3) as new:
        assert_array_equal(gl.crossprod(x, out), large.T @ large @ B)
        assert x.devices == out.devices == (0, 1, 2)
    x.close()
    out.close()
    assert [device.commands for device in old] == commands
    assert not any(device.allocated for device in old + new)
    assert not [thread for thread in set(threading.enumerate()) - threads if "staging" in thread.name]
