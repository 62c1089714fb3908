"""Sparse designs in every format, against the same values held dense."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import gpu_linalg as gl
from gpu_linalg._ops.cross import sparse
from gpu_linalg._run import entry
from tests.support.memory import peak_of
from tests.support.routes import recorded

FORMATS = ("csr", "csc", "coo", "bsr", "dia", "dok", "lil")
CLASSES = [getattr(sp, f"{name}_{kind}") for name in FORMATS for kind in ("array", "matrix")]


def design(n=60, p=6, density=0.4, dtype=float):
    rng = np.random.default_rng(0)
    return (rng.integers(1, 120, (n, p)) * (rng.random((n, p)) < density)).astype(dtype)


def vectors(n):
    rng = np.random.default_rng(1)
    return rng.normal(size=n), rng.uniform(0.5, 2, n)


def dummies(n, levels):
    """An intercept, and every level of one factor."""
    level = np.random.default_rng(2).integers(levels, size=n)
    columns = np.column_stack([np.zeros(n, int), 1 + level]).ravel()
    return sp.csr_array((np.ones(2 * n, bool), columns, np.arange(0, 2 * n + 1, 2)), shape=(n, levels + 1)), level


def assert_like_dense(x):
    dense, (y, w), before = x.toarray().astype(float), vectors(x.shape[0]), x.nnz
    assert_allclose(gl.gram(x, w), dense.T @ (w[:, None] * dense), rtol=1e-13)
    assert_allclose(gl.crossprod(x, y, w), dense.T @ (w * y), rtol=1e-11)
    assert_allclose(gl.matmul(y, x), y @ dense, rtol=1e-11)
    assert_allclose(gl.wls(x, y, w), np.linalg.lstsq(dense * w[:, None] ** 0.5, y * w**0.5)[0], rtol=1e-10)
    assert_array_equal(gl.gram(x), dense.T @ dense)
    assert x.nnz == before
    assert_array_equal(x.toarray(), dense)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8, bool])
@pytest.mark.parametrize("kind", CLASSES)
def test_every_format_and_type(kind, dtype):
    x = kind(design(dtype=dtype))
    assert_like_dense(x)
    square = gl.gram(x)
    assert (type(square), square.dtype) == (np.ndarray, np.float32 if dtype is np.float32 else np.float64)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8, bool])
@pytest.mark.parametrize("kind", [sp.coo_array, sp.csr_array, sp.csc_matrix])
def test_duplicates_and_explicit_zeros_mean_what_toarray_says_and_stay_in_place(kind, dtype):
    rng = np.random.default_rng(3)
    rows, columns, data = (
        np.repeat(np.arange(30), 6),
        rng.integers(4, size=180),
        rng.integers(3, size=180).astype(dtype),
    )
    parts = (data, (rows, columns)) if kind is sp.coo_array else (data, columns, np.arange(0, 181, 6))
    x = sp.csc_matrix(parts, shape=(4, 30)).T if kind is sp.csc_matrix else kind(parts, shape=(30, 4))
    before = x.data.copy()
    assert_like_dense(x)
    assert_array_equal(x.data, before)


@pytest.mark.parametrize("x_kind", [np.asarray, sp.csr_array, sp.csc_matrix])
@pytest.mark.parametrize("y_kind", [np.asarray, sp.csr_matrix, lambda y: sp.coo_array(y[:, 0])])
@pytest.mark.parametrize("w_kind", [np.asarray, sp.coo_array, lambda w: sp.csc_matrix(w[:, None])])
def test_responses_and_weights_may_be_sparse(x_kind, y_kind, w_kind):
    x, (_, w) = design(), vectors(60)
    w[::7] = 0
    y = y_kind(design(p=2) - design(p=2)[::-1])
    dense = y.toarray() if sp.issparse(y) else y
    assert_allclose(gl.crossprod(x_kind(x), y, w_kind(w)), (x.T * w) @ dense, rtol=1e-11)
    assert_allclose(gl.gram(x_kind(x), w_kind(w)), (x.T * w) @ x, rtol=1e-13)
    assert_allclose(gl.wls(x_kind(x), y, w_kind(w)), np.linalg.solve((x.T * w) @ x, (x.T * w) @ dense), rtol=1e-10)


@pytest.mark.parametrize("density", [0.02, 0.1, 0.7])
def test_many_blocks_add_up_to_the_same_bits_on_any_number_of_threads(density, monkeypatch):
    monkeypatch.setattr(sparse, "BLOCK_ENTRIES", 200)
    x, (y, w) = design(1003, 40, density), vectors(1003)
    square = gl.gram(sp.csr_array(x), w - 1)
    assert_allclose(square, (x.T * (w - 1)) @ x, atol=1e-8)
    assert_array_equal(square, square.T)
    assert_allclose(gl.crossprod(sp.csr_array(x), y, w), x.T @ (w * y), atol=1e-9)
    assert_allclose(gl.crossprod(sp.csc_array(x), x[:, :3], w), (x.T * w) @ x[:, :3], atol=1e-7)
    assert_allclose(gl.crossprod(x, sp.csr_array(x[:, :3]), w), (x.T * w) @ x[:, :3], atol=1e-7)
    product = gl.crossprod(sp.csr_array(x), sp.csr_array(x[:, 5:]), w - 1)
    assert_allclose(product, square[:, 5:], atol=1e-8)
    with threadpool_limits(1):
        assert_array_equal(gl.gram(sp.csr_array(x), w - 1), square)
        assert_array_equal(gl.crossprod(sp.csr_array(x), sp.csr_array(x[:, 5:]), w - 1), product)


@pytest.mark.parametrize("density", [0.02, 0.9])
def test_a_nan_reaches_only_the_stored_entries_of_its_row(density):
    x, (y, w) = design(200, 30, density), vectors(200)
    x[0] = 0
    x[0, :2], w[0] = (np.nan, 1), 0
    assert np.argwhere(np.isnan(gl.gram(sp.csr_array(x), w))).tolist() == [[0, 0], [0, 1], [1, 0]]
    with pytest.raises(ValueError, match="x must not contain"):
        gl.wls(sp.csr_array(x), y, w)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (4, 3)])
def test_no_entries(shape):
    x, (n, p) = sp.csr_array(shape), shape
    assert_array_equal(gl.gram(x, np.ones(n)), np.zeros((p, p)), strict=True)
    assert_array_equal(gl.crossprod(x, np.ones(n)), np.zeros(p), strict=True)
    assert_array_equal(gl.wls(x, np.ones(n), dependent="zero"), np.zeros(p), strict=True)


def test_a_sparse_matrix_against_a_stack():
    x, stack = design(6, 6), np.random.default_rng(4).normal(size=(2, 3, 6, 6))
    assert_allclose(gl.matmul(sp.lil_matrix(x), stack), x @ stack, atol=1e-11)
    assert_allclose(gl.matmul(stack, sp.coo_array(x[0])), stack @ x[0], atol=1e-11)
    assert gl.matmul(stack[:0], sp.csr_array(x)).shape == (0, 3, 6, 6)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix, sp.coo_array])
def test_a_repeated_call_reads_the_new_matrix_and_on_the_cpu_is_not_bound_again(route, kind, monkeypatch):
    x, (y, w) = design(), vectors(60)
    beta, out = np.arange(x.shape[1]), gl.zeros(60)
    for turn in range(5):
        x = np.roll(x, 1, axis=0) * 2
        if turn == 3 and not route.ordinals:
            monkeypatch.setattr(entry, "run", lambda *_, **__: pytest.fail("the call was bound again"))
        square, record = recorded(gl.gram, kind(x), w)
        route.assert_took(record, "xtwx")
        assert_allclose(square, (x.T * w) @ x)
        assert_allclose(gl.matmul(kind(x).T, y), x.T @ y)
        assert gl.matmul(kind(x), beta, out=out) is out
        assert_allclose(out.numpy(), x @ beta)


def test_sparse_work_is_recorded_as_such(route):
    x, (y, w) = sp.csr_array(design()), vectors(60)
    route.assert_took(recorded(gl.gram, x, w)[1], "xtwx")
    with gl.diagnostics.capture() as records:
        gl.wls(x, y, w)
    passes = [record for record in records if record.shape[0] == x.shape]
    held = ("gpu", "design", True) if route.ordinals else ("cpu", "sparse", False)  # a fit uploads it once
    assert {(record.route, record.layouts[0], record.resident[0]) for record in passes} == {held}


@pytest.mark.slow
@pytest.mark.parametrize("levels", [100, 300])
def test_dummies_are_never_dense_whole_even_in_qr(levels):
    (x, level), (y, w) = dummies(200_000, levels), vectors(200_000)
    gl.wls(x[:999], y[:999], dependent="zero")  # imports
    dense_bytes = 8 * x.shape[0] * x.shape[1]
    assert peak_of(gl.gram, x, w)[1] < dense_bytes / 8
    assert peak_of(gl.crossprod, x, y, w)[1] < dense_bytes / 8
    beta, peak = peak_of(gl.wls, x, y, w, dependent="zero")
    assert peak < dense_bytes / 8
    means = np.bincount(level, w * y) / np.bincount(level, w)
    assert_allclose(beta, [means[-1], *(means - means[-1])], atol=1e-13)


@pytest.mark.slow
def test_a_crowded_matrix_is_dense_only_in_blocks():
    x = sp.csr_array(design(100_000, 40, 0.5))
    assert peak_of(gl.gram, x, vectors(100_000)[1])[1] < 8 * 100_000 * 40 / 4
