"""NaN, infinities and extreme scales come out as NumPy's do, and without a warning."""

import numpy as np
import pytest

import gpu_linalg as gl
from tests.support.checks import check
from tests.support.layouts import c_order, f_order
from tests.support.samples import each_replaced, is_product, normal, over_forms

NOT_FINITE = [np.nan, np.inf, -np.inf]


def with_entries(array, entries):
    array = array.copy()
    for index, value in entries.items():
        array.flat[index] = value
    return array


@over_forms(is_product)
def test_they_reach_exactly_the_entries_that_depend_on_them(route, form):
    for entries in ({0: np.nan}, {-1: np.inf}, {1: np.inf, -2: -np.inf}):
        for operands in each_replaced(form.operands(), lambda operand, e=entries: with_entries(operand, e)):
            check(route, form.function, *operands)


@over_forms(lambda form: is_product(form) and len(form.shapes) > 1)
def test_zero_times_infinity_is_not_skipped(route, form):
    for operands in each_replaced(form.operands(), np.zeros_like):
        check(route, form.function, *(with_entries(a, {3: np.inf}) if a.any() else a for a in operands))


@pytest.mark.parametrize("value", NOT_FINITE)
@pytest.mark.parametrize("weights", [np.abs(normal(70)), normal(70)], ids=["positive", "signed"])
def test_a_zero_weight_does_not_hide_its_row(route, weights, value):
    weights = with_entries(weights, {69: 0.0})
    for layout in (c_order, f_order):
        clean, x = layout(normal(70, 5)), layout(with_entries(normal(70, 5), {-3: value}))
        check(route, gl.gram, x, weights)
        check(route, gl.crossprod, x, clean, weights)
        check(route, gl.crossprod, clean, x, weights)
        check(route, gl.crossprod, clean, x[:, 2], weights)
    assert np.isnan(gl.gram(x, weights)[2]).all()


@over_forms(is_product)
def test_rows_and_columns_of_very_different_scales(route, form):
    check(route, form.function, *(a * np.logspace(-40, 40, a.shape[-1]) for a in form.operands()))


@over_forms(is_product)
def test_subnormal_results_are_not_flushed_to_zero(route, form):
    scale = 10.0 ** (-312 / (len(form.shapes) + (form.function in (gl.gram, gl.quadratic_diag))))
    check(route, form.function, *(a * scale for a in form.operands()))


@over_forms(is_product)
def test_overflow_is_silent_even_when_numpy_is_told_to_raise(route, form):
    operands = [np.full(shape, 1e200) for shape in form.shapes]
    check(route, form.function, *operands)
    with np.errstate(all="raise"):
        assert np.isposinf(form.function(*operands)).all()
