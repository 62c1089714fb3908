"""`pivoted_cholesky`."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.linalg import LinAlgError

import gpu_linalg as gl
from tests.support.layouts import LAYOUTS
from tests.support.samples import normal
from tests.support.squares import assert_close, failure, on_cpu, on_host, use_threads, with_rubbish


def of_rank(p, rank, dtype=np.float64):
    """Exactly, since its entries are whole numbers."""
    x = np.rint(2 * normal(rank, p)) + 40 * np.eye(rank, p)
    if np.dtype(dtype).kind == "c":
        x = x + 1j * np.rint(2 * normal(rank, p, seed=1))
    x = x[:, normal(p).argsort()]
    return (x.conj().T @ x).astype(dtype)


def check(route, a, expected_rank, values=None, dtype=np.float64):
    values = np.asarray(a if values is None else values)
    (r, order, rank), record = on_cpu(route, "pstrf", gl.pivoted_cholesky, a)
    assert (type(rank), rank, r.shape, r.dtype) == (int, expected_rank, (rank, len(values)), dtype)
    assert (order.dtype, sorted(order)) == (np.intp, list(range(len(values))))
    diagonal = r.diagonal().real
    assert np.array_equal(r, np.triu(r))
    assert (diagonal > 0).all()
    assert (np.diff(diagonal) <= 1e-6 * diagonal[1:]).all()
    assert_close(r.conj().T @ r, values[order][:, order], dtype)
    return record


@pytest.mark.parametrize(("p", "rank"), [(1, 1), (5, 5), (5, 3), (150, 101)])
def test_every_mode_runs_it_on_the_cpu(route, p, rank):
    a = of_rank(p, rank)
    for _ in range(3):  # a small call is replayed
        record = check(route, a, rank)
    foreseen = gl.explain(gl.pivoted_cholesky, (p, p), tol=1e-9)
    assert (foreseen.reason, foreseen.flops, foreseen.kernel) == (record.reason, record.flops, record.kernel)
    assert gl.try_gpu(gl.pivoted_cholesky, a) is None


@on_host
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128, np.int64])
@pytest.mark.parametrize(("p", "rank"), [(7, 4), (300, 300), (300, 20)])
def test_only_the_upper_triangle_is_used_in_any_type(route, p, rank, dtype):
    a = of_rank(p, rank, dtype)
    check(route, with_rubbish(a, lower=False, rubbish=77), rank, a, np.float64 if dtype is np.int64 else dtype)


@pytest.mark.slow
@on_host
@pytest.mark.parametrize(("p", "rank"), [(7, 4), (270, 200)])
def test_every_layout(route, p, rank):
    for layout in LAYOUTS:
        check(route, layout(of_rank(p, rank)), rank)


@on_host
def test_on_several_threads(route, monkeypatch):
    use_threads(monkeypatch, 4)
    check(route, of_rank(300, 200), 200)


@on_host
@pytest.mark.parametrize("container", [np.ndarray.tolist, pd.DataFrame, scipy.sparse.csr_array])
def test_other_containers(route, container):
    check(route, container(of_rank(6, 4)), 4, of_rank(6, 4))


def test_a_matrix_that_lies_on_a_device_comes_down(route):
    x = np.rint(3 * normal(4, 6))
    with gl.empty((6, 6)) as held:
        for rank in (4, 3, 2):
            gl.gram(x[:rank], out=held)
            check(route, held, rank, x[:rank].T @ x[:rank])
    with gl.asarray(x.T @ x) as held:
        assert [type(each) for each in gl.pivoted_cholesky(held)] == [np.ndarray, np.ndarray, int]


@on_host
@pytest.mark.parametrize("p", [0, 1, 4, 300])
def test_zeros_have_rank_zero(route, p):
    check(route, np.zeros((p, p)), 0)


@on_host
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_default_tolerance_follows_the_scale(route, scale):
    check(route, scale * of_rank(9, 5), 5)


@on_host
def test_a_pivot_counts_if_it_is_above_tol(route):
    a = np.diag([1e-20, 4.0, 1e-6, 100.0])
    tolerances = [0, None, np.float32(1e-7), 1e-6, np.array(3.9), 4, 100, 1e9]
    assert [gl.pivoted_cholesky(a, tol=tol)[2] for tol in tolerances] == [4, 3, 3, 2, 2, 1, 0, 0]
    assert gl.pivoted_cholesky(a)[1].tolist() == [3, 1, 2, 0]


@on_host
@pytest.mark.parametrize("p", [30, 300])
def test_the_factor_misses_no_entry_by_more_than_tol(route, p):
    points = np.linspace(0, 1, p)
    a = np.exp(-20 * np.subtract.outer(points, points) ** 2)
    for tol in (0.1, 1e-4, 1e-10):
        r, order, rank = gl.pivoted_cholesky(a, tol=tol)
        assert 0 < rank < 30
        assert np.abs(a[order][:, order] - r.T @ r).max() <= tol < r[-1, rank - 1] ** 2


@on_host
@pytest.mark.parametrize("p", [2, 5, 300])
def test_an_indefinite_matrix_is_refused(route, p):
    corners = np.zeros((p, p))
    corners[0, -1] = corners[-1, 0] = 1  # no pivot shows it
    hidden = corners + np.diag(np.r_[0, np.ones(p - 2), 0])
    for a in (-np.eye(p), corners, hidden, np.diag(np.r_[np.ones(p - 1), -1e-6]), np.eye(p) + 1e200 * corners):
        assert "not positive semidefinite" in failure("pstrf", LinAlgError, gl.pivoted_cholesky, a)


@on_host
def test_rounding_below_zero_is_let_through(route):
    assert gl.pivoted_cholesky(np.diag([1, -1e-12]))[2] == 1
    assert gl.pivoted_cholesky(np.diag([1, -1e-6]), tol=1e-5)[2] == 1


@on_host
def test_bad_arguments(route):
    def refusal(error, a, **options):
        return failure("pstrf", error, gl.pivoted_cholesky, a, **options)

    for shape in [(), (3,), (2, 3)]:
        assert "must be square" in refusal(ValueError, np.ones(shape))
    assert "one matrix" in refusal(ValueError, np.ones((2, 3, 3)))
    check(route, np.eye(2), 2)  # so that the next calls are replayed
    for value in (np.nan, np.inf):
        assert "infs or NaNs" in refusal(ValueError, np.diag([1, value]))
    for tol in (-1, np.nan, np.inf):
        assert "tol must be finite" in refusal(ValueError, np.eye(2), tol=tol)
    for tol in ("1", 1j, [1.0]):
        assert "tol must be a real number" in refusal(TypeError, np.eye(2), tol=tol)
