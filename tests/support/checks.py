"""One call, held to the whole contract: value, type, record and untouched inputs."""

import numpy as np
import pytest

import gpu_linalg as gl
from tests.support.oracle import assert_agrees, expect
from tests.support.routes import recorded


def _plain(operand):
    """A contiguous copy, in native byte order."""
    array = np.asarray(operand)
    return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")


def cpu_reasons(arrays, expected):
    """Why this call may not use a GPU; nothing if it may."""
    is_product = expected.op in ("gemm", "gemv", "batched_gemm", "xtwx", "xtwy")
    unsupported = [] if expected.value.dtype.char in ("dfe" if is_product else "d") else ["unsupported_type"]
    return unsupported + (["empty"] if any(array.size == 0 for array in arrays) else [])


def check(route, function, *operands, values=None, reason=None, out=None, **options):
    """Runs `function` on `route` and compares it with the oracle. Returns the record.

    `values` are the operands as plain arrays, for those that NumPy cannot convert. `reason` is why the call must stay
    on the CPU, where the values alone do not show it.
    """
    arrays = [_plain(value) for value in (operands if values is None else values)]
    expected = expect(function, *arrays, **options)
    if out is not None:
        options["out"] = out
    with route.limited(sum(array.nbytes for array in arrays), expected.indivisible_bytes):
        result, record = recorded(function, *operands, **options)

    route.assert_took(record, expected.op, [reason] if reason else cpu_reasons(arrays, expected))
    assert record.dtype == expected.value.dtype.name
    if out is None:
        assert type(result) is type(expected.value)
    else:
        assert result is out
        result = out.numpy() if isinstance(out, gl.Resident) else out
        expected = _cast(expected, result.dtype)
    assert_agrees(result, expected)
    if function is gl.gram:
        assert np.array_equal(result, result.T, equal_nan=True), "not exactly symmetric"
    if not options.get("overwrite_b"):
        _assert_untouched(operands, arrays, result, out)
    return record


def _cast(expected, dtype):
    """What an `out` of another type must hold: the result, rounded once more."""
    if dtype == expected.value.dtype:
        return expected
    last_place = np.finfo(dtype).eps * np.abs(expected.value) if dtype.kind in "fc" else 0.0
    return expected._replace(value=np.asarray(expected.value).astype(dtype), bound=expected.bound + last_place)


def _assert_untouched(operands, before, result, out):
    for operand, original in zip(operands, before, strict=True):
        if not isinstance(operand, np.ndarray):
            continue
        if np.may_share_memory(operand, result):
            assert out is not None, "the result is a view of an input"
        else:
            assert np.array_equal(_plain(operand), original, equal_nan=True), "an input was changed"


def check_refused(error, function, *operands, match=None, **options):
    """Asserts that the call raises `error` and leaves one record that says so. Returns the message."""
    with gl.diagnostics.capture() as records, pytest.raises(error, match=match) as caught:
        function(*operands, **options)
    assert [(record.route, record.reason, record.devices) for record in records] == [("none", "invalid_input", ())]
    assert records[0].error
    ops = {
        "elementwise": ["map"],
        "reduced": ["reduce"],
        "gram": ["xtwx"],
        "crossprod": ["xtwy"],
        "solve_triangular": ["trsm"],
        "cholesky": ["potrf"],
        "cho_solve": ["potrs"],
        "quadratic_diag": ["quadratic_diag"],
        "linear": ["linear"],
        "gather_matmul": ["gather_gemm"],
        "conv": ["conv"],
        "conv_backward_data": ["conv_backward_data"],
        "conv_backward_filter": ["conv_backward_filter"],
    }
    assert records[0].op in ops.get(function.__name__, ["gemm", "gemv", "batched_gemm"])
    return str(caught.value)
