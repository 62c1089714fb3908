"""Operands are paired by position, with one warning if their labels say otherwise. Any other warning fails a test."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpu_linalg as gl
from tests.inputs.containers import SHORT, SQUARE, USAGES, X, dask_frame, over_kinds_of_route, polars, xarray
from tests.support.samples import normal

Y = normal(6)
TERMS = ["age", "dose", "sex"]
PEOPLE = ["ann", "bo", "cy", "di", "ed", "flo"]
PAIRING = ["matmul", "gram", "crossprod", "quadratic_diag", "solve_triangular", "cho_solve", "wls", "linear", "Linear"]


def as_pandas(array, labels):
    return pd.DataFrame(array, *labels) if array.ndim == 2 else pd.Series(array, *labels)


def as_xarray(array, labels):
    return xarray().DataArray(array, [(f"dim_{dimension}", own) for dimension, own in enumerate(labels)])


def labels_of(array, order=1):
    return [{6: PEOPLE, 3: TERMS}[size][::order] for size in array.shape]


def the_warning(function, *operands, **named):
    """The result, and the text of the one warning, which points at the tests and not into the library."""
    with pytest.warns(UserWarning, match="labels of .* differ") as caught:
        result = function(*operands, **named)
    assert [Path(warning.filename).is_relative_to(Path(__file__).parents[1]) for warning in caught] == [True]
    return result, str(caught[0].message)


@over_kinds_of_route
@pytest.mark.parametrize("wrap", [as_pandas, as_xarray])
@pytest.mark.parametrize("operation", PAIRING)
def test_any_operand_in_another_order_gives_one_warning_and_the_same_values(route, wrap, operation):
    usage = USAGES[operation]
    expected = usage.call()
    aligned = {name: wrap(array, labels_of(array)) for name, array in usage.operands.items()}
    assert_allclose(usage.call(**aligned), expected, atol=1e-14)
    for name, array in usage.operands.items():
        with gl.diagnostics.capture() as records:
            result, message = the_warning(usage.call, **aligned | {name: wrap(array, labels_of(array, -1))})
        assert_allclose(result, expected, atol=1e-14)
        assert records[0].route == ("gpu" if route.ordinals else "cpu")
        assert f"of {name}" in message
        assert not any(f"'{label}'" in message for label in PEOPLE)


def test_the_warning_points_at_the_callers_line_and_names_both_sides():
    frame, beta = pd.DataFrame(X, columns=TERMS), pd.Series(SHORT, TERMS[::-1])
    with pytest.warns(UserWarning, match="^the labels of the columns of a differ from those of b") as caught:
        gl.matmul(frame, beta)
    assert [warning.filename for warning in caught] == [__file__]


DAYS = pd.date_range("2020", periods=6, tz="UTC")
PAIRS = pd.MultiIndex.from_product([["a", "b"], [1, 2, 3]])
DIFFERING = {
    "shuffled-defaults": (None, [3, 1, 0, 2, 5, 4]),
    "reversed-range": (None, pd.RangeIndex(6)[::-1]),
    "other-rows": ([0, 1, 2, 3, 4, 7], [0, 1, 2, 3, 4, 8]),
    "lagged": (DAYS, DAYS.shift()),
    "levels": (PAIRS, PAIRS[::-1]),
    "names-and-dates": (PEOPLE, DAYS),
}
AGREEING = {
    "defaults": (None, list(range(6))),
    "defaults-and-names": (None, PEOPLE),
    "defaults-and-filtered": (None, [0, 2, 3, 5, 8, 9]),
    "defaults-and-dates": (None, DAYS),
    "defaults-and-levels": (None, PAIRS),
    "nullable": (pd.Index([5, 4, 3, 2, 1, 0], dtype="Int64"), [5, 4, 3, 2, 1, 0]),
    "categories": (pd.CategoricalIndex(PEOPLE), PEOPLE),
    "zones": (DAYS, DAYS.tz_convert("Asia/Tokyo")),
    "gaps": ([1.5, np.nan, 2, 3, 4, 5], [1.5, np.nan, 2, 3, 4, 5]),
    "levels": (PAIRS, PAIRS.to_flat_index()),
}


@pytest.mark.parametrize("case", DIFFERING)
def test_labels_that_differ(case):
    for rows, others in (DIFFERING[case], DIFFERING[case][::-1]):
        beta, _ = the_warning(gl.wls, pd.DataFrame(X, rows), pd.Series(Y, others))
        assert_allclose(beta, gl.wls(X, Y))


@pytest.mark.parametrize("case", AGREEING)
def test_labels_that_agree_or_say_nothing(case):
    for rows, others in (AGREEING[case], AGREEING[case][::-1]):
        assert_allclose(gl.wls(pd.DataFrame(X, rows), pd.Series(Y, others)), gl.wls(X, Y))


def test_labels_that_are_not_paired_may_differ():
    x, y = pd.DataFrame(X, PEOPLE, TERMS), pd.DataFrame(X, PEOPLE, ["u", "v", "w"])
    assert_allclose(gl.crossprod(x, y, pd.DataFrame({"weight": Y}, PEOPLE)), X.T @ (Y[:, None] * X))


def test_a_system_may_name_its_equations_and_its_unknowns_differently():
    a = pd.DataFrame(SQUARE, ["e1", "e2", "e3"], TERMS)
    assert_allclose(gl.solve_triangular(a, pd.Series(SHORT, a.index)), gl.solve_triangular(SQUARE, SHORT))
    assert_allclose(gl.solve_triangular(a, pd.Series(SHORT, a.columns), "T"), gl.solve_triangular(SQUARE, SHORT, "T"))


def test_a_square_matrix_with_only_its_columns_reordered():
    _, message = the_warning(gl.quadratic_diag, pd.DataFrame(X, None, TERMS), pd.DataFrame(SQUARE, TERMS, TERMS[::-1]))
    assert "the columns of a" in message


def test_the_column_names_of_polars_count():
    frame = polars().DataFrame(X, schema=TERMS)
    the_warning(gl.matmul, frame, pd.Series(SHORT, TERMS[::-1]))
    assert_allclose(gl.matmul(frame, pd.Series(SHORT, TERMS)), X @ SHORT)
    assert_allclose(gl.matmul(polars().DataFrame(X), pd.Series(SHORT, TERMS)), X @ SHORT)


def test_the_index_of_a_dask_frame_counts():
    the_warning(gl.gram, dask_frame(pd.DataFrame(X, PEOPLE)), pd.Series(Y, PEOPLE[::-1]))


def test_the_coordinates_of_a_stack_count():
    a, b = (xarray().DataArray(normal(3, 2, 2), {"s": order}, ["s", "i", "j"]) for order in (TERMS, TERMS[::-1]))
    assert "dimension 0 of a" in the_warning(gl.matmul, a, b)[1]


@pytest.mark.parametrize("function", ["crossprod", "wls"])
def test_the_local_operands_of_a_dask_call_are_compared(function):
    import dask.array as da

    import gpu_linalg.dask as gd

    y, weights = pd.Series(Y, PEOPLE), pd.Series(Y**2, PEOPLE[::-1])
    result, _ = the_warning(getattr(gd, function), da.from_array(X, chunks=(2, 3)), y, weights)
    assert_allclose(result, getattr(gl, function)(X, Y, Y**2))
