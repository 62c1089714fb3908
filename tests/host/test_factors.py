"""The host's blocked forms, which only very large operands reach unless a call's cost is lowered."""

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._backends.host import team
from gpu_linalg._ops import stacks
from gpu_linalg._ops.cholesky import host as cholesky
from tests.support.checks import check
from tests.support.memory import peak_of
from tests.support.routes import HOST
from tests.support.samples import definite, normal


@pytest.fixture(autouse=True)
def _short_calls(monkeypatch):
    monkeypatch.setattr(team, "CALL_COST", 100_000)
    with HOST.active():
        yield


@pytest.mark.slow
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_a_factorisation_in_blocks(dtype, lower):
    a = definite(2, 401, 401, hermitian=np.dtype(dtype).kind == "c").astype(dtype)
    assert check(HOST, gl.cholesky, a[0], lower=lower).kernel == "potrf in blocks"
    check(HOST, gl.cholesky, a, lower=lower)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_a_stack_of_middling_matrices(dtype, lower, order):
    a = definite(2, 3, 70, 70, hermitian=np.dtype(dtype).kind == "c").astype(dtype, order)
    assert check(HOST, gl.cholesky, a, lower=lower).kernel == "potrf over the stack"
    out = gl.cholesky(a, lower=lower, out=np.full(a.shape, np.nan, dtype, order))
    np.testing.assert_array_equal(out, gl.cholesky(a, lower=lower))
    for value in (-1.0, np.nan):
        a[1, 1, 69, 69] = value
        with pytest.raises(np.linalg.LinAlgError, match=r"\(1, 1\)"):
            gl.cholesky(a, lower=lower, check_finite=False)


@pytest.mark.parametrize(("order", "dtype"), [(1, "f8"), (2, "i4"), (3, "f4"), (5, "f8"), (10, "f8")])
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.usefixtures("with_and_without_loops")
def test_many_tiny_matrices_side_by_side(order, dtype, lower):
    a = (8 * definite(2, 40 * order, order, order)).astype(dtype)
    assert check(HOST, gl.cholesky, a, lower=lower).kernel == "elimination over the stack"
    unread = np.tri(order, dtype=bool).T if lower else np.tri(order, dtype=bool)
    np.fill_diagonal(unread, False)
    half = np.where(unread, np.nan, a).astype(gl.cholesky(a).dtype)
    np.testing.assert_array_equal(gl.cholesky(half, lower, check_finite=False), gl.cholesky(a, lower))


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("dtype", ["i4", "f4", "f8", "c16"])
@pytest.mark.parametrize("lower", [False, True])
def test_a_stack_in_numpys_loop(dtype, lower, at_once, monkeypatch):
    if not at_once:
        monkeypatch.setattr(cholesky, "MOST_ENTRIES_AT_ONCE", 0)
    a = (8 * definite(2, 30, 12, 12, hermitian=dtype == "c16")).astype(dtype)
    assert check(HOST, gl.cholesky, a, lower=lower).kernel == "numpy.linalg.cholesky over the stack"
    factors = gl.cholesky(a, lower)
    assert (factors.mT if lower else factors).flags.c_contiguous
    read = np.tri(12, dtype=bool) if lower else np.tri(12, dtype=bool).T
    half = np.where(read, a, np.nan).astype(factors.dtype)
    np.testing.assert_array_equal(gl.cholesky(half, lower, check_finite=False), factors)
    with pytest.raises(ValueError, match="must not contain infs or NaNs"):
        gl.cholesky(half, lower)
    for value in (-1.0, np.nan, np.inf):
        half[1, 20, 11, 11] = value
        with pytest.raises(np.linalg.LinAlgError, match=r"\(1, 20\)"):
            gl.cholesky(half, lower, check_finite=False)


@pytest.mark.parametrize("lower", [False, True])
def test_a_new_stack_of_factors_has_no_gaps_however_its_matrices_lie(lower):
    a = definite(3, 4, 12, 12)
    for stack in a.swapaxes(0, 1), np.asfortranarray(a):
        factors = gl.cholesky(stack, lower)
        assert (factors.mT if lower else factors).flags.c_contiguous


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "c8"])
@pytest.mark.usefixtures("with_and_without_loops")
def test_a_large_stack_is_never_copied_whole(dtype, monkeypatch):
    monkeypatch.setattr(stacks, "PIECE_ENTRIES", 2**12)
    a = np.tile(4 * np.eye(12, dtype=dtype), (2000, 1, 1))
    out = gl.cholesky(a)
    assert peak_of(gl.cholesky, a, check_finite=False, out=out)[1] < out.nbytes / 4
    assert peak_of(gl.cholesky, a, check_finite=False)[1] < 1.25 * out.nbytes
    np.testing.assert_array_equal(out, np.sqrt(a))


@pytest.mark.parametrize("lower", [False, True])
def test_a_complex_factor_is_conjugated_once(lower):
    factor, b = 2 * np.eye(500, dtype=complex), np.ones(500, complex)
    gl.cho_solve((factor, lower), b)
    x, peak = peak_of(gl.cho_solve, (factor, lower), b)
    assert peak < 1.5 * factor.nbytes
    np.testing.assert_array_equal(x, b / 4)


def test_a_stack_of_tiny_complex_factors_is_not_conjugated_whole():
    factors, b = np.tile(2 * np.eye(8, dtype=complex), (100_000, 1, 1)), np.ones((100_000, 8, 1), complex)
    x, peak = peak_of(gl.cho_solve, (factors, True), b, check_finite=False)
    assert peak < factors.nbytes
    np.testing.assert_array_equal(x, b / 4)


@pytest.mark.usefixtures("with_and_without_loops")
@pytest.mark.parametrize("batches", [((3, 50), (3, 50)), ((3, 1), (50,)), ((), (150,)), ((150,), ())])
@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("lower", [False, True])
def test_many_tiny_systems_with_their_factors(batches, dtype, lower, monkeypatch):
    monkeypatch.setattr(team, "THREAD_COST", 50)
    a, b = definite(*batches[0], 5, 5, hermitian=dtype == "c16").astype(dtype), normal(*batches[1], 5, 3).astype(dtype)
    read = np.tri(5, dtype=bool) if lower else np.tri(5, dtype=bool).T
    factor = np.where(read, np.linalg.cholesky(a, upper=not lower), np.nan)
    with gl.diagnostics.capture() as records:
        x = gl.cho_solve((factor, lower), b, check_finite=False)
    assert [record.kernel for record in records] == ["substitution over the stack"]
    np.testing.assert_allclose(x, np.linalg.solve(a, b), rtol=0, atol=50 * np.finfo(dtype).eps * abs(x).max())
    in_place = np.broadcast_to(b, x.shape).copy()
    np.testing.assert_array_equal(gl.cho_solve((factor, lower), in_place, check_finite=False, out=in_place), x)


@pytest.mark.parametrize("value", [-1.0, 0.0, np.nan, np.inf])
@pytest.mark.parametrize("pivot", [0, 2])
def test_a_tiny_matrix_that_fails_among_many_is_named(pivot, value):
    a = np.tile(np.eye(3), (2, 200, 1, 1))
    a[1, 150, pivot, pivot] = value
    with pytest.raises(np.linalg.LinAlgError, match=r"\(1, 150\)"):
        gl.cholesky(a, check_finite=False)


@pytest.mark.parametrize("value", [-1.0, np.nan])
def test_a_failure_in_a_later_block_names_its_minor(value):
    a = definite(401, 401)
    a[333, 333] = value
    with pytest.raises(np.linalg.LinAlgError, match="order 334 "):
        gl.cholesky(a, check_finite=False)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.complex128, np.longdouble])
def test_a_quadratic_form_in_panels(dtype):
    check(HOST, gl.quadratic_diag, normal(301, 45).astype(dtype), normal(45, 45).astype(dtype))
