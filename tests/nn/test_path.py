"""Each operation on the library's one path: resident operands, inquiries and the log."""

import json
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg import nn
from gpu_linalg._cli import main
from gpu_linalg._plan import plan
from tests.nn import reference
from tests.nn.checks import run_on
from tests.nn.reference import exact
from tests.support.routes import recorded

X, W, DY = exact(3, 2, 9), exact(4, 2, 3, seed=1), exact(3, 4, 7, seed=2)
# The function, its arrays and its other arguments.
CALLS = {
    "linear": (nn.linear, (exact(6, 3), exact(3, 4, seed=1), exact(4, seed=2)), ("relu",)),
    "gather_gemm": (nn.gather_matmul, (exact(6, 3), exact(9, seed=1), np.arange(3), np.arange(5)), ()),
    "conv": (nn.conv, (X, W), ()),
    "conv_backward_data": (nn.conv_backward_data, (DY, W), (X.shape,)),
    "conv_backward_filter": (nn.conv_backward_filter, (X, DY), (W.shape,)),
}
each_operation = pytest.mark.parametrize("op", CALLS)


@each_operation
def test_resident_operands_and_a_resident_out(route, op):
    function, arrays, others = CALLS[op]
    expected = run_on(route, op, function, *arrays, *others)
    with ExitStack() as stack:
        handles = [stack.enter_context(gl.resident(array, copy=True)) for array in arrays]
        out = stack.enter_context(gl.zeros(expected.shape))
        assert run_on(route, op, function, *handles, *others, out=out) is out
        np.testing.assert_array_equal(out.numpy(), expected)


def test_results_pass_between_a_product_and_a_layer(route):
    x, square = exact(40, 4), exact(4, 4, seed=1)
    with gl.zeros((40, 4)) as hidden:
        gl.matmul(x, square, out=hidden)
        run_on(route, "linear", nn.linear, hidden, square, None, "relu", out=hidden)
        result, record = recorded(gl.matmul, hidden, square)
    route.assert_took(record, "gemm")
    np.testing.assert_array_equal(result, np.maximum(x @ square @ square, 0) @ square)


@each_operation
def test_explain_and_try_gpu(route, op):
    function, arrays, others = CALLS[op]
    expected, actual = recorded(function, *arrays, *others)
    foreseen = gl.explain(function, *[array.shape for array in arrays], *others)
    for field in ("op", "shape", "route", "reason", "flops", "dtype", "devices", "bytes_in", "bytes_out"):
        assert getattr(foreseen, field) == getattr(actual, field)
    assert foreseen.kernel == actual.kernel or not op.startswith("conv")
    result, tried = recorded(gl.try_gpu, function, *arrays, *others)
    if route.ordinals:
        np.testing.assert_array_equal(result, expected)
    else:
        assert (result, tried.route, tried.reason) == (None, "none", "mode_cpu")


def test_explain_and_try_gpu_take_a_layer(route):
    x, weight = exact(30, 3), exact(3, 4, seed=1)
    with nn.Linear(weight, activation="relu") as layer:
        foreseen, result = gl.explain(layer, x.shape), gl.try_gpu(layer, x)
    assert (foreseen.op, foreseen.shape, foreseen.resident) == ("linear", ((30, 3), (3, 4)), (False, True))
    assert foreseen.bytes_in == (x.nbytes if route.ordinals else 0)
    np.testing.assert_equal(result, np.maximum(x @ weight, 0) if route.ordinals else None)


@each_operation
def test_each_has_a_threshold_that_follows_gemms(op):
    function, arrays, others = CALLS[op]
    with gl.testing.simulated_devices():
        for fields, taken in (({}, "gpu"), ({f"{op}_min_flops": 1e9}, "cpu")):
            with gl.policy_context(gemm_min_flops=0, **fields):
                assert recorded(function, *arrays, *others)[1].route == taken


@each_operation
def test_mode_gpu_raises_without_a_device(op):
    function, arrays, others = CALLS[op]
    with gl.testing.simulated_devices(0), gl.policy_context(mode="gpu"), pytest.raises(gl.DeviceError, match=op):
        function(*arrays, *others)


@pytest.mark.parametrize("op", [op for op in CALLS if op != "gather_gemm"])
def test_a_tiny_call_is_planned_once_and_reads_its_new_values(op, monkeypatch):
    function, (first, *arrays), others = CALLS[op]
    with gl.policy_context(mode="cpu"):
        expected = function(-first, *arrays, *others)
    planned = recorded(function, first, *arrays, *others)[1]
    monkeypatch.setattr(plan, "route", lambda *_: pytest.fail("planned again"))
    result, record = recorded(function, -first, *arrays, *others)
    assert (record.op, record.route, record.reason, record.kernel) == (op, "cpu", "below_threshold", planned.kernel)
    np.testing.assert_array_equal(result, expected, strict=True)


def test_a_remembered_call_notices_every_change_of_its_settings():
    x, weight, row = exact(9, 4), exact(4, 4, seed=1), exact(4, seed=2)
    changes = [{"bias": 1}, {"scale": 1}, {"scale": 2}, {"bias": row}, {"scale": row}, {"clip": np.array([0, 1])}]
    for options in 2 * [*changes, {"clip": np.array([0, 0])}, {"bias": row, "scale": -row}, {"activation": "relu"}]:
        np.testing.assert_array_equal(nn.linear(x, weight, **options), reference.finished(x @ weight, **options))
    with pytest.raises(TypeError, match="not True"):
        nn.linear(x, weight, True)
    for options in 2 * [{}, {"flip": True}, {"stride": np.array([2])}, {"stride": np.array([3])}]:
        np.testing.assert_array_equal(nn.conv(X, W, **options), reference.conv(X, W, **options))


def test_a_tuple_is_an_array_wherever_a_list_is():
    x, row = exact(3, 2), (1.0, 2.0)
    for _ in range(2):
        np.testing.assert_array_equal(nn.linear(x, np.eye(2), row), x + row)
        np.testing.assert_array_equal(nn.linear(x, np.eye(2), scale=row), x * row)
        np.testing.assert_array_equal(nn.linear(x, (row, row)), x @ [row, row])
        np.testing.assert_array_equal(nn.conv(X, W, bias=2 * row), reference.conv(X, W) + np.c_[[*row, *row]])


@pytest.mark.parametrize("x", [2.0, (1.0, 2.0, 3.0)])
def test_a_refusal_records_both_factors(x):
    with gl.diagnostics.capture() as records, pytest.raises(ValueError, match="shape"):
        nn.linear(x, np.eye(2))
    assert len(records[0].shape) == 2


@pytest.mark.parametrize("function", [gl.matmul, nn.linear])
def test_a_remembered_call_records_its_own_layouts(function):
    arrays = {"C": exact(4, 3), "F": exact(3, 4).T, "strided": exact(4, 6)[:, ::2]}
    for layout in 2 * [*arrays]:
        assert recorded(function, arrays[layout], np.eye(3))[1].layouts == (layout, "C")


def test_offsets_are_checked_in_every_call():
    function, (a, data, rows, columns), _ = CALLS["gather_gemm"]
    function(a, data, rows, columns)
    with pytest.raises(IndexError, match="outside data"):
        function(a, data, rows, columns + 9)


def test_the_log_opens_in_report_and_tune(tmp_path, capsys):
    log = tmp_path / "calls.jsonl"
    with gl.policy_context(log=str(log)):
        gl.gram(exact(6, 3))
        for function, arrays, others in CALLS.values():
            function(*arrays, *others)
    assert {json.loads(line)["file"] for line in log.read_text().splitlines()} == {__file__}
    assert main(["report", str(log), "--html", str(tmp_path / "report.html")]) == 0
    assert main(["tune", str(log)]) == 0
    assert "6 calls in" in capsys.readouterr().out
    for name in CALLS:
        assert name in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_core_does_not_import_nn():
    program = "import sys, gpu_linalg as gl; gl.gram([[1.0]]); sys.exit('gpu_linalg.nn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
