"""Operands promote as in NumPy and SciPy, come in many containers, and are refused when they are not numbers."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpu_linalg as gl
from tests.support.checks import check, check_refused
from tests.support.routes import over_routes
from tests.support.samples import as_type, each_replaced, normal, over_forms

DTYPES = [bool, np.int8, np.uint16, np.int32, np.int64, np.uint64, np.float16, np.float32, np.complex64, np.complex128]

# For what is settled before any device is chosen, one route of each kind is enough.
over_conversions = over_routes(lambda route: not route.tight and len(route.ordinals) < 2)


def flat(form):
    return all(len(shape) <= 2 for shape in form.shapes)


def labelled(array):
    return pd.DataFrame(array) if array.ndim == 2 else pd.Series(array)


def with_last_column(array, change):
    """A DataFrame whose last column went through `change`, or a Series that did."""
    if array.ndim == 1:
        return change(pd.Series(array))
    frame = pd.DataFrame(array[:, :-1])
    frame["odd_one"] = change(pd.Series(array[:, -1]))
    return frame


@over_conversions
@over_forms()
def test_all_operands_of_one_type(route, form):
    for dtype in DTYPES:
        check(route, form.function, *(as_type(operand, dtype) for operand in form.operands()))


@over_forms(lambda form: len(form.shapes) > 1)
def test_one_operand_of_another_type_beside_float64(route, form):
    for dtype in (bool, np.int64, np.float32, np.complex64):
        for operands in each_replaced(form.operands(), lambda operand, dtype=dtype: as_type(operand, dtype)):
            check(route, form.function, *operands)


@over_forms(lambda form: len(form.shapes) > 1)
def test_an_integer_operand_beside_float32(route, form):
    singles = [operand.astype(np.float32) for operand in form.operands()]
    for dtype in (np.int8, np.int32):
        for operands in each_replaced(singles, lambda operand, dtype=dtype: as_type(operand, dtype)):
            check(route, form.function, *operands)


def test_integer_products_are_exact_and_wrap_as_numpys(route):
    check(route, gl.matmul, np.full((3, 2), 2**53 + 1), np.ones((2, 4), np.int64))
    check(route, gl.matmul, np.ones((2, 300), np.int8), np.ones((300, 2), np.int8))


def test_extended_precision_is_not_lowered(route):
    check(route, gl.matmul, normal(5, 4).astype(np.longdouble) / 3, normal(4, 3))


@over_conversions
@over_forms()
def test_lists(route, form):
    for operands in each_replaced(form.operands(), np.ndarray.tolist):
        assert check(route, form.function, *operands).shape == form.shapes


@over_forms()
def test_read_only_memmaps(route, form, tmp_path):
    paths = [tmp_path / f"{position}.npy" for position in range(len(form.shapes))]
    for path, operand in zip(paths, form.operands(), strict=True):
        np.save(path, operand)
    check(route, form.function, *(np.load(path, mmap_mode="r") for path in paths))


@over_forms(flat)
def test_numpy_matrices(route, form):
    check(route, form.function, *(a.view(np.matrix) if a.ndim == 2 else a for a in form.operands()))


@over_forms(flat)
def test_frames_and_series_are_taken_by_position(route, form):
    operands = [labelled(operand) for operand in form.operands()]
    operands[-1].index = operands[-1].index[::-1]
    with pytest.warns(UserWarning, match="labels") if len(operands) > 1 else nullcontext():
        check(route, form.function, *operands)


@over_conversions
@over_forms(flat)
def test_mixed_and_nullable_columns_count_as_float64(route, form):
    changes = [
        lambda column: column.abs() > 0.5,
        lambda column: (column.abs() > 0.5).astype("boolean"),
        lambda column: (3 * column).round().astype("Int64"),
        lambda column: column.astype("Float64"),
    ]
    for change in changes:
        for operands in each_replaced(form.operands(), lambda a, change=change: with_last_column(a, change)):
            values = [a if isinstance(a, np.ndarray) else a.to_numpy(dtype=np.float64) for a in operands]
            check(route, form.function, *operands, values=values)


@over_conversions
@over_forms(lambda form: flat(form) and form.function_name != "solve_triangular" and "vector@vector" not in form.name)
def test_sparse_matrices_give_dense_results(route, form):
    values = [np.where(np.abs(a) > 0.7, a, 0.0) for a in form.operands()]
    matrices = [position for position, a in enumerate(values) if a.ndim == 2]
    for sparse in (scipy.sparse.csr_array, scipy.sparse.csc_matrix, scipy.sparse.coo_array):
        for chosen in [*([position] for position in matrices), matrices]:
            operands = [sparse(a) if position in chosen else a for position, a in enumerate(values)]
            reason = None if suits_a_gpu(form.function, operands) else "unsupported_type"
            check(route, form.function, *operands, values=values, reason=reason)


def suits_a_gpu(function, operands):
    formats = [getattr(operand, "format", None) for operand in operands]
    if function is gl.matmul:
        return None in formats
    if function is gl.crossprod:
        return not any(formats[2:]) and (formats[0], operands[1].ndim) != ("csc", 1)
    return function in (gl.gram, gl.quadratic_diag) and not any(formats[1:])


def test_sparse_dummies_are_counted_without_overflow(route):
    for dtype in (bool, np.int8):
        ones = np.ones((300, 2), dtype)
        check(route, gl.gram, scipy.sparse.csr_array(ones), values=[ones])


def test_sparse_operands_of_a_solve(route):
    values = [np.triu(normal(5, 5)) + 4 * np.eye(5), normal(5, 3)]
    for operands in each_replaced(values, scipy.sparse.csr_array):
        check(route, gl.solve_triangular, *operands, values=values, reason="unsupported_type")


def masked(array):
    return np.ma.masked_array(array, mask=array == array.max())


def missing(column):
    return column.astype("Float64").mask(column == column.max())


NOT_NUMBERS = {
    "masked": (masked, "mask"),
    "missing": (lambda a: with_last_column(a, missing), "missing|NA"),
    "missing-object": (lambda a: with_last_column(a, lambda c: missing(c).astype(object)), "missing|NA"),
    "missing-in-list": (lambda a: np.where(a == a.max(), np.array(pd.NA), a).tolist(), "missing|NA"),
    "categorical": (lambda a: with_last_column(a, lambda c: (c > 0).astype(int).astype("category")), "categor"),
    "text-column": (lambda a: with_last_column(a, lambda c: c.astype(str)), "text|str"),
    "text-objects": (lambda a: a.astype(str).astype(object), "text|str"),
    "text-array": (lambda a: a.astype(str), "text|str"),
    "dates": (lambda a: np.zeros(a.shape, "datetime64[s]"), "date"),
}


@over_conversions
@pytest.mark.parametrize("kind", NOT_NUMBERS)
def test_what_is_not_a_number_is_refused_by_name(route, kind):
    spoil, name = NOT_NUMBERS[kind]
    x, vector = normal(6, 6), normal(6)
    calls = [
        (gl.matmul, [x, x]),
        (gl.matmul, [vector, vector]),
        (gl.gram, [x, vector]),
        (gl.crossprod, [x, x, vector]),
        (gl.solve_triangular, [x, vector]),
    ]
    for function, given in calls:
        for operands in each_replaced(given, spoil):
            check_refused(ValueError, function, *operands, match=f"(?i){name}")
    with pytest.raises(ValueError, match=f"(?i){name}"):
        gl.resident(spoil(x))


def test_a_bare_categorical_is_refused(route):
    for labels in (pd.Categorical([1, 2, 1]), pd.CategoricalIndex([1, 2, 1])):
        check_refused(ValueError, gl.gram, normal(3, 2), labels, match="(?i)categor")


def test_a_list_of_masked_rows_is_refused(route):
    check_refused(ValueError, gl.gram, list(masked(normal(3, 2))), match="(?i)mask")


def test_the_column_at_fault_is_named(route):
    for change in (missing, lambda column: column.astype("category"), lambda column: column.astype(str)):
        check_refused(ValueError, gl.gram, with_last_column(normal(6, 3), change), match="odd_one")


def test_nan_in_a_frame_is_a_number_not_a_missing_entry(route):
    x = normal(6, 3)
    x[2, 1] = np.nan
    check(route, gl.gram, pd.DataFrame(x))
