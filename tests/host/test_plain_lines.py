"""A product that NumPy does best is NumPy's own line, with nothing around it, and only as long as that holds."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

import gpu_linalg as gl
from gpu_linalg._backends.host import drivers, pools
from gpu_linalg._ops.cross import host as cross_host
from gpu_linalg._ops.matmul import host as matmul_host
from gpu_linalg._run import entry
from tests.policy.made_up import flat_rates
from tests.support.memory import peak_of
from tests.support.routes import HOST, recorded
from tests.support.samples import normal

N, P = 4000, 80
V, W, B = normal(N), np.abs(normal(N)), normal(P, 3)
PRODUCTS = {
    "Xβ": (lambda x: gl.matmul(x, B[:, 0]), lambda x: x @ B[:, 0]),
    "XB": (lambda x: gl.matmul(x, B), lambda x: x @ B),
    "vX": (lambda x: gl.matmul(V, x), lambda x: V @ x),
    "Xᵀv": (lambda x: gl.crossprod(x, V), lambda x: x.T @ V),
    "XᵀWv": (lambda x: gl.crossprod(x, V, W), lambda x: x.T @ (W * V)),
    "XᵀWv, a column of weights": (lambda x: gl.crossprod(x, V, W[:, None]), lambda x: x.T @ (W * V)),
}
LAYOUTS = {"C": lambda: normal(N, P), "F": lambda: normal(P, N).T, "every other row": lambda: normal(2 * N, P)[::2]}


@pytest.fixture(autouse=True)
def _on_the_host(monkeypatch):
    monkeypatch.setattr(pools, "exceed_cores", lambda _: False)
    with HOST.active():
        yield


@pytest.fixture
def long_way(monkeypatch):
    """Has an entry for each call that goes through the host's kernels."""
    calls = []

    def noting(kernel):
        return lambda *arguments: calls.append(kernel) or kernel(*arguments)

    monkeypatch.setattr(matmul_host, "product", noting(matmul_host.product))
    monkeypatch.setattr(cross_host, "cross", noting(cross_host.cross))
    return calls


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", PRODUCTS)
def test_it_has_numpys_bits_and_copies_nothing(name, layout, long_way):
    (ours, line), x = PRODUCTS[name], LAYOUTS[layout]()
    for _ in range(3):  # the later ones are replays
        result, record = recorded(ours, x)
        assert_array_equal(result, line(x))
        assert (record.route, record.kernel) == ("cpu", "numpy.matmul")
    assert peak_of(ours, x)[1] < x.nbytes / 10
    assert not long_way


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("cause", ["converted", "every other column", "resident", "too many threads"])
def test_the_rest_take_the_long_way(name, cause, long_way, monkeypatch):
    (ours, line), x = PRODUCTS[name], normal(N, 2 * P)[:, ::2]
    x = x if cause == "every other column" else x.astype(np.float32 if cause == "converted" else float)
    monkeypatch.setattr(pools, "exceed_cores", lambda _: cause == "too many threads")
    np.testing.assert_allclose(ours(gl.resident(x) if cause == "resident" else x), line(x), atol=1e-10)
    assert len(long_way) == 1


@pytest.mark.parametrize(
    ("threads", "count", "order", "is_plain"),
    [(2, 6, 90, True), (2, 6, 70, False), (4, 7, 110, True), (4, 8, 110, False)],
)
def test_a_stack_whose_products_keep_blas_busy(threads, count, order, is_plain, long_way, monkeypatch):
    monkeypatch.setattr(pools, "cpu_threads", lambda: threads)
    a = normal(count, order, order)
    for b in a[::-1], a[0], np.broadcast_to(a[0], a.shape):
        result = gl.matmul(a, b)
        np.testing.assert_allclose(result, a @ b, atol=1e-10)
        assert result.flags.c_contiguous
    assert len(long_way) == (0 if is_plain else 3)


@pytest.mark.parametrize("number", [[3.0], [[np.inf]]])
@pytest.mark.parametrize("shape", [(200_000, 1), (2, 100_000, 1)])
def test_a_column_times_one_number_is_scaled(shape, number, long_way):
    x = normal(*shape).copy("F")
    x[..., 5, 0] = 0
    with np.errstate(invalid="ignore"):
        expected = x @ np.array(number)
    for _ in range(2):
        result, record = recorded(gl.matmul, x, np.array(number))
        assert_array_equal(result, expected, strict=True)
        assert (record.route, record.kernel, result.flags.c_contiguous) == ("cpu", "numpy.multiply", True)
    assert not long_way


def test_a_scaled_zero_is_positive_as_in_any_product():
    assert not np.signbit(gl.matmul(np.zeros((300_000, 1)), np.array([-2.0]))).any()


@pytest.mark.parametrize(("shape", "b"), [((100_000, 20), np.ones((20, 3), "f4")), ((300_000, 1), np.array([[2, 3]]))])
def test_converting_a_small_factor_does_not_hand_a_thin_product_to_numpy(shape, b):
    x = normal(*shape)
    result, record = recorded(gl.matmul, x, b)
    np.testing.assert_allclose(result, x @ b, atol=1e-12)
    assert (record.route, record.kernel) == ("cpu", "blocked gemm")


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8])
def test_a_stack_of_systems_that_one_thread_solves_is_not_converted_whole(dtype):
    a, b = np.tile(2 * np.eye(6, dtype=dtype), (150_000, 1, 1)), np.ones((150_000, 6, 1), dtype)
    result, peak = peak_of(gl.solve, a, b)
    assert_array_equal(result, b / 2)
    assert peak < 8 * a.size / 2
    assert (recorded(gl.solve, a, b)[1].kernel == "NumPy") == (dtype == np.float64 and drivers.is_openblas())


def test_new_solutions_are_in_c_order_however_their_systems_lie():
    a, b = np.tile(np.eye(4), (200, 100, 1, 1)), np.ones((200, 100, 4, 2))
    assert gl.solve(a.swapaxes(0, 1), b.swapaxes(0, 1)).flags.c_contiguous


def test_a_new_stack_is_in_c_order_however_its_operands_lie(monkeypatch):
    monkeypatch.setattr(pools, "cpu_threads", lambda: 2)
    a = normal(2, 3, 90, 90).swapaxes(0, 1)
    assert gl.matmul(a, a).flags.c_contiguous


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("change", ["unaligned", "too many threads"])
def test_a_replay_notices_what_its_key_does_not_show(name, change, long_way, monkeypatch):
    (ours, line), x = PRODUCTS[name], normal(N, P)
    ours(x), ours(x)
    if change == "unaligned":
        x = np.frombuffer(b"0" + x.tobytes(), offset=1).reshape(x.shape)
    monkeypatch.setattr(pools, "exceed_cores", lambda _: change == "too many threads")
    np.testing.assert_allclose(recorded(ours, x)[0], line(x), atol=1e-10)
    assert len(long_way) == 1


def test_a_short_product_is_still_replayed_where_blas_has_too_many_threads(monkeypatch):
    monkeypatch.setattr(pools, "exceed_cores", lambda _: True)
    x, y = normal(500, 30), normal(500, 10)
    gl.crossprod(x, y)
    monkeypatch.setattr(entry, "run", lambda *_, **__: pytest.fail("it took the full path"))
    np.testing.assert_allclose(gl.crossprod(x, y), x.T @ y, atol=1e-10)


def test_an_out_is_filled_without_a_temporary():
    x, b, out = normal(N, P), normal(P, P), np.empty((N, P))
    gl.matmul(x, b, out=out)
    assert peak_of(gl.matmul, x, b, out=out)[1] < out.nbytes / 10
    np.testing.assert_allclose(out, x @ b, atol=1e-10)


def test_a_long_one_is_planned_again_when_its_threads_change():
    x = normal(N, P)
    with gl.policy_context(rates=flat_rates(gemv=(0.01, 0.02))):
        for _ in range(2):
            gl.matmul(x, B[:, 0])
        with threadpool_limits(1):
            assert recorded(gl.matmul, x, B[:, 0])[1].machine.cpu_threads == 1
