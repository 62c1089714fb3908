"""A sparse matrix times a dense one is multiplied in its own format."""

import functools

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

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
    assert_array_equal(gl.quadratic_diag(np.diag([2.0, 3.0]), x), [4, 9])


def test_blocks_of_rows_serve_a_long_product_with_a_wide_matrix(monkeypatch):
    monkeypatch.setattr(sparse, "_FEW_PRODUCTS", 100)
    monkeypatch.setattr(sparse, "BLOCK_ENTRIES", 200)
    monkeypatch.delattr(sparse, "_in_one_pass")
    dense, y, w = whole(300, 6, share=0.2) * 1.0, whole(300, 9), whole(300)
    assert_array_equal(gl.crossprod(sp.csr_array(dense), y, w), (dense.T * w) @ y)
    assert_array_equal(gl.crossprod(y, sp.csr_array(dense), w), (y.T * w) @ dense)


@pytest.mark.parametrize("columns", [3, 9])
@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_zero_or_a_zero_weight_hides_no_nan(kind, columns):
    y = np.ones((2, columns))
    y[0] = np.nan
    assert np.isnan(gl.crossprod(kind(np.ones((2, 1))), y, [0.0, 1.0])).all()
    for rows in 1, 50:
        x = kind(np.ones((rows, 2)))
        x.data[:] = 0
        assert np.isnan(gl.matmul(x, y)).all()
        assert np.isnan(gl.matmul(y.T, x.T)).all()


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix])
def test_indices_may_change_between_calls(kind):
    x = kind(np.ones((2, 2), bool))
    assert_array_equal(gl.matmul(x, np.ones(2)), [2, 2])
    x.indices[:] = 0
    assert_array_equal(gl.matmul(x, np.ones(2)), x.toarray() @ np.ones(2))
    assert not x.has_canonical_format


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array])
def test_spare_room_after_the_entries_is_not_read(kind):
    x, y, w = kind(np.eye(3)), whole(3, 9) * 1.0, np.arange(3.0)
    x.data, x.indices = np.append(x.data, 9.0), np.append(x.indices, np.int32(77))
    assert_array_equal(gl.crossprod(x, y, w), w[:, None] * y)


@pytest.mark.parametrize("vector_type", [np.float64, np.int64, np.int8])
@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int8])
@pytest.mark.parametrize("kind", [*KINDS, sp.csr_matrix, sp.csc_array])
def test_a_sparse_vector_goes_with_any_matrix(kind, dtype, vector_type):
    dense, v = whole(4, 4, share=0.5), np.array([1, 0, -2, 3])
    x, vector = kind(dense.astype(dtype)), sp.csr_array(v.astype(vector_type))
    assert_array_equal(gl.matmul(x, vector), dense @ v)
    assert_array_equal(gl.matmul(vector, x), v @ dense)
    assert gl.matmul(vector, vector) == v @ v


def test_a_sparse_vector_of_small_integers_keeps_float16():
    result = gl.matmul(sp.csr_array(np.int8([1, 2])), np.eye(2, dtype=np.float16))
    assert_array_equal(result, np.float16([1, 2]), strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_long_sums_in_float32_keep_their_digits(kind):
    n = 1_000_000
    x, y = kind(np.ones((n, 1), np.float32)), np.full((n, 2), 0.1, np.float32)
    for result in gl.crossprod(x, y), gl.crossprod(y, x):
        assert (result.dtype, result.flags.c_contiguous) == (np.float32, True)
        assert_allclose(result, n / 10, rtol=1e-6)


def test_the_result_is_in_c_order():
    assert gl.crossprod(np.ones((5, 3)), sp.csr_array(np.ones((5, 4)))).flags.c_contiguous
    assert gl.matmul(sp.csc_array(np.ones((3, 5))), sp.csc_array(np.ones((5, 4)))).flags.c_contiguous


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_many_rows_of_another_type_are_converted_in_blocks(dtype, monkeypatch):
    monkeypatch.setattr(sparse, "_LARGEST_COPY", 1000)
    monkeypatch.setattr(sparse, "BLOCK_ENTRIES", 2000)
    dense, y = whole(20_000, 50), whole(20_000) * 1.0
    x = sp.csr_array(dense.astype(dtype))
    gl.crossprod(x, y, y)  # imports take memory too
    result, peak = peak_of(gl.crossprod, x, y, y)
    assert_array_equal(result, (dense.T * y) @ y)
    assert peak < 2 * x.nnz


BANDS_AND_BLOCKS = sp.dia_array, sp.dia_matrix, functools.partial(sp.bsr_array, blocksize=(2, 2))


@pytest.mark.parametrize("columns", [(), (3,), (40,)])
@pytest.mark.parametrize("kind", BANDS_AND_BLOCKS)
def test_bands_and_blocks_are_not_converted(kind, columns, monkeypatch):
    monkeypatch.delattr(sparse_products, "as_rows")
    monkeypatch.delattr(sparse, "as_rows")
    dense = np.triu(np.tril(whole(30, 28), 1), -2) * 1.0
    x, b, y, w = kind(dense), whole(28, *columns), whole(30, *columns), whole(30)
    assert_array_equal(gl.matmul(x, b), dense @ b, strict=True)
    assert_array_equal(gl.matmul(y.T, x), y.T @ dense, strict=True)
    assert_array_equal(gl.crossprod(x, y, w), (dense.T * w) @ y, strict=True)


@pytest.mark.parametrize("kind", BANDS_AND_BLOCKS)
def test_bands_and_blocks_give_the_nans_of_their_rows(kind):
    x, b = kind(np.diag([1.0, 0, 1, 1]) + np.eye(4, k=2)), np.eye(4)
    b[1, 1] = np.nan
    for other in b, b[:, 1], sp.csr_array(b):
        assert_array_equal(gl.matmul(x, other), gl.matmul(x.tocsr(), other))
        assert_array_equal(gl.crossprod(x, other, np.ones(4)), gl.crossprod(x.tocsr(), other, np.ones(4)))


def test_a_band_of_zeros_has_no_entries():
    x = sp.diags_array(np.zeros(40))
    assert_array_equal(gl.gram(x), np.zeros((40, 40)))
    assert_array_equal(gl.quadratic_diag(x, np.ones((40, 40))), np.zeros(40))
