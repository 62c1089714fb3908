"""The loops in C that need no BLAS: small Cholesky factors and triangular solves, and the pairs of sparse rows."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import gpu_linalg as gl
from gpu_linalg._backends.host import native, team
from gpu_linalg._ops import native_rows
from gpu_linalg._ops.cholesky.host_loop import LARGEST_ORDER
from gpu_linalg._ops.cross import pair_loop
from gpu_linalg._ops.quadratic_diag import sparse_loop
from gpu_linalg._ops.solve_triangular import host_loop as solve_loop
from tests.support.layouts import all_reversed, byte_swapped, c_order, c_window, f_order, stepped, unaligned
from tests.support.routes import recorded

pytestmark = [
    pytest.mark.skipif(native.library() is None, reason="needs the library of native loops"),
    pytest.mark.usefixtures("four_threads"),
]


def whole_factors(*batch, order):
    """Every step of factorising their squares is exact."""
    entries = np.random.default_rng(order).integers(-3, 4, (*batch, order, order))
    return np.tril(entries, -1) + 4.0 * np.eye(order)


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("layout", [c_order, f_order, c_window, stepped, all_reversed])
@pytest.mark.parametrize("order", [1, 12, LARGEST_ORDER])
def test_a_stack_is_factorised_from_one_triangle_as_it_lies(order, layout, lower):
    factors = whole_factors(701, order=order)
    a = np.where(np.tri(order, dtype=bool), factors @ factors.mT, np.nan)
    a, expected = (a, factors) if lower else (a.mT, factors.mT)
    actual, record = recorded(gl.cholesky, layout(a), lower, check_finite=False)
    assert (record.route, record.kernel) == ("cpu", "elimination over the stack")
    assert_array_equal(actual, expected)
    assert_array_equal(gl.cholesky(a, lower, check_finite=False, out=layout(np.full(a.shape, np.nan))), expected)


@pytest.mark.parametrize("layout", [c_order, f_order, c_window, unaligned, byte_swapped, np.int64])
def test_a_stack_with_several_axes_or_in_another_form_is_right_too(layout):
    factors = whole_factors(3, 1, 100, order=12)
    a = layout(factors @ factors.mT)
    assert_array_equal(gl.cholesky(a, True), factors)
    assert_array_equal(gl.cholesky(np.broadcast_to(a, (3, 2, 100, 12, 12)), True)[:, 1:], factors)


def test_a_stack_may_be_its_own_out():
    factors = whole_factors(300, order=12)
    a = factors @ factors.mT
    assert_array_equal(gl.cholesky(a, True, out=a), factors)


@pytest.mark.parametrize("value", [-1.0, np.nan, np.inf])
@pytest.mark.parametrize("entry", [(0, 0), (11, 11)])
def test_the_first_matrix_without_a_factor_is_named(value, entry):
    a = np.tile(np.eye(12), (2000, 1, 1))
    a[(1234, *entry)] = a[(1999, *entry)] = value
    with pytest.raises(np.linalg.LinAlgError, match="index 1234"):
        gl.cholesky(a, True, check_finite=False)


@pytest.mark.parametrize("order", ["C", "F"])
def test_lapack_judges_a_matrix_that_is_singular_to_within_rounding(order):
    def is_refused(a):
        try:
            gl.cholesky(a, True)
        except np.linalg.LinAlgError as error:
            return str(error)
        return ""

    verdicts = set()
    for seed in range(30):
        root = np.random.default_rng(seed).normal(size=(24, 23))
        a = np.tile(np.eye(24), (2, 300, 1, 1))
        a[0, 7] = root @ root.T
        verdict = is_refused(a[:, :10])  # too few for the loop
        assert is_refused(a.copy(order)) == verdict
        verdicts.add(verdict[-6:])
    assert verdicts == {"", "(0, 7)"}


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("layout", [c_order, f_order, c_window, stepped, all_reversed])
@pytest.mark.parametrize(("order", "sides"), [(1, 4), (21, 1), (32, 11), (solve_loop.LARGEST_ORDER, 5)])
def test_a_stack_is_solved_from_one_triangle_as_it_lies(order, sides, layout, lower):
    factors, solutions = whole_factors(101, order=order), np.random.default_rng(0).integers(-3, 4, (101, order, sides))
    spoilt = np.where(np.tri(order, dtype=bool), factors, np.nan)
    a, triangles = (layout(spoilt), factors) if lower else (layout(spoilt.mT), factors.mT)
    unchecked = {"lower": lower, "check_finite": False}
    actual, record = recorded(gl.solve_triangular, a, layout(triangles @ solutions), **unchecked)
    assert (record.route, record.kernel) == ("cpu", "substitution over the stack")
    assert_array_equal(actual, solutions)
    b = layout(triangles.mT @ solutions)
    assert_array_equal(gl.solve_triangular(a, b, trans="T", out=b, **unchecked), solutions)
    b = (triangles - 3 * np.eye(order)) @ solutions
    assert_array_equal(gl.solve_triangular(a, b, unit_diagonal=True, **unchecked), solutions)
    b = layout(factors @ factors.mT @ solutions)
    assert_array_equal(gl.cho_solve((a, lower), b, check_finite=False, out=b), solutions)


@pytest.mark.parametrize("layout", [c_order, f_order, unaligned, byte_swapped, np.int64])
@pytest.mark.parametrize("batches", [((3, 40), (3, 40)), ((3, 1), (40,)), ((), (40,)), ((40,), ())])
def test_systems_that_broadcast_or_have_another_form_are_right_too(batches, layout):
    factors = np.broadcast_to(whole_factors(order=24), (*batches[0], 24, 24))
    solutions = np.random.default_rng(0).integers(-3, 4, (*batches[1], 24, 2))
    b = whole_factors(order=24) @ whole_factors(order=24).T @ solutions
    actual = gl.cho_solve((layout(factors.copy()), True), layout(b))
    assert_array_equal(actual, np.broadcast_to(solutions, (*np.broadcast_shapes(*batches), 24, 2)))


def test_solutions_may_overwrite_their_triangles():
    factors = whole_factors(50, order=12)
    solutions = factors[::-1].copy()
    assert_array_equal(gl.solve_triangular(factors, factors @ solutions, lower=True, out=factors), solutions)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("both_triangles", [False, True])
def test_pairs_of_a_range_of_rows_count_once(index_type, both_triangles, monkeypatch):
    monkeypatch.setattr(native_rows, "ENTRIES_AT_ONCE", 40)
    rng = np.random.default_rng(0)
    dense, weights = rng.integers(-9, 10, (200, 30)) * (rng.random((200, 30)) < 0.1), rng.integers(-3, 4, 400)[::-2]
    x = sparse.csr_array(dense)
    x.indices, x.indptr = x.indices.astype(index_type), x.indptr.astype(index_type)
    expected = dense[7:151].T @ (weights[7:151, None] * dense[7:151])
    actual = pair_loop.summed_pairs(x, weights, both_triangles, slice(7, 151))
    assert_array_equal(actual, expected if both_triangles else np.tril(expected))


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_quadratic_forms_of_sparse_rows_are_exact(index_type, dtype, monkeypatch):
    monkeypatch.setattr(native_rows, "ENTRIES_AT_ONCE", 40)
    monkeypatch.setattr(team, "THREAD_COST", 50)
    rng = np.random.default_rng(0)
    dense, a = rng.integers(-9, 10, (200, 30)) * (rng.random((200, 30)) < 0.1), rng.integers(-3, 4, (30, 30)) * 1.0
    x, out = sparse.csr_array(dense.astype(dtype)), np.full(200, np.nan, dtype)
    x.indices, x.indptr = x.indices.astype(index_type), x.indptr.astype(index_type)
    assert sparse_loop.filled(x, a, out)
    assert_array_equal(out, (dense @ a * dense).sum(axis=1))


DAMAGE = [("indices", 300), ("indices", -1), ("indptr", 10**6)]


@pytest.mark.parametrize(("part", "value"), DAMAGE)
def test_quadratic_forms_of_a_damaged_sparse_matrix_are_refused(part, value):
    x = sparse.eye_array(300, format="csr")
    getattr(x, part)[150] = value
    with pytest.raises(ValueError, match="damaged"):
        sparse_loop.filled(x, np.eye(300), np.empty(300))


@pytest.mark.parametrize(("part", "value"), DAMAGE)
def test_a_damaged_sparse_matrix_is_refused(part, value):
    x = sparse.eye_array(300, format="csr")
    getattr(x, part)[150] = value
    with pytest.raises(ValueError, match="damaged"):
        native_rows.checked_longest_row(x)


@pytest.mark.parametrize("column", [300, -1])
@pytest.mark.usefixtures("with_and_without_loops")
def test_gram_follows_no_column_outside_the_matrix(column):
    x = sparse.eye_array(300, format="csr")
    x.indices[150] = column
    with gl.policy_context(mode="cpu"), pytest.raises(ValueError, match="damaged"):
        gl.gram(x)
