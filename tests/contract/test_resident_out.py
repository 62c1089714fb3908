"""Results that stay on the devices: zeros, empty, synchronize, and a Resident as `out`."""

from contextlib import ExitStack

import numpy as np
import pytest

import gpu_linalg as gl
from tests.support import oracle
from tests.support.checks import check, check_refused
from tests.support.routes import ONE_SIMULATED, recorded
from tests.support.samples import dominant, normal, over_forms_and_factors

pytestmark = pytest.mark.usefixtures("one_limit")


@pytest.mark.parametrize("shape", [5, (5,), (40, 3), (2, 3, 4), (0, 3), ()], ids=str)
def test_zeros_and_empty_are_shaped_like_numpys(route, shape):
    for options in ({}, {"dtype": np.float32}):
        expected = np.zeros(shape, **options)
        with gl.zeros(shape, **options) as zeros, gl.empty(shape, **options) as empty:
            np.testing.assert_array_equal(zeros.numpy(), expected, strict=True)
            assert (empty.shape, empty.dtype) == (expected.shape, expected.dtype)


def test_a_negative_size_is_refused(route):
    for make in (gl.zeros, gl.empty):
        with pytest.raises(ValueError, match=r"negative|-1"):
            make((3, -1))


def test_zeros_as_an_operand(route):
    with gl.zeros((30, 4)) as zeros:
        check(route, gl.matmul, zeros, normal(4, 3), values=[np.zeros((30, 4)), normal(4, 3)])


@over_forms_and_factors
def test_it_is_overwritten_each_time(route, form):
    values = form.operands()
    shape = oracle.expect(form.function, *values).value.shape
    for make in (gl.empty, lambda shape: gl.resident(np.full(shape, np.nan), copy=True)):
        with make(shape) as out:
            check(route, form.function, *values, out=out)
            check(route, form.function, *(2 * value for value in values), out=out)


@over_forms_and_factors
def test_with_every_operand_resident(route, form):
    values = form.operands()
    with ExitStack() as stack, gl.zeros(oracle.expect(form.function, *values).value.shape) as out:
        held = [stack.enter_context(gl.resident(value)) for value in values]
        check(route, form.function, *held, values=values, out=out)


def test_a_result_feeds_the_next_call_without_being_read(route):
    # Whole numbers keep the intermediate results exact.
    x, beta = np.rint(3 * normal(200, 6)), np.rint(3 * normal(6))
    with gl.resident(x) as held, gl.empty(200) as eta, gl.empty((6, 6)) as hessian:
        route.assert_took(recorded(gl.matmul, held, beta, out=eta)[1], "gemv")
        route.assert_took(recorded(gl.gram, held, eta, out=hessian)[1], "xtwx")
        expected = oracle.gram(x, x @ beta).value
        check(route, gl.matmul, held, hessian, values=[x, expected])
        check(route, gl.solve_triangular, dominant(6, 6), hessian, values=[dominant(6, 6), expected])
        check(route, gl.solve_triangular, hessian, beta, values=[expected, beta])


def test_a_singular_result_is_refused_as_a_factor(route):
    with gl.resident(np.eye(3), copy=True) as factor:
        route.assert_took(recorded(gl.gram, np.diag([1.0, 2.0, 0.0]), out=factor)[1], "xtwx")
        check_refused(np.linalg.LinAlgError, gl.solve_triangular, factor, normal(3))


def test_it_may_be_an_operand_too(route):
    a = normal(14, 14)
    with gl.resident(a, copy=True) as held:
        check(route, gl.matmul, held, held, values=[a, a], out=held)
        check(route, gl.gram, held, values=[held.numpy()], out=held)
        check(route, gl.matmul, held.T, a, values=[held.numpy().T, a], out=held)


def test_the_cpu_and_the_devices_see_each_others_writes(route):
    a, b = normal(30, 5), normal(5, 4)
    with gl.zeros((30, 4)) as out:
        route.assert_took(recorded(gl.matmul, a, b, out=out)[1], "gemm")
        with gl.policy_context(mode="cpu"):
            result = gl.matmul(out, np.eye(4))
            gl.matmul(a, 2 * b, out=out)
        oracle.assert_agrees(result, oracle.matmul(a, b))
        check(route, gl.gram, out, values=[out.numpy()])
        oracle.assert_agrees(out.numpy(), oracle.matmul(a, 2 * b))
        check(route, gl.matmul, np.ones((30, 0)), np.ones((0, 4)), out=out)


def test_inputs_may_be_overwritten_as_soon_as_the_call_returns(route):
    a, b = normal(300, 40), normal(40, 30)
    expected = oracle.matmul(a, b)
    with gl.empty((300, 30)) as out:
        _, record = recorded(gl.matmul, a, b, out=out)
        a[...] = b[...] = np.nan
        assert gl.synchronize() is None
        oracle.assert_agrees(out.numpy(), expected)
    route.assert_took(record, "gemm")


def test_an_earlier_read_is_not_changed_by_a_later_write(route):
    with gl.zeros((4, 4)) as out:
        before = out.numpy()
        check(route, gl.gram, normal(30, 4), out=out)
    assert not before.any()


def test_of_another_type_it_gets_the_rounded_result(route):
    with gl.zeros((4, 4), np.float32) as out:
        check(route, gl.gram, normal(30, 4), out=out)


def test_an_unfit_one_is_refused(route):
    x, borrowed = normal(30, 4), np.ones((4, 4))
    with gl.zeros((4, 4)) as closed:
        pass
    check_refused(ValueError, gl.gram, x, out=closed, match="closed")
    for error, out in [
        (ValueError, gl.resident(borrowed)),
        (ValueError, gl.zeros((4, 5))),
        (TypeError, gl.zeros((4, 4), np.int64)),
    ]:
        with out:
            check_refused(error, gl.gram, x, out=out)
    assert (borrowed == 1).all()


def test_on_one_device_a_warm_call_moves_nothing_and_keeps_no_memory():
    x, weights = normal(500, 8), normal(500)
    with (
        ONE_SIMULATED.active() as (device,),
        gl.resident(x) as held,
        gl.resident(weights) as held_weights,
        gl.empty((8, 8)) as out,
    ):
        allocated = []
        for _ in range(4):
            record = check(ONE_SIMULATED, gl.gram, held, held_weights, values=[x, weights], out=out)
            allocated.append(device.allocated)
        assert (record.bytes_in, record.bytes_out) == (0, 0)
        assert len(set(allocated)) == 1
