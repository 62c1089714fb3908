"""What only devices do: stripes, resident layers, algorithms, failover and verification."""

import itertools
import pickle
import re
import warnings
from contextlib import ExitStack

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg import nn
from gpu_linalg._backends.simulated.device import Simulator
from gpu_linalg._backends.simulated.routines import SimulatedRoutines
from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg.nn._conv.cudnn import cudnn_problem
from gpu_linalg.nn._conv.device.own_kernels import ADD_PATCHES
from gpu_linalg.nn._ending import FINISH
from tests.nn import reference
from tests.nn.reference import exact
from tests.support.routes import over_routes, recorded
from tests.support.samples import normal

on_devices = over_routes(lambda route: route.ordinals and not route.tight)
each_type = pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
WINDOW = {"stride": (2, 1), "padding": 1, "groups": 2, "flip": True}


def call_of(op, dtype, values=exact):
    """A call with enough rows or images for many stripes."""

    def array(*shape):
        return values(*shape, seed=len(shape)).astype(dtype)

    x, w, dy = array(40, 4, 9, 8), array(10, 2, 3, 2), array(40, 10, 5, 9)
    function, args, options = {
        "linear": (nn.linear, (array(900, 24), array(24, 20), array(900, 1), "relu"), {"scale": array(20)}),
        "gather_gemm": (nn.gather_matmul, (array(900, 24), array(80), np.arange(24), 2 * np.arange(20)), {}),
        "conv": (nn.conv, (x, w), WINDOW | {"residual": dy, "bias": array(10), "activation": "relu"}),
        "conv_backward_data": (nn.conv_backward_data, (dy, w, x.shape), WINDOW | {"algorithm": "gather"}),
        "conv_backward_filter": (nn.conv_backward_filter, (x, dy, w.shape), WINDOW),
    }[op]
    return lambda **more: recorded(function, *args, **options, **more)


each_operation = pytest.mark.parametrize(
    "op", ["linear", "gather_gemm", "conv", "conv_backward_data", "conv_backward_filter"]
)


def on_the_cpu(call):
    with gl.policy_context(mode="cpu"):
        return call()[0]


@on_devices
@each_type
@each_operation
def test_data_larger_than_the_memory_limit_is_striped(route, op, dtype):
    call = call_of(op, dtype)
    expected = on_the_cpu(call)
    with gl.policy_context(memory_limit=16_000 * route.ordinals.count(0)):
        result, record = call()
    route.assert_took(record, op)
    assert record.devices == route.ordinals
    assert record.stripes > len(route.ordinals)
    np.testing.assert_array_equal(result, expected, strict=True)


@on_devices
@each_type
@each_operation
def test_a_resident_out_gets_the_same_result(route, op, dtype):
    call = call_of(op, dtype)
    expected = on_the_cpu(call)
    with gl.empty(expected.shape, dtype) as out:
        route.assert_took(call(out=out)[1], op)
        np.testing.assert_array_equal(out.numpy(), expected, strict=True)


@pytest.mark.parametrize("error", ["lost", "out_of_memory"])
@pytest.mark.parametrize(("count", "dtype"), [(1, np.float16), (2, np.float64)])
@each_operation
def test_a_fault_at_any_point_loses_nothing(op, count, dtype, error):
    call = call_of(op, dtype)
    expected = on_the_cpu(call)
    with gl.policy_context(gemm_min_flops=0, memory_limit=200_000), warnings.catch_warnings(action="ignore"):
        with gl.testing.simulated_devices(count) as devices:
            call()
        for after in np.unique(np.linspace(0, devices[0].commands - 1, 9, dtype=int)):
            with gl.testing.simulated_devices(count, seed=after) as devices:
                devices[0].fail(after, error)
                result, record = call()
            assert record.faults
            assert record.route == ("mixed" if error == "lost" else "gpu")
            np.testing.assert_array_equal(result, expected, strict=True)


@on_devices
@each_type
@each_operation
def test_verification_passes_a_right_result(route, op, dtype):
    with gl.policy_context(verify=1):
        route.assert_took(call_of(op, dtype, normal)()[1], op)


@each_type
@each_operation
def test_verification_catches_one_wrong_entry(op, dtype, monkeypatch):
    right, (spoiled, position) = (
        SimulatedRoutines.launch,
        (ADD_PATCHES, 2) if op == "conv_backward_data" else (FINISH, 1),
    )

    def wrong(routines, kernel, *arguments):
        right(routines, kernel, *arguments)
        if kernel is spoiled:
            target = arguments[position]
            routines.queue(lambda: np.add.at(routines.memory.view(*target), (0,) * target.ndim, 8))

    monkeypatch.setattr(SimulatedRoutines, "launch", wrong)
    call = call_of(op, dtype)
    options = {"conv": {"algorithm": "gather"}, "gather_gemm": {"bias": 1}}.get(op, {})
    expected = on_the_cpu(lambda: call(**options))
    with gl.testing.simulated_devices(), gl.policy_context(gemm_min_flops=0, verify=1), pytest.warns(match="set aside"):
        result, record = call(**options)
    assert (record.route, record.reason) == ("mixed", "verification_failed")
    np.testing.assert_array_equal(result, expected)


@on_devices
@each_type
def test_warm_layers_move_and_allocate_nothing(route, dtype, monkeypatch):
    x, bias = exact(600, 16, dtype=dtype), exact(24, seed=1, dtype=dtype)
    weights = exact(16, 24, seed=2, dtype=dtype), exact(24, 8, seed=3, dtype=dtype)
    with ExitStack() as stack:
        first, second = nn.Linear(weights[0], bias, "relu"), nn.Linear(weights[1], 0.5)
        made = (first, second, gl.resident(x), gl.empty((600, 24), dtype), gl.empty((600, 8), dtype))
        *_, held, hidden, out = map(stack.enter_context, made)
        second(first(held, out=hidden), out=out)
        for gpu in current_fleet().gpus:
            monkeypatch.setattr(gpu.device, "allocate", lambda nbytes: pytest.fail("a warm layer allocated"))
        with gl.diagnostics.capture() as records:
            for _ in range(3):
                second(first(held, out=hidden), out=out)
        assert [(r.route, r.devices, r.bytes_in, r.bytes_out) for r in records] == [("gpu", route.ordinals, 0, 0)] * 6
        expected = np.maximum(reference.wide(x) @ weights[0] + bias, 0).astype(dtype) @ reference.wide(weights[1]) + 0.5
        np.testing.assert_array_equal(out.numpy(), expected.astype(dtype))


@on_devices
def test_a_repeated_call_notices_every_change_of_its_settings(route):
    x, weight = exact(9, 4), exact(4, 4, seed=1)
    with gl.resident(x) as held, gl.resident(weight) as square, gl.empty((9, 4)) as out:
        for options in ({}, {}, {"bias": 1}, {"scale": 1}, {"scale": 2}, {"clip": (0, 1)}, {"clip": (0, 0.25)}):
            nn.linear(held, square, **options, out=out)
            np.testing.assert_array_equal(out.numpy(), reference.finished(x @ weight, **options))
        nn.linear(held, square, 1, out=out)
        with pytest.raises(TypeError, match="not True"):
            nn.linear(held, square, True, out=out)


@on_devices
def test_a_layer_promotes_its_weights_on_the_device(route):
    x, weight = normal(300, 16), normal(16, 5, seed=1).astype(np.float16)
    with nn.Linear(weight, np.arange(5)) as layer:
        result, record = recorded(layer, x)
    assert (record.dtype, record.bytes_in) == ("float64", x.nbytes)
    np.testing.assert_allclose(result, x @ weight + np.arange(5), rtol=0, atol=1e-13)


@on_devices
@pytest.mark.slow
def test_a_copy_of_a_layer_is_whole_on_each_device_too(route):
    x = exact(300, 16)
    with nn.Linear(exact(16, 5, seed=1), exact(5)) as layer, pickle.loads(pickle.dumps(layer)) as clone:
        assert clone.devices == ()
        np.testing.assert_array_equal(clone(x), layer(x))
        assert (clone.devices, recorded(clone, x)[1].bytes_in) == (route.ordinals, x.nbytes)


def test_a_layer_outlives_one_of_its_devices():
    x, weight = exact(300, 16), exact(16, 5, seed=1)
    with gl.testing.simulated_devices(2) as devices, gl.policy_context(mode="gpu"), nn.Linear(weight) as layer:
        devices[0].fail()
        with pytest.warns(match="set aside"):
            np.testing.assert_array_equal(layer(x), x @ weight)
        result, record = recorded(layer, x)
        assert (layer.devices, record.devices, record.bytes_in) == ((1,), (1,), x.nbytes)
    np.testing.assert_array_equal(result, x @ weight)


def test_a_layer_is_streamed_to_a_device_that_cannot_hold_it():
    x, weight = exact(900, 64), exact(64, 64, seed=1)
    with (
        gl.testing.simulated_devices(memory=[2**20, 30_000]),
        gl.policy_context(mode="gpu"),
        nn.Linear(weight) as layer,
    ):
        result, record = recorded(layer, x)
        assert (layer.devices, record.route, record.devices) == ((0,), "gpu", (0, 1))
    np.testing.assert_array_equal(result, x @ weight)


@pytest.mark.slow
@on_devices
def test_the_record_and_explain_name_the_algorithm_and_a_workspace_within_the_cap(route):
    x, w = exact(6, 8, 20, 20), exact(16, 8, 3, 3, seed=1)
    for options, pattern in (
        ({"algorithm": "gather", "workspace": 50_000}, "gather: .* workspace of 50 kB"),
        ({"algorithm": "gather", "workspace": 5000}, "gather: .* workspace of 5 kB"),
        ({"algorithm": "direct"}, "direct: .* no workspace"),
    ):
        result, record = recorded(nn.conv, x, w, **options)
        assert re.fullmatch(pattern, record.kernel)
        assert gl.explain(nn.conv, x.shape, w.shape, **options).kernel == record.kernel
        np.testing.assert_array_equal(result, reference.conv(x, w))


@over_routes(lambda route: route.name == "gpu-1")
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_nvidias_libraries_take_what_they_do_best(route, dtype):
    x, weight = exact(512, 256, dtype=dtype), exact(256, 128, seed=1, dtype=dtype)
    assert recorded(nn.linear, x, weight, weight[0], "relu")[1].kernel.startswith("cuBLASLt")
    if problem := cudnn_problem():
        pytest.skip(problem)
    images, w = exact(8, 64, 28, 28, dtype=dtype), exact(64, 64, 3, 3, seed=1, dtype=dtype)
    gradient = "cudnn" if dtype == np.float16 else "gather"
    for function, args, algorithm in (
        (nn.conv, (images, w), "cudnn"),
        (nn.conv_backward_data, (images, w, images.shape), gradient),
    ):
        result, record = recorded(function, *args, padding=1, flip=True)
        assert record.kernel.startswith(algorithm)
        assert gl.explain(function, *args, padding=1).kernel == record.kernel
        np.testing.assert_array_equal(result, function(*args, padding=1, flip=True, algorithm="gather"))


def test_the_workspace_cap_binds_on_a_device():
    x, w, peaks = exact(1, 8, 40, 40), exact(8, 8, 3, 3, seed=1), []
    for cap in (20_000, None):
        with gl.testing.simulated_devices() as (device,), gl.policy_context(mode="gpu"):
            nn.conv(x, w, padding=1, workspace=cap)
        peaks.append(device.peak - 2 * x.nbytes - 3 * w.nbytes)
    assert peaks[0] <= 20_000 < 9 * x.nbytes <= peaks[1]


def test_an_algorithm_that_cannot_serve_gives_way_and_the_record_says_why():
    x, w = exact(1, 1, 300), exact(1, 1, 101, seed=1)
    with gl.testing.simulated_devices(), gl.policy_context(mode="gpu"):
        for function, args, options, pattern in (
            (nn.conv, (x, w), {"algorithm": "cudnn"}, "direct: .*no cuDNN"),
            (nn.conv_backward_filter, (x, x, w.shape), {"algorithm": "direct"}, "gather: .*no direct form"),
            (nn.conv_backward_data, (x, w, x.shape), {"algorithm": "gather", "workspace": 9000}, "direct: .*too small"),
        ):
            assert re.match(pattern, recorded(function, *args, padding=50, **options)[1].kernel)


@over_routes(lambda route: len(route.ordinals) < 2 and not route.tight)
def test_explain_knows_what_keeps_cudnn_from_running(route):
    x, w = np.moveaxis(exact(8, 32, 32, 64, dtype=np.float16), -1, 1), exact(64, 64, 3, 3, dtype=np.float16)
    for images, out in ((x, None), (x.copy(), np.empty_like(x))):
        kernel = recorded(nn.conv, images, w, padding=1, algorithm="cudnn", out=out)[1].kernel
        assert re.match("gather: .*" + ("C order" if route.ordinals else "CPU has no other"), kernel)
        assert gl.explain(nn.conv, images, w, padding=1, algorithm="cudnn", out=out).kernel == kernel


@on_devices
@each_type
def test_accumulating_into_a_resident_out_moves_nothing(route, dtype):
    x, w = exact(12, 4, 9, 8, dtype=dtype), exact(4, 4, 3, 3, seed=1, dtype=dtype)
    with gl.resident(x) as held, gl.zeros(x.shape, dtype) as total:
        for _ in range(4):
            foreseen = gl.explain(nn.conv, held, w, padding=1, residual=total, out=total)
            record = recorded(nn.conv, held, w, padding=1, residual=total, out=total)[1]
            assert (record.route, record.bytes_in, record.bytes_out) == ("gpu", w.nbytes * len(route.ordinals), 0)
        assert (foreseen.bytes_in, foreseen.bytes_out) == (record.bytes_in, 0)
        np.testing.assert_array_equal(total.numpy(), 4 * reference.conv(x, w, padding=1))


@pytest.mark.parametrize("error", ["lost", "out_of_memory"])
@pytest.mark.parametrize("memory", [[2**20], [2**20] * 2, [12_000], [9000, 20_000]], ids=str)
def test_a_fault_while_accumulating_adds_nothing_twice(memory, error):
    x, w = exact(12, 2, 30), exact(2, 2, 3, seed=1)
    for after in itertools.count():
        with gl.testing.simulated_devices(memory=memory, seed=after) as devices, gl.policy_context(gemm_min_flops=0):
            with gl.resident(x, copy=True) as total, warnings.catch_warnings(action="ignore"):
                devices[0].fail(after, error)
                faults = recorded(nn.conv, total, w, padding=1, residual=total, out=total)[1].faults
                if not faults:
                    break
                np.testing.assert_array_equal(total.numpy(), x + reference.conv(x, w, padding=1))
            assert not any(device.allocated for device in devices)
    assert after > 3


def test_a_device_that_fails_while_accumulating_is_not_credited():
    for after in itertools.count():
        with gl.testing.simulated_devices() as devices, gl.policy_context(gemm_min_flops=0):
            with gl.resident(exact(20, 20), copy=True) as hidden, warnings.catch_warnings(action="ignore"):
                devices[0].fail(after)
                record = recorded(nn.linear, hidden, np.eye(20), out=hidden)[1]
            if not record.faults:
                break
            assert (record.route, record.devices) == ("mixed", ())
            assert "simulated" not in record.kernel
    assert after > 2


@on_devices
def test_explain_counts_the_download_into_an_out_of_another_type(route):
    x, weight = exact(300, 16), exact(16, 8, seed=1)
    with gl.zeros((300, 8), np.float32) as out:
        for function in (nn.linear, gl.matmul):
            assert gl.explain(function, x, weight, out=out).bytes_out == 300 * 8 * 8
            assert recorded(function, x, weight, out=out)[1].bytes_out == 300 * 8 * 8


@on_devices
def test_resident_offsets_are_checked_in_every_call(route):
    with ExitStack() as stack:
        made = [*map(gl.resident, (exact(2, 3), exact(10), np.arange(4))), gl.zeros(3, int), gl.empty((2, 4))]
        a, data, columns, rows, out = map(stack.enter_context, made)
        nn.gather_matmul(a, data, rows, columns, out=out)
        gl.matmul(np.eye(3, dtype=int), [-5, -5, -5], out=rows)
        gl.matmul(a, rows)
        with pytest.raises(IndexError, match="outside data"):
            nn.gather_matmul(a, data, rows, columns, out=out)


@each_operation
def test_without_the_compiler_for_any_one_card_they_stay_on_the_cpu(op, monkeypatch):
    monkeypatch.setattr(Simulator, "lacks", lambda device, library: f"install {library}" * device.ordinal)
    with gl.testing.simulated_devices(2), gl.policy_context(gemm_min_flops=0):
        record = call_of(op, np.float64)()[1]
    assert (record.route, record.reason) == ("cpu", "no_device")
    assert "install NVRTC" in record.detail
