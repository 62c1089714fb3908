"""A repeated call follows the plan of the one before, and notices whatever has changed since."""

import dataclasses
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

import gpu_linalg as gl
from gpu_linalg._plan import plan
from gpu_linalg._run import entry
from tests.robustness.cases import STYLES, cases, name_of
from tests.robustness.helpers import values_of, whole, whole_weights
from tests.support.routes import over_routes, recorded

X, W, B = whole(120, 8), whole_weights(120), whole(8)
PAIRS = [
    (case, style) for case in cases(rows=96) for style in STYLES if style.suits(case) and style.out != "overlapping"
]

pytestmark = over_routes(lambda route: not route.tight)


def forbid(monkeypatch, module, name):
    monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail(f"{name} was called again"))


def warm(function, *operands, **options):
    return [recorded(function, *operands, **options)[1] for _ in range(3)][-1]


@pytest.mark.parametrize(("case", "style"), PAIRS, ids=name_of)
def test_a_repeated_call_is_not_planned_again_and_leaves_a_true_record(route, case, style, monkeypatch):
    with ExitStack() as stack:
        operands, options = style.arguments(case, stack)
        warm(case.function, *operands, **options)
        with monkeypatch.context() as patch:
            forbid(patch, plan, "route")
            result, repeated = recorded(case.function, *operands, **options)
        with gl.policy_context():  # a new policy, and so a new plan
            planned = recorded(case.function, *operands, **options)[1]
        assert_array_equal(values_of(result), case.expected)
    route.assert_took(repeated, planned.op)
    assert dataclasses.replace(repeated, elapsed=0) == dataclasses.replace(planned, elapsed=0)


def test_a_replay_reads_new_values_and_returns_new_arrays(route, monkeypatch):
    with gl.resident(X) as x, gl.zeros(len(X)) as eta:
        for _ in range(3):
            gl.gram(x, gl.matmul(x, B, out=eta))
            x.T @ eta
        forbid(monkeypatch, entry, "run")
        results = [(gl.gram(x, gl.matmul(x, k * B, out=eta)), x.T @ eta) for k in range(4)]
    for k, (gram, score) in enumerate(results):
        assert_array_equal(gram, X.T * (k * X @ B) @ X)
        assert_array_equal(score, k * X.T @ X @ B)


def test_a_longer_call_is_replayed_on_the_host_until_its_threads_change(route, monkeypatch):
    x = whole(400, 50)
    with gl.policy_context(mode="cpu"):
        monkeypatch.setattr(plan.is_short, "__defaults__", (0.0,))  # whatever this machine's speed
        warm(gl.gram, x)
        with monkeypatch.context() as patch:
            forbid(patch, entry, "run")
            assert_array_equal(gl.gram(2 * x), 4 * x.T @ x)
        with threadpool_limits(1):
            assert recorded(gl.gram, x)[1].machine.cpu_threads == 1


def test_arrays_of_one_kind_share_a_plan_and_keep_their_own_values(route, monkeypatch):
    with ExitStack() as stack:
        held = [stack.enter_context(gl.resident(k * X)) for k in range(4)]
        warm(gl.gram, held[0], W)
        forbid(monkeypatch, entry, "run")
        for k in (1, 2, 3, 1):
            assert_array_equal(gl.gram(held[k], W), k * k * X.T * W @ X)


def test_a_replay_that_moves_nothing_tells_its_arrays_apart(route):
    with ExitStack() as stack:
        for generation in range(2):
            held = [stack.enter_context(gl.resident((k + generation) * X)) for k in range(3)]
            outs = [stack.enter_context(gl.empty((8, 8))) for _ in range(2)]
            for k, j in 4 * [(0, 0), (1, 0), (1, 1), (2, 1), (2, 0)]:
                gl.gram(held[k], out=outs[j])
                gl.gram(held[k], out=outs[j])
                assert_array_equal(outs[j].numpy(), (k + generation) ** 2 * X.T @ X)
            stack.close()


def test_converted_operands_are_planned_once(route, monkeypatch):
    gl.gram(X.tolist(), W)
    forbid(monkeypatch, plan, "route")
    result, record = recorded(gl.gram, (2 * X).tolist(), W)
    route.assert_took(record, "xtwx")
    assert_array_equal(result, 4 * X.T * W @ X)


def test_explain_reads_the_plan_that_the_call_then_runs(route, monkeypatch):
    with gl.resident(X) as x, gl.zeros(len(X)) as eta:
        warm(gl.matmul, x, B, out=eta)
        foreseen = gl.explain(gl.matmul, x, B, out=eta)
        forbid(monkeypatch, plan, "route")
        assert gl.explain(gl.matmul, x, B, out=eta) == foreseen
        record = recorded(gl.matmul, x, B, out=eta)[1]
    for field in ("route", "reason", "devices", "stripes", "bytes_in", "bytes_out", "work"):
        assert getattr(foreseen, field) == getattr(record, field), field


def test_a_warm_call_is_refused_whatever_a_first_one_would_be(route):
    warm(gl.crossprod, X, W)
    with pytest.raises(ValueError, match="y"):
        gl.crossprod(X, None, W)
    triangle = np.triu(whole(8, 8), 1) + np.eye(8)
    warm(gl.solve_triangular, triangle, B, 1)
    with pytest.raises(ValueError, match="NaN"):
        gl.solve_triangular(triangle, B * np.nan, 1)
    out = np.zeros(len(X))
    warm(gl.matmul, X, B, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        gl.matmul(X, -B, out=out)
    assert_array_equal(out, X @ B)
    with gl.resident(X) as x:
        warm(gl.gram, x)
    with pytest.raises(ValueError, match="closed"):
        gl.gram(x)


def test_an_out_that_now_overlaps_an_operand(route):
    a, b = whole(12, 12), whole(12, 12, seed=1)
    warm(gl.matmul, a, b, out=np.empty_like(a))
    copy = b.copy()
    assert_array_equal(gl.matmul(a, copy, out=copy), a @ b)
    with gl.resident(b, copy=True) as first, gl.resident(b, copy=True) as second:
        for _ in range(3):
            gl.matmul(np.eye(12), first, out=second)
            gl.matmul(np.eye(12), second, out=first)
        assert_array_equal(gl.matmul(a, first, out=first).numpy(), a @ b)


def test_a_result_on_a_device_reaches_a_warm_call_on_the_host(route):
    with gl.zeros(len(X)) as eta:
        for k in range(4):
            gl.matmul(X, k * B, out=eta)
            with gl.policy_context(mode="cpu"):
                assert [gl.matmul(eta, W) for _ in range(3)] == 3 * [k * X @ B @ W]
