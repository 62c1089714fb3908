"""float32 and float16 on every route: their own size on the link, sums in float32, and promotion on the device."""

from contextlib import ExitStack

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._backends.simulated.device import Simulator
from gpu_linalg._backends.simulated.routines import SimulatedRoutines
from tests.support.checks import check
from tests.support.layouts import LAYOUTS
from tests.support.routes import over_routes, recorded
from tests.support.samples import each_replaced, normal, over_forms

over_products = over_forms(lambda form: form.function_name in ("matmul", "gram", "crossprod"))
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float16])
on_one_device = over_routes(lambda route: len(route.ordinals) == 1 and not route.tight)


@each_type
@over_products
def test_every_layout(route, form, dtype):
    for layout in LAYOUTS:
        check(route, form.function, *[layout(operand.astype(dtype)) for operand in form.operands()])


@each_type
@over_products
def test_resident_operands_into_a_resident_out(route, one_limit, form, dtype):
    values = [operand.astype(dtype) for operand in form.operands()]
    with ExitStack() as stack:
        handles = [stack.enter_context(gl.resident(value)) for value in values]
        out = stack.enter_context(gl.empty(np.shape(form.function(*values)), dtype))
        for _ in range(2):
            check(route, form.function, *handles, values=values, out=out)


@over_products
@pytest.mark.parametrize(
    ("held", "other"),
    [(np.float32, np.float64), (np.float16, np.float32), (np.float16, np.float64), (bool, np.float16)],
)
def test_a_resident_of_a_narrower_type_is_promoted(route, one_limit, form, held, other):
    operands = [operand.astype(other) for operand in form.operands()]
    for values in each_replaced(operands, lambda operand: operand.astype(held)):
        with ExitStack() as stack:
            given = [stack.enter_context(gl.resident(value)) if value.dtype == held else value for value in values]
            check(route, form.function, *given, values=values)


@on_one_device
@each_type
@pytest.mark.parametrize("order", "CF")
def test_promotion_moves_no_resident_rows(route, dtype, order):
    x, weights = normal(30_000, 12).astype(dtype, order=order), normal(30_000)
    with gl.resident(x) as held:
        assert check(route, gl.gram, held, weights, values=[x, weights]).bytes_in == weights.nbytes
        assert check(route, gl.matmul, held.T, weights, values=[x.T, weights]).bytes_in == weights.nbytes


@on_one_device
@each_type
def test_values_cross_the_link_in_their_own_size(route, dtype):
    a, b = normal(3000, 40).astype(dtype), normal(40, 30).astype(dtype)
    record, foreseen = check(route, gl.matmul, a, b), gl.explain(gl.matmul, a, b)
    assert (record.bytes_in, record.bytes_out) == (a.nbytes + b.nbytes, 3000 * 30 * a.itemsize)
    assert (foreseen.bytes_in, foreseen.bytes_out) == (record.bytes_in, record.bytes_out)
    assert record.work.dtype == np.dtype(dtype).name
    assert check(route, gl.gram, a, a[:, 0]).bytes_in == a.nbytes + a[:, 0].nbytes


@pytest.mark.parametrize("kept", [False, True])
def test_a_float16_sum_is_rounded_once(route, kept):
    """Each half is far past float16's range, and the total is below the last digit of either."""
    rows = 120_000
    x, y = np.full((rows, 2), 8, np.float16), np.repeat(np.float16([[1, 1], [-1, -1]]), rows // 2, axis=0)
    y[0] = 1.125
    for function, operands in ((gl.crossprod, (x, y)), (gl.matmul, (x.T, y)), (gl.crossprod, (x, x / 8, y[:, 0]))):
        with route.limited(x.nbytes + y.nbytes), gl.empty((2, 2), np.float16) as out:
            result, record = recorded(function, *operands, out=out if kept else None)
            route.assert_took(record, "gemm" if function is gl.matmul else "xtwy")
            np.testing.assert_array_equal(result.numpy() if kept else result, np.ones((2, 2), np.float16), strict=True)


@pytest.mark.parametrize("rows", [2, 40_000])
def test_weighted_float16_rows_keep_their_range(route, rows):
    x, y, weights = np.zeros((3, rows, 2), np.float16)
    x[0], y[0], weights[0] = 2**-12, 2**10, 2**10
    result, record = recorded(gl.crossprod, x, y, weights[:, 0])
    route.assert_took(record, "xtwy")
    assert (result == 256).all()


def test_float16_overflows_quietly(route):
    result, record = recorded(gl.gram, np.full((5000, 3), 300, np.float16))
    route.assert_took(record, "xtwx")
    assert np.isposinf(result).all()


@over_routes(lambda route: not route.tight)
def test_float32_keeps_all_its_digits(route):
    """TF32 would round each entry to 1."""
    x = np.full((1024, 1024), 1 + 2**-13, np.float32)
    for function, operands in ((gl.matmul, (x, np.eye(1024, dtype=np.float32))), (gl.gram, (x[:64],))):
        result, record = recorded(function, *operands)
        assert record.route == ("gpu" if route.ordinals else "cpu")
        np.testing.assert_allclose(result, x if function is gl.matmul else 64 * x**2, rtol=1e-5)


@over_routes(lambda route: route.ordinals)
@each_type
@over_products
def test_verification_allows_for_the_type(route, form, dtype):
    with gl.policy_context(verify=1):
        for size in (1, 1e-3, 200):
            operands = [(size * operand).astype(dtype) for operand in form.operands()]
            with route.limited(sum(operand.nbytes for operand in operands), 1024):
                assert recorded(form.function, *operands)[1].route == "gpu"


@each_type
@pytest.mark.parametrize("wrong", [3.0, np.inf, np.nan])
def test_verification_still_catches_a_wrong_entry(dtype, wrong, monkeypatch):
    right = SimulatedRoutines.gemm

    def gemm(routines, m, n, k, a, b, c, add, count):
        right(routines, m, n, k, a, b, c, add, count)
        routines.queue(lambda: np.add.at(routines.memory.vector(c.address, 1, 1, c.dtype), 0, wrong))

    monkeypatch.setattr(SimulatedRoutines, "gemm", gemm)
    a, b = normal(50, 30).astype(dtype), normal(30, 20).astype(dtype)
    with gl.testing.simulated_devices(), gl.policy_context(gemm_min_flops=0, verify=1), pytest.warns(match="set aside"):
        assert recorded(gl.matmul, a, b)[1].reason == "verification_failed"


def test_without_the_compiler_float16_stays_on_the_cpu_and_a_resident_is_sent_again(monkeypatch):
    monkeypatch.setattr(Simulator, "lacks", lambda device, library: f"install {library}")
    monkeypatch.delattr(SimulatedRoutines, "convert")
    x, vector = normal(60, 5).astype(np.float32), normal(5)
    with gl.testing.simulated_devices(), gl.policy_context(gemm_min_flops=0, gemv_min_flops=0), gl.resident(x) as held:
        assert recorded(gl.gram, held)[1].route == "gpu"
        assert "install NVRTC" in recorded(gl.gram, x.astype(np.float16))[1].detail
        result, record = recorded(gl.matmul, held, vector)
    assert (record.route, record.bytes_in) == ("gpu", 2 * x.nbytes + vector.nbytes)
    np.testing.assert_allclose(result, x @ vector, rtol=0, atol=1e-14)
