"""The results are NumPy's, however the operands are chunked."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpu_linalg as gl
import gpu_linalg.dask as gd
from tests.dask.workers import CHUNK, COLUMNS, problem
from tests.inputs.containers import Variable
from tests.support.scaled_fits import assert_fits_exactly, scaled_problem

x, y, w = problem()
beta = np.linspace(-1, 1, COLUMNS)


def chunked(array, rows=CHUNK):
    return da.from_array(array, chunks=(rows, *array.shape[1:]))


def check_products(design, response, weights):
    square = gd.gram(design, weights)
    assert_array_equal(square, square.T)
    assert_allclose(square, x.T @ (w[:, None] * x), atol=1e-9)
    assert_allclose(gd.crossprod(design, response, weights), x.T @ (w * y))
    assert_allclose(gd.matmul(design, beta).compute(), x @ beta, atol=1e-12)
    summed = gd.matmul(design.T, response)
    assert type(summed) is np.ndarray
    assert_allclose(summed, x.T @ y)


@pytest.mark.slow
def test_plain_and_resident_arrays_take_the_gpu(scheduler):
    with gl.diagnostics.capture() as records:
        check_products(chunked(x), chunked(y), w)
        with gd.resident(chunked(x)) as resident:
            check_products(resident, y, chunked(w, 333))
    assert [record.route for record in records] == ["gpu"] * 32
    assert [record.resident[0] for record in records] == [False] * 16 + [True] * 16


@pytest.mark.parametrize("chunks", [(700, 4), -1, ((0, 1999, 0, 1), (COLUMNS,))], ids=["tiles", "whole", "ragged"])
def test_any_chunking_works(threads, chunks):
    design = da.from_array(x, chunks=chunks)
    check_products(design, chunked(y, 123), w[:, None])
    assert_allclose(gd.wls(design, chunked(y, 123), list(w)), gl.wls(x, y, w))


def test_matrices_multiply_from_both_sides(threads):
    b = np.outer(beta, [1, 2])
    with gd.resident(chunked(x)) as resident:
        assert (resident @ b).chunks == ((CHUNK,) * 4, (2,))
        assert_allclose((resident @ chunked(b, 2)).compute(), x @ b, atol=1e-12)
        assert_allclose((b.T @ resident.T).compute(), b.T @ x.T, atol=1e-12)
        assert_allclose(y @ resident, y @ x)
        assert_allclose(chunked(y) @ resident, y @ x)
        assert_allclose(resident.T @ resident, x.T @ x, atol=1e-9)


def test_sums_are_added_in_the_order_of_the_chunks(scheduler):
    parts = [1e16, 1.0, -1e16, 1.0, 3.0, 1e-3]
    assert gd.crossprod(da.ones((6, 1), chunks=1), np.array(parts))[0] == np.cumsum(parts)[-1]


@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
def test_types_are_those_of_the_local_operations(threads, dtype):
    local = (x > 0).astype(dtype)
    assert_array_equal(gd.gram(chunked(local)), gl.gram(local), strict=True)
    assert_array_equal(gd.matmul(chunked(local).T, local[:, 0]), local.T @ local[:, 0], strict=True)


def test_sparse_chunks_and_no_rows(threads):
    with gd.resident(chunked(x).map_blocks(scipy.sparse.csr_matrix)) as sparse:
        check_products(sparse, y, w)
        assert_allclose(gd.wls(sparse, y), gl.wls(x, y))
    assert_array_equal(gd.gram(da.ones((0, 3)), da.ones(0)), np.zeros((3, 3)))


def test_wls_is_the_local_fit(scheduler):
    responses = np.column_stack([y, w])
    with gl.diagnostics.capture() as records:
        fitted = gd.wls(chunked(x), chunked(responses, 900), w, penalty=3.0)
    assert_allclose(fitted, np.linalg.solve(x.T @ (w[:, None] * x) + 3 * np.eye(COLUMNS), (x.T * w) @ responses))
    assert {(r.route, r.resident[0]) for r in records if hasattr(r, "worker")} == {("gpu", True)}


def test_wls_finds_dependent_columns(scheduler):
    with gd.resident(chunked(np.column_stack([x, x[:, 0] - x[:, 1]]))) as resident:
        with pytest.raises(np.linalg.LinAlgError, match="column 6"):
            gd.wls(resident, y)
        assert_allclose(gd.wls(resident, y, dependent="zero"), [*np.linalg.lstsq(x, y)[0], 0])


@pytest.mark.slow
def test_wls_gives_the_minimiser_at_any_scale(scheduler):
    def wls(x, y, weights, penalty, dependent):
        return gd.wls(chunked(x, 5), chunked(y, 3), weights, penalty=penalty, dependent=dependent)

    with gl.diagnostics.capture() as records:
        for seed in range(5):
            assert_fits_exactly(wls, scaled_problem(seed))
    assert {"qr", "exact_fit"} <= {record.op for record in records}


@pytest.mark.parametrize("name", ["x", "y", "weights"])
def test_wls_names_what_is_not_finite(threads, name):
    operands = {"x": x.copy(), "y": y.copy(), "weights": w.copy()}
    operands[name][-1] = np.nan
    with pytest.raises(ValueError, match=f"{name} must not contain"):
        gd.wls(*map(chunked, operands.values()))
    assert threads.allocated == 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gd.gram(x), TypeError, "from_array"),
        (lambda: gd.matmul(x, beta), TypeError, "gpu_linalg.matmul"),
        (lambda: gd.gram(chunked(y)), ValueError, "must be a matrix"),
        (lambda: gd.gram(chunked(x), w[1:]), ValueError, r"\(1999,\).*\(2000, 6\)"),
        (lambda: gd.wls(chunked(x), chunked(y[1:])), ValueError, r"\(1999,\).*\(2000, 6\)"),
        (lambda: gd.matmul(chunked(x), y), ValueError, r"\(2000, 6\) and \(2000,\)"),
        (lambda: gd.matmul(chunked(x), np.ones((2, 6, 2))), ValueError, "no stacks"),
        (lambda: gd.gram(chunked(x)[chunked(y) > 0]), ValueError, r"x.compute_chunk_sizes\(\)"),
        (lambda: gd.crossprod(chunked(x), dask.delayed(y)), TypeError, "from_delayed"),
        (lambda: gd.gram(chunked(x.astype(str))), ValueError, "numbers"),
    ],
)
def test_bad_input_is_refused_before_any_task_runs(threads, call, error, message):
    with gl.diagnostics.capture() as records, pytest.raises(error, match=message):
        call()
    assert [record.reason for record in records] == ["invalid_input"]


def test_a_handle_frees_its_memory_and_refuses_misuse(threads):
    with gd.resident(chunked(x)) as resident:
        assert threads.allocated >= x.nbytes
        product = resident @ beta
        with pytest.raises(TypeError, match="cannot be pickled"):
            pickle.dumps(resident)
        with pytest.raises(TypeError, match=r"gpu_linalg\.dask"):
            gl.gram(resident)
    assert threads.allocated == 0
    assert_allclose(product.compute(), x @ beta, atol=1e-12)
    with pytest.raises(ValueError, match="closed"):
        gd.gram(resident)


def test_float16_is_rounded_once_and_not_for_each_chunk(threads):
    design, signs = np.full((4000, 1), 10, np.float16), np.repeat(np.float16([1, 0, -1]), [2000, 1, 1999])
    for result, expected in (
        (gd.gram(chunked(design, 1000), signs), [[100]]),
        (gd.crossprod(chunked(design, 1000), design[:, 0], chunked(signs)), [100]),
        (gd.matmul(chunked(design, 1000).T, 10 * signs), [100]),
        (gd.gram(chunked(np.float16([[48], [1], [1]]), 2)), [[2306]]),
    ):
        assert_array_equal(result, np.float16(expected), strict=True)


def test_masked_chunks_are_refused_in_every_operand(threads):
    def with_a_mask(array, rows=CHUNK):
        """In the last chunk alone, so that rechunking joins it to plain ones."""
        tail = da.ma.masked_array(chunked(array[-1:]), mask=True)
        return da.concatenate([chunked(array[:-1], rows), tail])

    design = chunked(x)
    calls = [
        lambda: gd.gram(with_a_mask(x)),
        lambda: gd.gram(design, with_a_mask(w, 333)),
        lambda: gd.crossprod(design, with_a_mask(y)),
        lambda: gd.matmul(design, with_a_mask(beta)),
        lambda: gd.matmul(design.T, with_a_mask(y)),
        lambda: gd.resident(with_a_mask(x)),
        lambda: gd.wls(with_a_mask(x), y),
        lambda: gd.wls(design, with_a_mask(y)),
        lambda: gd.wls(design, y, penalty=with_a_mask(beta**2)),
        lambda: gd.wls(design, Variable(np.ma.masked_equal(y, y[0]))),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="masked entries"):
            call()


def test_dates_are_called_dates(threads):
    with pytest.raises(ValueError, match=r"^y holds dates"):
        gd.crossprod(chunked(x), chunked(y.astype("datetime64[s]")))
