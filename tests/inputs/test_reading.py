"""Every container passes the same checks, for every operand, and an error names the operand and the column."""

import collections
import datetime
import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpu_linalg as gl
from tests.inputs.containers import (
    COLUMNS,
    TABLES,
    USAGES,
    Variable,
    arrow,
    dask_array,
    dask_frame,
    over_kinds_of_route,
    polars,
    xarray,
)
from tests.support.checks import check, check_refused
from tests.support.memory import peak_of
from tests.support.samples import normal

SECRET = 987_654
X = normal(3, 2)


def masked(array):
    return np.ma.masked_array(array, mask=np.arange(array.size).reshape(array.shape) == 1)


def as_polars(array, *, with_null=False):
    columns = [column.tolist() for column in np.atleast_2d(array.T)]
    if with_null:
        columns[-1][0] = None
    frame = polars().DataFrame(columns, orient="col")
    return frame if array.ndim == 2 else frame.to_series()


def holding_a_duration(array):
    objects = array.astype(object)
    objects.flat[0] = np.timedelta64(SECRET, "ns")
    return objects


HIDDEN_FAULTS = {
    "masked-variable": (lambda a: Variable(masked(a)), "masked"),
    "masked-variables": (lambda a: [Variable(masked(a)[row, ...]) for row in range(len(a))], "masked"),
    "masked-deque": (lambda a: collections.deque(masked(a)), "masked"),
    "masked-dask": (lambda a: dask_array(masked(a)), "masked"),
    "duration-object": (holding_a_duration, "durations"),
    "duration-in-list": (lambda a: holding_a_duration(a).tolist(), "durations"),
    "polars-null": (lambda a: as_polars(a, with_null=True) if a.ndim < 3 else None, "missing"),
}


@over_kinds_of_route
@pytest.mark.parametrize("fault", HIDDEN_FAULTS)
def test_every_operand_of_every_operation_is_checked(route, fault):
    spoil, cause = HIDDEN_FAULTS[fault]
    for usage in USAGES.values():
        for name, operand in usage.operands.items():
            if (spoilt := spoil(operand)) is not None:
                with pytest.raises(ValueError, match=rf"(^|of ){name} .*{cause}"):
                    usage.call(**{name: spoilt})


SOUND_CONTAINERS = {
    "variable": lambda a: Variable(np.ma.masked_array(a, mask=False)),
    "deque": collections.deque,
    "dask": dask_array,
    "xarray": lambda a: xarray().DataArray(a),
    "xarray-dask": lambda a: xarray().DataArray(dask_array(a)),
    "polars": lambda a: as_polars(a) if a.ndim < 3 else a,
}


@over_kinds_of_route
@pytest.mark.parametrize("container", SOUND_CONTAINERS)
def test_every_operand_of_every_operation_takes_every_container(route, container):
    for usage in USAGES.values():
        wrapped = {name: SOUND_CONTAINERS[container](operand) for name, operand in usage.operands.items()}
        with gl.diagnostics.capture() as plain_records:
            expected = usage.call()
        with gl.diagnostics.capture() as records:
            assert_allclose(usage.call(**wrapped), expected, rtol=1e-12, atol=1e-14, strict=True)
        assert {record.route for record in records} == {record.route for record in plain_records}


BAD_COLUMNS = {
    "null-integer": (lambda pa: pa.array([SECRET, None, 1]), "missing"),
    "null-float": (lambda pa: pa.array([float(SECRET), None, 1.0]), "missing"),
    "null-boolean": (lambda pa: pa.array([True, None, False]), "missing"),
    "null-decimal": (lambda pa: pa.array([decimal.Decimal(SECRET), None, None]), "missing"),
    "all-null": (lambda pa: pa.nulls(3), "missing"),
    "date": (lambda pa: pa.array([datetime.date(2020, 1, 1)] * 3), "dates"),
    "timestamp": (lambda pa: pa.array([SECRET] * 3, pa.timestamp("ms", "UTC")), "dates"),
    "duration": (lambda pa: pa.array([SECRET] * 3, pa.duration("ns")), "durations"),
    "time": (lambda pa: pa.array([SECRET] * 3, pa.time64("ns")), "times of day"),
    "text": (lambda pa: pa.array([str(SECRET)] * 3), "text"),
    "bytes": (lambda pa: pa.array([b"%d" % SECRET] * 3), "text"),
    "dictionary": (lambda pa: pa.array([str(SECRET)] * 3).dictionary_encode(), "categorical"),
    "list": (lambda pa: pa.array([[SECRET]] * 3), "lists"),
}


@pytest.mark.parametrize("kind", BAD_COLUMNS)
def test_a_column_that_is_not_numbers_is_refused_in_any_table(kind):
    make, cause = BAD_COLUMNS[kind]
    column = make(arrow())
    table = arrow().table({"dose": X[:, 0], "odd_one": column})
    for convert in TABLES.values():
        message = check_refused(ValueError, gl.gram, convert(table), match=f"^column 'odd_one' of x .*{cause}")
        assert str(SECRET) not in message
    for convert in COLUMNS.values():
        message = check_refused(ValueError, gl.gram, X, convert(column), match=f"^weights .*{cause}")
        assert str(SECRET) not in message


def test_nested_columns_of_a_table_are_refused():
    pa = arrow()
    nested = {"records": pa.array([{"a": 1.0}] * 3), "lists": pa.array([[1.0, 2.0]] * 3, pa.list_(pa.float64(), 2))}
    for cause, column in nested.items():
        for convert in TABLES.values():
            check_refused(ValueError, gl.gram, convert(pa.table({"odd_one": column})), match=f"'odd_one' .*{cause}")


CODES = [SECRET, 1, SECRET]
BAD_VECTORS = {
    "sparse-integers": (lambda: pd.Series([1, 3, np.nan]).astype(pd.SparseDtype(int, np.nan)), "missing"),
    "sparse-na": (lambda: pd.arrays.SparseArray([1.0, np.nan, 2.0], fill_value=pd.NA), "missing"),
    "arrow-dictionary": (lambda: arrow().array(CODES).dictionary_encode(), "categorical"),
    "pandas-dictionary": (lambda: COLUMNS["pandas-arrow"](arrow().array(CODES).dictionary_encode()), "categorical"),
    "arrow-periods": (lambda: arrow().array(pd.period_range("2020", periods=3).to_series()), "dates"),
    "arrow-runs": (lambda: arrow().RunEndEncodedArray.from_arrays([1, 3], [1.5, None]), "missing"),
    "polars-enum": (lambda: polars().Series(["a"] * 3, dtype=polars().Enum(["a"])), "categorical"),
    "polars-rows": (lambda: polars().Series([[1.0], [None], [2.0]], dtype=polars().Array(float, 1)), "missing"),
    "polars-row": (lambda: polars().Series([[1.0], None, [2.0]], dtype=polars().Array(float, 1)), "missing"),
    "polars-fields": (lambda: polars().Series([{"a": 1.0, "b": datetime.date(2020, 1, 1)}] * 3), "dates"),
    "polars-record": (lambda: polars().Series([{"a": 1.0}, None, {"a": 2.0}]), "missing"),
    "dask-categories": (lambda: dask_frame(pd.Series(CODES, dtype="category")), "categorical"),
    "dask-nullable": (lambda: dask_frame(pd.Series([1, None, 3], dtype="Int64")), "missing"),
    "xarray-categories": (lambda: xarray().DataArray(pd.Categorical(CODES)), "categorical"),
    "xarray-nullable": (lambda: xarray().DataArray(pd.array([1, None, 3], "Int64")), "missing"),
    "xarray-dates": (lambda: xarray().DataArray(np.zeros(3, "datetime64[ns]")), "dates"),
    "huge-integer": (lambda: [1, 2, SECRET**99], "float64 cannot hold"),
}


@pytest.mark.parametrize("kind", BAD_VECTORS)
def test_what_only_one_library_can_hold_is_refused_too(kind):
    make, cause = BAD_VECTORS[kind]
    assert str(SECRET) not in check_refused(ValueError, gl.crossprod, X, make(), match=f"(^|of )y .*{cause}")


def test_a_sparse_column_with_gaps_is_named():
    frame = pd.DataFrame({"dose": X[:, 0], "count": pd.Series([1, 3, np.nan]).astype(pd.SparseDtype(int, np.nan))})
    check_refused(ValueError, gl.gram, frame, match="^column 'count' of x has missing")


VALUES = np.array([1.0, 0.0, 3.0])
GOOD_VECTORS = {
    "sparse-integers": lambda: pd.Series([1, 0, 3]).astype(pd.SparseDtype(int, 0)),
    "sparse-without-gaps": lambda: pd.Series([1, 0, 3]).astype(pd.SparseDtype(int, np.nan)),
    "decimals": lambda: [decimal.Decimal(value) for value in VALUES],
    "pandas-objects": lambda: pd.Series(VALUES, dtype=object),
    "arrow-runs": lambda: arrow().RunEndEncodedArray.from_arrays([1, 2, 3], VALUES),
    "polars-objects": lambda: polars().Series(VALUES.tolist(), dtype=polars().Object),
    "polars-wide-integers": lambda: polars().Series([1, 0, 3], dtype=polars().Int128),
    "xarray-nullable": lambda: xarray().DataArray(pd.array([1, 0, 3], "Int64")),
}


@over_kinds_of_route
@pytest.mark.parametrize("kind", GOOD_VECTORS)
def test_numbers_in_any_wrapping_are_taken(route, kind):
    check(route, gl.gram, X, GOOD_VECTORS[kind](), values=[X, VALUES])


@over_kinds_of_route
@pytest.mark.parametrize("container", TABLES)
def test_a_table_of_mixed_numbers_counts_as_float64(route, container):
    columns = {
        "f": [0.5, np.nan, 2.0],
        "i": [1, 2, 3],
        "b": [True, False, True],
        "d": list(map(decimal.Decimal, "456")),
    }
    values = np.array(list(columns.values()), dtype=float).T
    check(route, gl.gram, TABLES[container](arrow().table(columns)), values=[values])


def test_a_table_of_float32_stays_float32():
    table = arrow().table({"a": X[:, 0].astype("f"), "b": X[:, 1].astype("f")})
    assert {gl.gram(convert(table)).dtype.name for convert in TABLES.values()} == {"float32"}


def test_a_polars_series_of_rows_or_records_is_a_matrix():
    for series in (polars().Series(X), as_polars(X).to_struct()):
        assert_allclose(gl.gram(series), X.T @ X)


def test_an_arrow_table_may_repeat_a_name():
    assert_allclose(gl.gram(arrow().table(list(X.T.copy()), names=["a", "a"])), X.T @ X)


@pytest.mark.parametrize("container", TABLES)
def test_a_dependent_column_is_named_and_its_values_are_not(container):
    column = [SECRET, 1.0, 2.0]
    table = TABLES[container](arrow().table({"dose": column, "again": column}))
    with pytest.raises(np.linalg.LinAlgError, match="column 'again' is") as caught:
        gl.wls(table, VALUES)
    assert str(SECRET) not in str(caught.value)


def test_a_dependent_column_of_an_xarray_is_named_by_its_coordinate():
    design = xarray().DataArray(X[:, [0, 0]], dims=["row", "term"], coords={"term": ["dose", "again"]})
    with pytest.raises(np.linalg.LinAlgError, match="column 'again' is"):
        gl.wls(design, VALUES)


def test_a_column_name_cannot_steer_the_terminal():
    class Label:
        def __repr__(self):
            return "\x1b[2J\nname"

    for label in ("\x1b[2J\nname", Label()):
        message = check_refused(ValueError, gl.gram, pd.DataFrame({label: ["a"]}), match="name")
        assert message.isprintable()


def test_another_librarys_message_stays_out_of_the_log():
    query = polars().LazyFrame({"a": [f"x{SECRET}"]}).cast(float)
    with gl.diagnostics.capture() as records, pytest.raises(ValueError, match=r"^x, a LazyFrame, raised") as caught:
        gl.gram(query)
    assert str(SECRET) in str(caught.value.__cause__)
    assert str(SECRET) not in records[0].error


def test_an_xarray_dataset_is_told_what_to_pass():
    check_refused(TypeError, gl.gram, xarray().Dataset({"a": ("row", VALUES)}), match="^x is an xarray Dataset")


def test_the_adjoint_of_a_complex_resident_checks_its_vector():
    with gl.resident(X * 1j) as operator:
        assert_array_equal(operator.rmatvec(pd.Series(VALUES)), operator.rmatvec(VALUES))
        with pytest.raises(ValueError, match="masked"):
            operator.rmatvec(masked(VALUES))


def test_a_frame_of_one_type_is_not_copied():
    frame = pd.DataFrame(normal(100_000, 10))
    with gl.policy_context(mode="cpu"):
        gl.matmul(np.ones(len(frame)), frame)
        vector = np.ones(len(frame))
        assert peak_of(gl.matmul, vector, frame)[1] < frame.to_numpy().nbytes / 10


@pytest.mark.slow
def test_narwhals_is_not_imported_for_plain_numbers():
    program = (
        "import sys, pandas, gpu_linalg; gpu_linalg.gram(pandas.DataFrame([[1.0, 2]]), pandas.Series([1.0])); "
        "print('narwhals' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"
