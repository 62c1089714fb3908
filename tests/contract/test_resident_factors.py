"""A factor that stays on its device, and operands that are checked where they lie."""

from contextlib import ExitStack

import numpy as np
import pytest
from numpy.linalg import LinAlgError

import gpu_linalg as gl
from tests.support.checks import check, check_refused
from tests.support.layouts import WRITEABLE_LAYOUTS, c_order, transposed
from tests.support.routes import over_routes, recorded
from tests.support.samples import cho_solve, definite, dominant, normal

both_triangles = pytest.mark.parametrize("lower", [False, True], ids=["upper", "lower"])


@both_triangles
@pytest.mark.parametrize("shape", [(1, 1), (70, 70), (270, 270), (5, 6, 6), (2, 3, 66, 66)], ids=str)
def test_a_factor_lands_in_any_out(route, shape, lower):
    a = definite(*shape)
    for layout in WRITEABLE_LAYOUTS:
        check(route, gl.cholesky, a, lower=lower, out=layout(np.full(shape, np.nan)))
    for layout in (c_order, transposed):
        limit = route.limited(a.nbytes, 8 * shape[-1] * (3 * shape[-1] + 8))
        with limit, gl.resident(layout(np.full(shape, np.nan)), copy=True) as out:
            check(route, gl.cholesky, a, lower=lower, out=out)
            if a.ndim == 2:
                check(route, gl.cholesky, a, lower=lower, out=out.T)


@both_triangles
@over_routes(lambda route: not route.tight)
def test_a_resident_operand_may_be_its_own_out(route, lower):
    a, b = definite(70, 70), normal(70, 50)
    with gl.resident(a, copy=True) as factor, gl.resident(b, copy=True) as sides:
        check(route, gl.cholesky, factor, values=[a], lower=lower, out=factor)
        for solve in (cho_solve, gl.solve_triangular):
            check(route, solve, factor, sides, values=[factor.numpy(), sides.numpy()], lower=lower, out=sides)


@pytest.mark.parametrize("hold", [np.array, lambda a: gl.resident(a, copy=True)], ids=["array", "resident"])
def test_a_matrix_that_has_no_factor_survives_being_its_own_out(route, hold):
    a = definite(300, 300)
    a[250, 250] = -1.0
    held = hold(a)
    with pytest.raises(LinAlgError, match="order 251"):
        gl.cholesky(held, out=held)
    np.testing.assert_array_equal(held, a)
    if isinstance(held, gl.Resident):
        held.close()


def test_an_out_can_be_used_again_after_a_failure(route):
    with gl.zeros((90, 90)) as out:
        with pytest.raises(LinAlgError):
            gl.cholesky(-np.eye(90), out=out)
        check(route, gl.cholesky, definite(90, 90), out=out)


def test_out_through_cho_factor_try_gpu_and_explain(route):
    a, b, factor, solution = definite(9, 9), normal(9, 4), np.empty((9, 9)), np.empty((9, 4))
    (filled, lower), record = recorded(gl.cho_factor, a, True, out=factor)
    route.assert_took(record, "potrf")
    assert (filled is factor, lower) == (True, True)
    expected = np.linalg.cholesky(a)
    np.testing.assert_allclose(factor, expected, atol=1e-14)
    for function, args, out, value in (
        (gl.cholesky, (a, True), factor, expected),
        (gl.cho_factor, (a, True), factor, expected),
        (gl.cho_solve, ((expected, True), b), solution, np.linalg.solve(a, b)),
        (gl.cho_solve, ([expected, True], b), solution, np.linalg.solve(a, b)),
        (gl.solve_triangular, (expected.T, b), solution, np.linalg.solve(expected.T, b)),
    ):
        out.fill(np.nan)
        assert gl.explain(function, *args, out=out.shape).route == record.route
        with pytest.raises(ValueError, match="out has shape"):
            gl.explain(function, *args, out=(2,))
        tried = gl.try_gpu(function, *args, out=out)
        assert (tried is None) == np.isnan(out).all() == (not route.ordinals)
        result = function(*args, out=out) if tried is None else tried
        assert (result[0] if function is gl.cho_factor else result) is out
        np.testing.assert_allclose(out, value, atol=1e-14)


@both_triangles
@over_routes(lambda route: len(route.ordinals) == 1 and not route.tight)
def test_a_newton_step_moves_no_square(route, lower):
    x, weights, b = normal(400, 60), normal(400) ** 2, normal(60)
    with gl.resident(x) as held, gl.empty((60, 60)) as hessian, gl.empty((60, 60)) as factor:
        for scale in (1, 2, 3):
            with gl.diagnostics.capture() as records:
                gl.gram(held, scale * weights, out=hessian)
                gl.cholesky(hessian, lower, out=factor)
                step = gl.cho_solve((factor, lower), b)
                half = gl.solve_triangular(factor, b, lower=lower)
            moved = [(record.route, record.bytes_in, record.bytes_out) for record in records]
            assert moved == [("gpu", weights.nbytes, 0), ("gpu", 0, 0), *[("gpu", b.nbytes, b.nbytes)] * 2]
            np.testing.assert_allclose(x.T * (scale * weights) @ x @ step, b, atol=1e-12)
            np.testing.assert_allclose(factor.numpy() @ half, b, atol=1e-12)


def only_on_devices(stack, values):
    """The result of a call, so that the host has no copy."""
    out = stack.enter_context(gl.resident(np.zeros_like(values), copy=True))
    gl.matmul(values[..., None], np.ones(1, values.dtype), out=out)
    return out


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("shape", [(70, 70), (7, 9, 9)], ids=str)
def test_values_on_a_device_get_the_hosts_errors(route, shape, dtype):
    b = normal(shape[-1], 3)
    for value, place in ((np.nan, 0), (np.inf, -1), (-np.inf, shape[-1] + 3), (0.0, 0), (-0.0, -1)):
        a = dominant(*shape).astype(dtype)
        a.flat[place] = value
        error = LinAlgError if value == 0 else ValueError
        calls = [(gl.solve_triangular, b), *([] if value == 0 else [(cho_solve, b), (gl.cholesky,)])]
        for function, *rest in calls:
            with ExitStack() as stack:
                message = check_refused(error, function, only_on_devices(stack, a), *rest)
            with gl.policy_context(mode="cpu"):
                assert message == check_refused(error, function, a, *rest)


@over_routes(lambda route: route.ordinals and not route.tight)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_sound_values_on_a_device_stay_there(route, dtype):
    """Zeros beside the diagonal, the smallest number on it and the largest above it are all sound."""
    a = np.broadcast_to(np.eye(9, dtype=dtype), (30, 9, 9)).copy()
    a[3, 0, 0], a[4, 0, 8] = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
    with ExitStack() as stack:
        result, record = recorded(gl.solve_triangular, only_on_devices(stack, a), np.zeros(9))
    route.assert_took(record, "trsm")
    assert record.bytes_out == result.nbytes
