"""solve_triangular takes SciPy's options, reads what SciPy reads and raises what SciPy raises."""

import inspect
import itertools

import numpy as np
import pytest
import scipy.linalg

import gpu_linalg as gl
from tests.support import oracle
from tests.support.checks import check, check_refused
from tests.support.layouts import c_order, f_order, read_only, stepped
from tests.support.routes import recorded
from tests.support.samples import as_type, dominant, each_replaced, normal

SHAPES = {
    "vector": ((9, 9), (9,)),
    "matrix": ((9, 9), (9, 14)),
    "stack": ((4, 9, 9), (4, 9, 3)),
    "one-factor": ((9, 9), (4, 9, 3)),
}
TRIANGLES = list(itertools.product([False, True], [0, 1], [c_order, f_order]))


@pytest.fixture(params=SHAPES)
def system(request):
    a_shape, b_shape = SHAPES[request.param]
    return dominant(*a_shape), normal(*b_shape)


def test_signature_is_scipys_and_out():
    def parameters(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    out = ("out", inspect.Parameter.KEYWORD_ONLY, None)
    assert parameters(gl.solve_triangular) == [*parameters(scipy.linalg.solve_triangular), out]


def test_every_triangle_in_every_order(route, system):
    a, b = system
    for (lower, trans, layout), b_layout, unit in itertools.product(TRIANGLES, [c_order, f_order], [False, True]):
        check(route, gl.solve_triangular, layout(a), b_layout(b), lower=lower, trans=trans, unit_diagonal=unit)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_every_spelling_of_trans(route, dtype):
    a, b = as_type(dominant(7, 7), dtype), as_type(normal(7, 3), dtype)
    for trans, layout in itertools.product([0, 1, 2, "N", "T", "C"], [c_order, f_order]):
        check(route, gl.solve_triangular, layout(a), b, trans=trans)


@pytest.mark.parametrize("trans", [3, -1, "X"])
def test_an_unknown_trans_is_refused(route, trans):
    check_refused(ValueError, gl.solve_triangular, dominant(3, 3), normal(3), trans=trans, match="trans")


@pytest.mark.parametrize(("n", "columns"), [(33, 1), (64, 65), (129, 7), (300, 130)])
def test_factors_larger_than_a_block(route, n, columns):
    for lower in (False, True):
        check(route, gl.solve_triangular, dominant(n, n), normal(n, columns), lower=lower)


def test_the_unused_triangle_is_never_read(route, system):
    a, b = system
    for lower, trans, layout in TRIANGLES:
        used = np.tri(9, dtype=bool) if lower else np.tri(9, dtype=bool).T
        holed = layout(np.where(used, a, np.nan))
        check(route, gl.solve_triangular, holed, b, lower=lower, trans=trans, check_finite=False)


@pytest.mark.parametrize("diagonal", [0.0, np.nan, np.inf])
def test_a_unit_diagonal_is_never_read(route, system, diagonal):
    a, b = system
    a[..., range(9), range(9)] = diagonal
    for lower in (False, True):
        check(route, gl.solve_triangular, a, b, lower=lower, unit_diagonal=True, check_finite=diagonal == 0)


@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_a_zero_on_the_diagonal_is_singular(route, system, zero):
    a, b = system
    for position, check_finite, dtype in itertools.product([0, 4, 8], [False, True], [np.float64, np.float32]):
        singular = a.astype(dtype)
        singular.reshape(-1, 9, 9)[-1, position, position] = zero
        check_refused(np.linalg.LinAlgError, gl.solve_triangular, singular, b.astype(dtype), check_finite=check_finite)


def test_a_refused_solve_leaves_b_alone(route):
    b = f_order(normal(3, 4))
    check_refused(np.linalg.LinAlgError, gl.solve_triangular, np.diag([1.0, 2.0, 0.0]), b, overwrite_b=True)
    np.testing.assert_array_equal(b, normal(3, 4))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_check_finite_looks_at_all_of_both_operands(route, system, value):
    def spoil(operand):
        operand = operand.copy()
        operand.flat[-2] = value  # in the factor's unused triangle, which SciPy checks too
        return operand

    for layout in (c_order, stepped):
        for operands in each_replaced(system, spoil):
            check_refused(ValueError, gl.solve_triangular, *map(layout, operands), match="(?i)nan|inf|finite")


def test_check_finite_accepts_entries_whose_sum_overflows(route):
    check(route, gl.solve_triangular, np.eye(4) * 5e307, np.full((4, 50), 5e307))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_unchecked_values_spread_as_in_scipy(route, system, value):
    def spoil(operand):
        operand = operand.copy()
        operand[(..., 4, 6 % operand.shape[-1]) if operand.ndim > 1 else 4] = value
        return operand

    for operands in each_replaced(system, spoil):
        for trans in (0, 1):
            check(route, gl.solve_triangular, *operands, trans=trans, check_finite=False)


def test_overwrite_b_permits_changing_b_and_nothing_else(route, system):
    a, b = system
    before = a.copy()
    for layout in (c_order, f_order, stepped, read_only):
        given = layout(b)
        check(route, gl.solve_triangular, a, given, overwrite_b=True)
    np.testing.assert_array_equal(given, b)
    np.testing.assert_array_equal(a, before)


def test_overwrite_b_when_b_is_also_the_factor(route):
    for layout in (c_order, f_order):
        a = layout(dominant(40, 40))
        check(route, gl.solve_triangular, a, a, overwrite_b=True)


def test_options_by_position(route):
    a, b = dominant(5, 5), normal(5, 2)
    result, record = recorded(gl.solve_triangular, a, b, "T", True, True, False, False)
    route.assert_took(record, "trsm")
    oracle.assert_agrees(result, oracle.solve_triangular(a, b, "T", True, True))
