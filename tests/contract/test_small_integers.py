"""Small integers cross the link, and lie on a card, in their own size."""

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._backends import dlpack
from gpu_linalg._backends.simulated.device import Simulator
from tests.robustness.cases import Case, Style, name_of
from tests.robustness.test_fault_sweep import sweep
from tests.support.layouts import c_order, f_order, stepped
from tests.support.routes import over_routes, recorded

N, P = 2500, 24
TYPES = ["int8", "bool", "uint8", "int16", ">i2", "int32"]
over_devices = over_routes(lambda route: route.ordinals)


def genotypes(dtype="int8", rows=N):
    return (np.random.default_rng(0).integers(3, size=(rows, P)) - (np.dtype(dtype).kind == "i")).astype(dtype)


def whole(*shape):
    return np.random.default_rng(1).integers(-4, 5, shape).astype(float)


def products(x, wide):
    """Each one's record, with the bytes of its other operands that every worker needs, and that one worker does."""
    w, beta, a = whole(len(wide)), whole(P), whole(P, P)
    for function, other, expected, shared in [
        (gl.gram, w, wide.T @ (wide * w[:, None]), False),
        (gl.crossprod, w, wide.T @ w, False),
        (gl.matmul, beta, wide @ beta, True),
        (gl.quadratic_diag, a, (wide @ a * wide).sum(axis=1), True),
    ]:
        foreseen = gl.explain(function, x, other)
        result, record = recorded(function, x, other)
        np.testing.assert_array_equal(np.asarray(result), expected, strict=True)
        assert foreseen.bytes_in == record.bytes_in
        yield record, other.nbytes * (len(record.devices) if shared else 1)


@pytest.mark.parametrize("layout", [c_order, f_order, stepped])
@pytest.mark.parametrize("dtype", TYPES)
def test_they_go_up_in_their_own_size(route, dtype, layout):
    x = layout(genotypes(dtype))
    with route.limited(8 * x.size, 16 << 10):
        for _ in range(2 if route.tight else 3):  # the last is a replay
            for record, others in products(x, x.astype(float)):
                route.assert_took(record, record.op)
                assert record.bytes_in == (x.nbytes + others if route.ordinals else 0)


@over_devices
@pytest.mark.parametrize("hold", [gl.resident, gl.asarray])
@pytest.mark.parametrize("dtype", TYPES)
def test_resident_ones_are_not_sent_again(route, dtype, hold):
    x = genotypes(dtype)
    with route.limited(20 * x.nbytes + 2000 * N), hold(x) as X:
        for record, others in products(X, x.astype(float)):
            route.assert_took(record, record.op)
            assert record.bytes_in == others
        np.testing.assert_array_equal(X.numpy(), x, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("hold", [gl.resident, gl.asarray])
def test_a_card_holds_what_it_could_not_as_floats(hold):
    x = genotypes(rows=40_000)
    with gl.testing.simulated_devices(memory=4 * x.nbytes) as [device], gl.policy_context(mode="gpu"), hold(x) as X:
        assert device.allocated == x.nbytes
        square, record = recorded(gl.gram, X)
    assert (record.bytes_in, record.stripes > 1) == (0, True)
    np.testing.assert_array_equal(square, x.T.astype(float) @ x)


@pytest.mark.slow
def test_rows_that_find_no_room_stream_in_their_own_size():
    x = genotypes(rows=40_000)
    with gl.testing.simulated_devices(memory=x.nbytes), gl.policy_context(mode="gpu"), gl.resident(x) as X:
        square, record = recorded(gl.gram, X)
        assert 0 < record.bytes_in == P * X._store.layout.rows_on_host < x.nbytes
    np.testing.assert_array_equal(square, x.T.astype(float) @ x)


@over_devices
@pytest.mark.parametrize("hold", [gl.resident, gl.asarray])
@pytest.mark.parametrize("layout", [c_order, f_order])
@pytest.mark.parametrize(("dtype", "real"), [("int8", "f8"), ("bool", "f4"), (">i2", "f4"), ("uint32", "f8")])
def test_a_vector_multiplies_resident_ones_as_they_are(route, dtype, real, layout, hold):
    x, beta, v = layout(genotypes(dtype)), whole(P).astype(real), whole(N).astype(real)
    with route.limited(20 * x.nbytes + 2000 * N), hold(x) as X:
        for operands, expected in [((X, beta), x @ beta), ((X.T, v), x.T @ v), ((v, X), v @ x)] * 3:
            result, record = recorded(gl.matmul, *operands)
            route.assert_took(record, "gemv")
            assert record.kernel == "small-integer kernel"
            np.testing.assert_array_equal(np.asarray(result), expected, strict=True)


@over_routes(lambda route: route.ordinals and not route.tight)
def test_a_view_of_them_is_read_where_it_lies(route):
    x, beta = genotypes(), whole(P // 3)
    result, record = recorded(gl.matmul, gl.asarray(x)[7:-9, 1::3], beta)
    assert record.kernel == "small-integer kernel"
    np.testing.assert_array_equal(np.asarray(result), x[7:-9, 1::3] @ beta, strict=True)


@over_routes(lambda route: route.ordinals and not route.tight)
def test_a_deterministic_product_of_them_repeats_its_bits(route):
    v = np.random.default_rng(2).standard_normal(N)
    with gl.policy_context(deterministic=True), gl.resident(genotypes()) as X:
        results, records = zip(*[recorded(gl.matmul, X.T, v) for _ in range(4)], strict=True)
    assert {record.kernel for record in records} == {"small-integer kernel"}
    assert len({result.tobytes() for result in results}) == 1
    np.testing.assert_allclose(results[0], genotypes().T @ v, rtol=0, atol=1e-11)


def test_resident_rows_and_streamed_ones_add_up():
    x, v = genotypes(rows=20_000), whole(20_000)
    with gl.testing.simulated_devices(memory=x.nbytes), gl.policy_context(mode="gpu"), gl.resident(x) as X:
        result, record = recorded(gl.matmul, X.T, v)
        assert 0 < record.bytes_in - v.nbytes < x.nbytes
    np.testing.assert_array_equal(result, x.T @ v, strict=True)


def test_a_float32_product_takes_them_too(route):
    x, beta = genotypes(), whole(P).astype(np.float32)
    result, record = recorded(gl.matmul, x, beta)
    np.testing.assert_array_equal(result, x @ beta, strict=True)
    assert record.bytes_in == (x.nbytes + beta.nbytes * len(record.devices) if route.ordinals else 0)


def test_the_router_prices_their_own_bytes():
    x = genotypes()
    with gl.testing.simulated_devices(), gl.policy_context(mode="gpu"):
        narrow, wide = gl.explain(gl.gram, x), gl.explain(gl.gram, x.astype(float))
    assert (narrow.work.upload_bytes, wide.work.upload_bytes) == (x.nbytes, 8 * x.nbytes)
    assert narrow.predicted["gpu"] < wide.predicted["gpu"]


def test_without_the_compiler_the_host_widens_them(monkeypatch):
    monkeypatch.setattr(Simulator, "lacks", lambda device, library: f"install {library}")
    x = genotypes()
    with gl.testing.simulated_devices() as [device], gl.policy_context(mode="gpu"):
        for record, others in products(x, x.astype(float)):
            assert (record.route, record.bytes_in) == ("gpu", 8 * x.size + others)
        with gl.resident(x) as X:
            assert device.allocated == 8 * x.size
            for record, others in products(X, x.astype(float)):
                assert (record.route, record.bytes_in) == ("gpu", others)
        result, record = recorded(gl.matmul, gl.asarray(x), whole(P))
        assert (record.route, record.kernel) == ("gpu", "simulated gemv")
        np.testing.assert_array_equal(np.asarray(result), x @ whole(P), strict=True)


@over_routes(lambda route: route.ordinals == (0,))
@pytest.mark.parametrize("dtype", ["int8", "bool"])
def test_they_are_exported_as_they_are(route, dtype):
    x = genotypes(dtype)
    with gl.resident(x) as X, gl.resident(x.astype(np.int64)) as wide:
        assert (dlpack.take(X, 1).dtype, dlpack.take(X, 1).shape) == (x.dtype, x.shape)
        assert np.shares_memory(np.from_dlpack(X, device="cpu", copy=False), x)
        with pytest.raises(BufferError, match="hold this int64 array as float64"):
            wide.__dlpack__()


def test_a_fit_sends_them_once():
    x = genotypes()
    with gl.testing.simulated_devices(), gl.policy_context(mode="gpu"):
        with gl.diagnostics.capture() as records:
            beta = gl.wls(x, x @ whole(P))
        assert gl.explain(gl.wls, x, np.ones(N)).bytes_in < 2 * x.nbytes
    assert {record.route for record in records if record.shape[0] == x.shape} == {"gpu"}
    np.testing.assert_allclose(beta, whole(P), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("style", [Style(False, "array"), Style(True, "fresh")], ids=name_of)
@pytest.mark.parametrize("memory", [(100_000,), (100_000, 60_000)], ids=len)
def test_each_command_fails(style, memory):
    x = genotypes(rows=700)
    sweep(Case("gemv", gl.matmul, (x, whole(P)), x @ whole(P)), style, memory)
