"""explain foretells the route, try_gpu obeys it, and thresholds decide it."""

import numpy as np
import pytest

import gpu_linalg as gl
from tests.support.checks import check
from tests.support.oracle import assert_agrees, expect
from tests.support.routes import ONE_SIMULATED, recorded
from tests.support.samples import normal, over_forms


def explained(function, *args, **kwargs):
    with gl.diagnostics.capture() as records:
        plan = gl.explain(function, *args, **kwargs)
    assert records == []
    assert isinstance(plan, gl.diagnostics.Record)
    return plan


def decision(record):
    return record.op, record.shape, record.dtype, record.route, record.reason, record.flops


@over_forms()
def test_explain_agrees_with_the_call(route, form):
    operands = form.operands()
    from_shapes, from_arrays = explained(form.function, *form.shapes), explained(form.function, *operands)
    record = check(route, form.function, *operands)
    assert decision(from_shapes) == decision(from_arrays) == decision(record)
    assert from_shapes.detail


def test_explain_knows_what_stays_on_the_cpu(route):
    for x in (np.ones((4, 3), np.float32), np.ones((0, 3))):
        assert decision(explained(gl.gram, x)) == decision(check(route, gl.gram, x))


def test_explain_does_no_work(route):
    out = np.ones((3, 3))
    assert explained(gl.gram, normal(9, 3), weights=(9,), out=out).shape == ((9, 3), (9,))
    assert (out == 1).all()
    assert explained(gl.gram, (10**12, 8)).flops == 2 * 10**12 * 8**2


def test_explain_names_shapes_that_disagree(route):
    with pytest.raises(ValueError, match=r"\(3, 4\).*\(5, 2\)"):
        gl.explain(gl.matmul, (3, 4), (5, 2))


@pytest.mark.parametrize("name", ["explain", "try_gpu"])
def test_a_foreign_function_is_refused(name):
    with pytest.raises((TypeError, ValueError), match="dot"):
        getattr(gl, name)(np.dot, np.ones((2, 2)), np.ones((2, 2)))


@over_forms()
def test_try_gpu_gives_the_result_only_from_a_gpu(route, form):
    operands = form.operands()
    expected = expect(form.function, *operands)
    result, record = recorded(gl.try_gpu, form.function, *operands)
    if route.ordinals:
        route.assert_took(record, expected.op)
        assert_agrees(result, expected)
    else:
        assert result is None
        assert (record.op, record.route, record.reason, record.devices) == (expected.op, "none", "mode_cpu", ())


@pytest.mark.parametrize(
    ("x", "reason"), [(np.ones((4, 3), np.complex64), "unsupported_type"), (np.ones((0, 3)), "empty")]
)
def test_a_declined_try_gpu_does_no_work(route, x, reason):
    out = np.full((3, 3), 7.0, x.dtype)
    result, record = recorded(gl.try_gpu, gl.gram, x, out=out)
    assert result is None
    assert (record.route, record.reason, record.error, record.bytes_in) == ("none", reason, None, 0)
    assert (out == 7).all()


def test_try_gpu_raises_for_bad_shapes_on_every_route(route):
    with gl.diagnostics.capture() as records, pytest.raises(ValueError, match=r"\(3, 4\).*\(5, 2\)"):
        gl.try_gpu(gl.matmul, np.ones((3, 4)), np.ones((5, 2)))
    assert [(record.route, record.reason) for record in records] == [("none", "invalid_input")]


@over_forms()
def test_a_threshold_is_met_at_exactly_its_value(route, form):
    operands = form.operands()
    expected, flops = expect(form.function, *operands), explained(form.function, *operands).flops
    outcomes = {flops + 1: ("cpu", "below_threshold")}
    if route.ordinals:
        outcomes[flops] = ("gpu", "above_threshold")
    for threshold, outcome in outcomes.items():
        with gl.policy_context(mode="auto", **{f"{expected.op}_min_flops": threshold}):
            plan = explained(form.function, *operands)
            result, record = recorded(form.function, *operands)
            tried = gl.try_gpu(form.function, *operands)
        assert (record.route, record.reason) == (plan.route, plan.reason) == outcome
        assert (tried is None) == (record.route == "cpu")
        assert_agrees(result, expected)


@pytest.mark.parametrize(("min_rows", "expected"), [(50, "gpu"), (51, "cpu")])
def test_weighted_products_must_pass_the_row_threshold_too(min_rows, expected):
    x = normal(50, 4)
    with ONE_SIMULATED.active(), gl.policy_context(mode="auto", gemm_min_flops=0, xtwx_min_rows=min_rows):
        assert recorded(gl.gram, x)[1].route == expected
        assert recorded(gl.crossprod, x, x)[1].route == expected
        assert recorded(gl.matmul, x.T, x)[1].route == "gpu"


def test_numbers_decide_for_resident_operands_too():
    with ONE_SIMULATED.active(), gl.resident(normal(50, 4)) as held:
        with gl.policy_context(mode="auto", gemm_min_flops=10**9):
            ONE_SIMULATED.assert_took(recorded(gl.gram, held)[1], "xtwx", ["below_threshold"])
        with gl.policy_context(gemm_min_flops=10**9):
            ONE_SIMULATED.assert_took(recorded(gl.gram, held)[1], "xtwx")


@over_forms()
def test_small_calls_stay_on_the_cpu_by_default(form):
    operands = form.operands()
    expected = expect(form.function, *operands)
    result, record = recorded(form.function, *operands)
    assert (record.op, record.route, record.devices) == (expected.op, "cpu", ())
    assert_agrees(result, expected)
