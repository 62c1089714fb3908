"""A `scipy.sparse` operand goes to the devices as a design of one block, and is SciPy's on the CPU."""

from contextlib import nullcontext

import numpy as np
import pytest
from scipy import sparse

import gpu_linalg as gl
from gpu_linalg._backends.device.protocol import COMPILER
from gpu_linalg._backends.simulated.device import Simulator
from gpu_linalg._ops.design import plain_sparse
from tests.policy.made_up import flat_rates
from tests.support.routes import ONE_SIMULATED, over_routes, recorded

N, P = 90, 7
FORMS = ("csr", "csc", "coo")
random = np.random.default_rng(0)
DENSE = random.integers(1, 9, (N, P)) * (random.random((N, P)) < 0.3)
W, Y, B, A = (random.integers(-4, 5, shape).astype(float) for shape in [N, (N, 3), (P, 2), (P, P)])
PRODUCTS = {
    "X @ beta": lambda x: gl.matmul(x, B[:, 0]),
    "X @ B": lambda x: gl.matmul(x, B),
    "X.T @ Y": lambda x: gl.matmul(x.T, Y),
    "w @ X": lambda x: gl.matmul(W, x),
    "B.T @ X.T": lambda x: gl.matmul(B.T, x.T),
    "gram": lambda x: gl.gram(x, W),
    "crossprod": lambda x: gl.crossprod(x, Y, W),
    "crossprod with it": lambda x: gl.crossprod(Y, x),
    "crossprod of two": lambda x: gl.crossprod(x, x, W[:, None]),
    "quadratic_diag": lambda x: gl.quadratic_diag(x, A),
}


def with_duplicates(dense):
    rows = sparse.csr_array(dense)
    halves = np.column_stack([rows.data + 1, -np.ones_like(rows.data)]).ravel()
    return sparse.csr_array((halves, rows.indices.repeat(2), 2 * rows.indptr), shape=dense.shape)


@over_routes(lambda route: not route.tight)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, with_duplicates])
def test_every_product(route, kind, dtype):
    x = kind(DENSE.astype(dtype))
    stored = x.data.copy()
    for product in PRODUCTS.values():
        result, record = recorded(product, x)
        route.assert_took(record, record.op)
        assert "sparse" in record.layouts
        assert not any(record.resident)
        np.testing.assert_array_equal(result, product(DENSE), strict=True)
    np.testing.assert_array_equal(x.data, stored)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: gl.gram(x(DENSE.astype(np.float32))),
        lambda x: gl.gram(x(DENSE * 1j)),
        lambda x: gl.matmul(x(DENSE), np.arange(P)),
        lambda x: gl.matmul(x(DENSE.T * 1.0), x(DENSE)),
        lambda x: gl.matmul(np.ones((2, 3, N)), x(DENSE)),
        lambda x: gl.matmul(x(W), Y),
        lambda x: gl.gram(x(DENSE), x(W)),
        lambda x: gl.crossprod(x(DENSE.T).T, W),
        lambda x: gl.quadratic_diag(x(DENSE), x(A)),
    ],
    ids=["float32", "complex", "integers", "two", "stack", "vector", "weights", "CSC by a vector", "middle"],
)
def test_what_no_device_takes(call):
    with ONE_SIMULATED.active():
        result, record = recorded(call, sparse.csr_array)
    assert (record.route, record.reason) == ("cpu", "unsupported_type")
    np.testing.assert_array_equal(result, call(np.asarray), strict=True)


def test_a_call_that_stays_on_the_cpu_converts_nothing_for_the_devices(monkeypatch):
    monkeypatch.delattr(plain_sparse, "as_rows")
    thresholds = {f"{op}_min_flops": 1e9 for op in ("gemv", "gemm", "xtwx", "xtwy", "quadratic_diag")}
    with gl.testing.simulated_devices(), gl.policy_context(**thresholds):
        for product in PRODUCTS.values():
            result, record = recorded(product, sparse.csc_array(DENSE))
            assert (record.route, record.reason) == ("cpu", "below_threshold")
            np.testing.assert_array_equal(result, product(DENSE))


@pytest.mark.parametrize(
    ("name", "converted_for_the_devices"),
    [
        ("X @ beta", {"coo"}),
        ("X.T @ Y", {"coo"}),
        ("crossprod", {"coo", "csc"}),
        ("crossprod with it", {"coo", "csc"}),
        ("crossprod of two", set()),
        ("gram", set()),
        ("quadratic_diag", set()),
    ],
)
def test_a_conversion_counts_against_the_devices_unless_the_cpu_makes_it_too(name, converted_for_the_devices):
    with ONE_SIMULATED.active():
        records = {form: recorded(PRODUCTS[name], sparse.coo_array(DENSE).asformat(form))[1] for form in FORMS}
    for form, record in records.items():
        assert record.work.reordered_entries == np.count_nonzero(DENSE) * (form in converted_for_the_devices)


def test_a_product_stays_on_the_cpu_if_converting_takes_longer_than_the_devices_save():
    x = np.ones((2000, 100))
    with gl.testing.simulated_devices(), gl.policy_context(rates=flat_rates(design_passes=(2e-3, 1e-3))):
        routes = [recorded(gl.matmul, sparse.coo_array(x).asformat(form), x[0])[1].route for form in FORMS]
    assert routes == ["gpu", "gpu", "cpu"]


def test_out_may_be_resident_or_the_matrixs_own_values(route):
    x = sparse.csr_array(DENSE * 1.0)
    with gl.zeros(N) as eta:
        assert gl.matmul(x, B[:, 0], out=eta) is eta
        np.testing.assert_array_equal(eta.numpy(), DENSE @ B[:, 0])
    with route.limited(0):
        np.testing.assert_array_equal(gl.matmul(x, B[:, 0], out=x.data[::-1][:N]), DENSE @ B[:, 0])


def test_a_result_with_the_rows_of_an_array_is_one(route):
    with gl.asarray(np.ascontiguousarray(Y.T)) as left:
        for kind in (sparse.csr_array, sparse.csc_array):
            result = gl.matmul(left, kind(DENSE))
            assert isinstance(result, gl.Array)
            np.testing.assert_array_equal(result.numpy(), Y.T @ DENSE)


@pytest.mark.parametrize(("hold", "result"), [(gl.resident, np.ndarray), (gl.asarray, gl.Array)])
def test_a_resident_matrix_is_a_design_and_a_snapshot(route, hold, result):
    x = sparse.csc_array(DENSE)
    with hold(x) as X:
        x.data[:] = 0
        assert isinstance(X, gl.Design)
        assert set(X.devices) == set(route.ordinals)
        assert type(X @ B) is result
        square, record = recorded(gl.gram, X)
    route.assert_took(record, "xtwx")
    assert record.bytes_in == 0
    np.testing.assert_array_equal(square, DENSE.T @ DENSE)


def test_a_sparse_vector_cannot_be_resident():
    with pytest.raises(TypeError, match="no matrix"):
        gl.resident(sparse.coo_array(W))


@pytest.mark.parametrize("obstacle", ["no device", "no room", "no compiler"])
def test_the_mode_gpu_leaves_it_to_the_cpu_if_no_device_can_take_it(obstacle, monkeypatch):
    x = sparse.csr_array(np.tri(40, 30))
    expected = np.tri(40, 30).T @ np.tri(40, 30)
    if obstacle == "no compiler":
        monkeypatch.setattr(Simulator, "lacks", lambda device, library: library == COMPILER and "install it")
    devices = gl.testing.simulated_devices(memory=4096 if obstacle == "no room" else 1 << 20)
    with nullcontext() if obstacle == "no device" else devices, gl.policy_context(mode="gpu"):
        for _ in range(3):
            result, record = recorded(gl.gram, x)
            assert (record.route, record.reason) == ("cpu", "unsupported_type")
            np.testing.assert_array_equal(result, expected)
        assert gl.explain(gl.gram, x).route == "cpu"
        assert gl.try_gpu(gl.gram, x) is None
        with pytest.raises(gl.DeviceError):
            gl.gram(gl.design(x))
