"""Work of a few milliseconds is left to NumPy's threads, unless they are too many or a fit goes on afterwards."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpu_linalg as gl
from gpu_linalg._backends.host import libraries, native, pools
from gpu_linalg._fit import small_steps
from gpu_linalg._ops.batched_gram import pairs
from gpu_linalg._ops.matmul import host as products
from tests.robustness.helpers import whole
from tests.support.layouts import all_reversed, c_order, c_window, f_order, unaligned
from tests.support.routes import HOST, recorded
from tests.support.samples import normal

ORDER = 400


@pytest.fixture(autouse=True)
def _on_the_host(monkeypatch):
    monkeypatch.setattr(pools, "exceed_cores", lambda _: False)
    monkeypatch.setattr(native, "suits_the_blas", lambda: False)
    with HOST.active():
        yield


@pytest.fixture
def pooled(monkeypatch):
    """Has an entry for each call of a routine that runs on NumPy's threads."""
    calls, source = [], libraries.numpy_function

    def noting(name):
        return lambda *arguments: calls.append(name) or source(name)(*arguments)

    monkeypatch.setattr(libraries, "numpy_function", noting)
    return calls


def system(columns):
    """Every step of solving it is exact."""
    lower, solution = np.tril(whole(ORDER, ORDER), -1) + 2 * np.eye(ORDER), whole(ORDER, columns)
    return lower, lower @ solution, solution


@pytest.mark.parametrize("columns", [30, 70])
@pytest.mark.parametrize("triangle", [c_order, f_order, c_window])
@pytest.mark.parametrize("sides", [c_order, f_order, all_reversed, np.int32])
def test_a_triangular_solve_is_one_call(triangle, sides, columns, pooled):
    lower, b, solution = system(columns)
    spoilt = np.where(np.tri(ORDER, dtype=bool), lower, np.nan)
    result, record = recorded(gl.solve_triangular, triangle(spoilt), sides(b), lower=True, check_finite=False)
    assert (record.route, record.kernel, pooled) == ("cpu", "trsm", ["dtrsm"])
    assert_array_equal(result, solution)
    assert_array_equal(gl.solve_triangular(triangle(lower.T), sides(b), trans="T"), solution)
    assert_array_equal(gl.cho_solve((triangle(lower), True), sides(lower @ (lower.T @ solution))), solution)


@pytest.mark.parametrize("columns", [30, 70])
@pytest.mark.parametrize("layout", [c_order, f_order, all_reversed, unaligned, np.float32])
def test_the_solution_may_take_the_place_of_its_sides(layout, columns):
    lower, b, solution = system(columns)
    b = layout(b)
    assert gl.solve_triangular(lower, b, lower=True, out=b) is b
    assert_array_equal(b, solution)


@pytest.mark.parametrize("cause", ["a fit", "too many threads", "converted"])
def test_other_solves_leave_those_threads_alone(cause, pooled, monkeypatch):
    monkeypatch.setattr(pools, "exceed_cores", lambda _: cause == "too many threads")
    lower, b, solution = system(30)
    lower = lower.astype(np.int8) if cause == "converted" else lower
    solve = small_steps.solved if cause == "a fit" else gl.solve_triangular
    assert_array_equal(solve(lower[::-1, ::-1].copy(), b[::-1]), solution[::-1])
    assert not pooled


@pytest.mark.parametrize("has_too_many_threads", [False, True])
@pytest.mark.parametrize("dtype", [np.float64, np.int8])
def test_products_of_a_matrix_that_fits_the_cache(dtype, has_too_many_threads, monkeypatch):
    monkeypatch.setattr(pools, "exceed_cores", lambda _: has_too_many_threads)
    x, narrow, a, w = whole(2000, 100), whole(100_000, 3), whole(100, 100), whole(100_000)
    wide = whole(5000, 130)
    for function, arguments, expected in [
        (gl.gram, [x.astype(dtype)], x.T @ x),
        (gl.gram, [wide.astype(dtype)], wide.T @ wide),
        (gl.gram, [narrow.astype(dtype), w], (narrow.T * w) @ narrow),
        (gl.matmul, [x.astype(dtype), a], x @ a),
        (gl.matmul, [narrow.astype(dtype), a[:3, :3]], narrow @ a[:3, :3]),
        (gl.crossprod, [narrow.astype(dtype), narrow[::-1], w], (narrow.T * w) @ narrow[::-1]),
        (gl.quadratic_diag, [x.astype(dtype), a], (x @ a * x).sum(axis=1)),
    ]:
        result, record = recorded(function, *arguments)
        assert_array_equal(result, expected)
        assert (record.route, record.kernel == "numpy.matmul") == ("cpu", not has_too_many_threads)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.complex128])
@pytest.mark.parametrize("layout", [c_order, f_order, c_window, all_reversed, unaligned])
@pytest.mark.parametrize("result", [c_order, f_order, all_reversed, unaligned])
def test_numpys_square_is_exactly_symmetric(dtype, layout, result):
    x = (normal(300, 131) + (1j * normal(301, 131)[1:] if dtype == np.complex128 else 0)).astype(dtype)
    out = result(np.zeros((131, 131), dtype))
    record = recorded(gl.gram, layout(x), out=out)[1]
    assert (record.route, record.kernel) == ("cpu", "numpy.matmul")
    assert_array_equal(out, out.T)
    np.testing.assert_allclose(out, x.T.astype(complex) @ x, atol=3000 * np.finfo(dtype).eps)


def test_a_cholesky_factor_is_found_on_numpys_threads(pooled, four_threads):
    lower, _, _ = system(1)
    lower = np.sign(lower) + 100 * np.eye(ORDER)
    result, record = recorded(gl.cholesky, lower @ lower.T, lower=True)
    assert (record.route, record.kernel, pooled) == ("cpu", "potrf", ["dpotrf"])
    np.testing.assert_allclose(result, lower, atol=1e-12)


@pytest.mark.parametrize("columns", [(), (4,)])
@pytest.mark.parametrize("layout", [np.int8, all_reversed])
def test_long_rows_are_converted_whole(layout, columns, monkeypatch):
    monkeypatch.delattr(products, "tiled_cross")
    x, b = whole(1001, 700), whole(700, *columns)
    result, record = recorded(gl.matmul, layout(x), b)
    assert_array_equal(result, x @ b)
    assert (record.route, record.kernel) == ("cpu", "blocked gemm" if columns else "blocked gemv")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("vectors", "by_pairs"), [(2, False), (3, False), (24, True)])
def test_a_few_weight_vectors_take_a_gram_each(vectors, by_pairs, order):
    x, weights = np.asarray(whole(25_000, 12), order=order), whole(25_000, vectors)
    result, record = recorded(gl.batched_gram, x, weights)
    assert_array_equal(result, [(x.T * each) @ x for each in weights.T])
    assert (record.route, record.kernel == pairs.ROUTINE) == ("cpu", by_pairs)
