"""`cholesky` and `cho_factor` on every route."""

import re

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.linalg import LinAlgError

import gpu_linalg as gl
from tests.support.checks import check, check_refused
from tests.support.layouts import LAYOUTS, c_order, f_order, transposed
from tests.support.routes import over_routes, recorded
from tests.support.samples import definite

both_triangles = pytest.mark.parametrize("lower", [False, True], ids=["upper", "lower"])
STACK_FAILED = "a matrix of the stack is not positive definite: the first is at index {}"


def failure(route, a, **options):
    """The message of the LinAlgError, which is no device's fault."""
    n = a.shape[-1]
    limit = route.limited(a.nbytes, 8 * n * (2 * n + 8))
    with limit, gl.diagnostics.capture() as records, pytest.raises(LinAlgError) as caught:
        gl.cholesky(a, **options)
    [record] = records
    assert (record.op, record.route, record.faults) == ("potrf", "gpu" if route.ordinals else "cpu", ())
    assert record.error == f"LinAlgError: {caught.value}"
    return str(caught.value)


def minor(order):
    return f"the matrix is not positive definite: its leading minor of order {order} is not"


@both_triangles
@pytest.mark.parametrize(
    "shape",
    [(1, 1), (2, 2), (33, 33), (100, 100), (301, 301), (1, 5, 5), (9, 1, 1), (2, 3, 7, 7), (5, 70, 70), (2, 140, 140)],
    ids=str,
)
def test_matrices_and_stacks(route, shape, lower):
    for layout in (c_order, transposed):
        record = check(route, gl.cholesky, layout(definite(*shape)), lower=lower)
    assert record.flops == max(np.prod(shape) * shape[-1] // 3, 1)


@both_triangles
@pytest.mark.parametrize("shape", [(9, 9), (90, 90), (4, 6, 6)], ids=str)
def test_every_layout(route, shape, lower):
    for layout in LAYOUTS:
        check(route, gl.cholesky, layout(definite(*shape)), lower=lower, overwrite_a=True)


def test_a_matrix_repeated_by_broadcasting(route):
    check(route, gl.cholesky, np.broadcast_to(definite(5, 5), (7, 5, 5)))


@both_triangles
@pytest.mark.parametrize("shape", [(9, 9), (6, 4, 4)], ids=str)
def test_resident_matrices_are_read_and_left_as_they_were(route, one_limit, shape, lower):
    for layout in (c_order, f_order):
        a = layout(definite(*shape))
        with gl.resident(a, copy=True) as held:
            for _ in range(2):
                check(route, gl.cholesky, held, values=[a], lower=lower)
            if a.ndim == 2:
                check(route, gl.cholesky, held.T, values=[a.T], lower=lower)


@both_triangles
@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float32, np.complex64, np.complex128])
@pytest.mark.parametrize("shape", [(6, 6), (90, 90), (3, 6, 6), (3, 70, 70)], ids=str)
@over_routes(lambda route: not route.tight and len(route.ordinals) < 2)
def test_types_are_scipys(route, shape, dtype, lower):
    a = definite(*shape, hermitian=np.dtype(dtype).kind == "c")
    check(route, gl.cholesky, (10 * a).astype(dtype), lower=lower)


def test_lists_scalars_and_sparse_matrices(route):
    a = definite(5, 5)
    check(route, gl.cholesky, a.tolist())
    check(route, gl.cholesky, scipy.sparse.csr_array(a), values=[a], reason="unsupported_type")
    for single in (4.0, [4.0], np.array([4.0]), np.array([4.0])):
        assert gl.cholesky(single).tolist() == [[2.0]]


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (4, 0, 0)], ids=str)
def test_empty_operands(route, shape):
    check(route, gl.cholesky, np.ones(shape))


@pytest.mark.parametrize("shape", [(3,), (3, 4), (2, 3, 4), (0, 2)], ids=str)
def test_what_is_not_square_is_refused_with_its_shape(route, shape):
    assert str(shape) in check_refused(ValueError, gl.cholesky, np.ones(shape))


@both_triangles
@pytest.mark.parametrize("shape", [(6, 6), (150, 150), (300, 300), (9, 6, 6), (4, 70, 70)], ids=str)
def test_the_other_triangle_is_never_read(route, shape, lower):
    used = np.tri(shape[-1], dtype=bool)
    for filler in (0.0, np.nan):
        a = np.where(used if lower else used.T, definite(*shape), filler)
        for layout in (c_order, transposed):
            check(route, gl.cholesky, layout(a), lower=lower, check_finite=False)
    for _ in range(2):
        check_refused(ValueError, gl.cholesky, a, lower=lower, match="infs or NaNs")


@both_triangles
@pytest.mark.parametrize(("n", "order"), [(2, 2), (9, 1), (100, 41), (300, 7), (300, 300)])
def test_an_indefinite_matrix_names_its_minor(route, n, order, lower):
    a = definite(n, n)
    check(route, gl.cholesky, a, lower=lower)  # so that a small call is remembered
    a[order - 1, order - 1] = 0.0
    assert failure(route, a, lower=lower) == minor(order)
    check(route, gl.cholesky, definite(n, n), lower=lower)


@both_triangles
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("n", "row", "column"), [(5, 0, 0), (5, 4, 4), (5, 3, 1), (200, 150, 20), (200, 9, 9)])
def test_a_pivot_that_is_not_finite_fails(route, n, row, column, value, lower):
    a = definite(n, n)
    a[row, column] = a[column, row] = value
    assert failure(route, a, lower=lower, check_finite=False) == minor(row + 1)


@pytest.mark.parametrize("value", [-1.0, np.nan, np.inf])
@pytest.mark.parametrize("shape", [(1, 3, 3), (41, 3, 3), (5, 70, 70), (2, 140, 140)], ids=str)
def test_one_bad_matrix_fails_its_stack(route, shape, value):
    for position in {0, shape[0] // 2, shape[0] - 1}:
        a = definite(*shape)
        a[position, 1, 1] = value
        assert failure(route, a, check_finite=False) == STACK_FAILED.format(position)


@both_triangles
@pytest.mark.parametrize("shape", [(3, 200, 3, 3), (3, 2, 70, 70)], ids=str)
def test_the_first_of_several_bad_matrices_is_named(route, shape, lower):
    a = np.where(np.tri(shape[-1], dtype=bool) == lower, definite(*shape), np.nan)
    np.einsum("...ii->...i", a)[...] = 4.0
    a[1, -1, -1, -1] = a[2, :, 0, 0] = -1.0
    expected = STACK_FAILED.format((1, shape[1] - 1))
    assert failure(route, a, lower=lower, check_finite=False) == expected
    with route.limited(a.nbytes, 8 * 70 * 148), gl.resident(a, copy=True) as held:
        assert failure(route, held, lower=lower, check_finite=False) == expected
        with pytest.raises(LinAlgError, match=re.escape(expected)):
            gl.cho_factor(held, lower, check_finite=False, out=held)


@pytest.mark.parametrize("shape", [(40, 40), (3, 40, 40)], ids=str)
def test_pivots_whose_squares_overflow_when_summed_are_sound(route, shape):
    check(route, gl.cholesky, np.broadcast_to(1e308 * np.eye(40), shape))


@pytest.mark.parametrize("batch", [65_535, 65_537])
def test_batches_around_the_limit_of_a_launch_grid(route, batch):
    a = definite(batch, 2, 2)
    check(route, gl.cholesky, a, lower=True)
    a[-1] = [[1.0, 2.0], [2.0, 1.0]]
    assert failure(route, a) == STACK_FAILED.format(batch - 1)


@both_triangles
def test_cho_factor_gives_the_pair_that_scipy_takes(route, lower):
    a = definite(7, 7)
    pair, record = recorded(gl.cho_factor, a, lower)
    route.assert_took(record, "potrf")
    assert pair[1] is lower
    np.testing.assert_allclose(scipy.linalg.cho_solve(pair, a), np.eye(7), atol=1e-14)
    tried = gl.try_gpu(gl.cho_factor, a, lower=lower)
    if route.ordinals:
        np.testing.assert_equal(tried, pair)
    else:
        assert tried is None
    assert gl.explain(gl.cho_factor, (7, 7), lower).flops == record.flops


@over_routes(lambda route: route.tight)
def test_too_little_memory_for_the_solvers_workspace(route):
    record = check(route, gl.cholesky, definite(300, 300))
    assert route.real or record.kernel == "simulated potrf in blocks"
