"""A sparse matrix times a dense one is multiplied in its own format."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import gpu_linalg as gl
from gpu_linalg._ops import sparse_products
from gpu_linalg._ops.cross import sparse
from tests.support.memory import peak_of
from tests.support.routes import HOST

KINDS = sp.csr_array, sp.csc_matrix, sp.coo_array, sp.coo_matrix


@pytest.fixture(autouse=True)
def _on_the_host():
    with HOST.active():
        yield


def whole(*shape, share=1.0):
    random = np.random.default_rng(shape)
    return random.integers(-9, 10, shape) * (random.random(shape) < share)


@pytest.mark.parametrize("columns", [(), (1,), (3,), (9,)])
@pytest.mark.parametrize("shape", [(80, 6), (1, 6), (80, 1)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.int8])
@pytest.mark.parametrize("kind", KINDS)
def test_it_is_not_converted(kind, dtype, shape, columns, monkeypatch):
    monkeypatch.setattr(sparse_products, "BLOCK_ENTRIES", 20)
    monkeypatch.delattr(sparse_products, "as_rows")
    monkeypatch.delattr(sparse, "as_rows")
    dense, (n, p) = whole(*shape, share=0.4), shape
    x, b, y, w = kind(dense.astype(dtype)), whole(p, *columns) * 1.0, whole(n, *columns) * 1.0, whole(n) * 1.0
    assert_array_equal(gl.matmul(x, b), dense @ b, strict=True)
    assert_array_equal(gl.matmul(b.T, kind(dense.T.astype(dtype))), b.T @ dense.T, strict=True)
    for response in y, np.asfortranarray(y), y.astype(np.int16):
        assert_array_equal(gl.crossprod(x, response, w), (dense.T * w) @ y, strict=True)
    if columns:
        assert_array_equal(gl.crossprod(y, x, w), (y.T * w) @ dense, strict=True)
    assert_array_equal(x.toarray(), dense)


@pytest.mark.parametrize("kind", KINDS)
def test_a_wide_response_is_not_copied_to_be_weighted(kind):
    dense, y, w = whole(20_000, 5, share=0.2) * 1.0, whole(20_000, 40) * 1.0, whole(20_000) * 1.0
    gl.crossprod(kind(dense[:9]), y[:9], w[:9])  # imports take memory too
    result, peak = peak_of(gl.crossprod, kind(dense), y, w)
    assert_array_equal(result, (dense.T * w) @ y)
    assert peak < y.nbytes / 4


@pytest.mark.parametrize("columns", [2, 30])
@pytest.mark.parametrize("kind", KINDS)
def test_a_nan_weight_reaches_only_the_stored_entries_of_its_row(kind, columns):
    dense, w = np.eye(50, 4), np.ones(50)
    w[[1, 20]] = np.nan
    result = gl.crossprod(kind(dense), np.ones((50, columns)), w)
    assert_array_equal(result, np.broadcast_to([[1], [np.nan], [1], [1]], (4, columns)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_repeated_true_counts_once(kind):
    x = sp.csr_array((np.ones(3, bool), [0, 0, 1], [0, 2, 3]), shape=(2, 2))
    x = x if kind is sp.csr_array else kind(x)
    assert x.nnz == 3
    assert_array_equal(gl.matmul(x, [2.0, 3.0]), [2, 3])
    assert_array_equal(gl.crossprod(x, np.eye(2, 9), [2.0, 3.0]), np.eye(2, 9) * [[2], [3]])
    assert_array_equal(gl.quadratic_diag(x, np.diag([2.0, 3.0])), [2, 3])


def test_blocks_of_rows_serve_a_long_product_with_a_wide_matrix(monkeypatch):
    monkeypatch.setattr(sparse, "_FEW_PRODUCTS", 100)
    monkeypatch.setattr(sparse, "BLOCK_ENTRIES", 200)
    monkeypatch.delattr(sparse, "_in_one_pass")
    dense, y, w = whole(300, 6, share=0.2) * 1.0, whole(300, 9), whole(300)
    assert_array_equal(gl.crossprod(sp.csr_array(dense), y, w), (dense.T * w) @ y)
    assert_array_equal(gl.crossprod(y, sp.csr_array(dense), w), (y.T * w) @ dense)
