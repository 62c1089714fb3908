"""`design` and `transform` of pandas, polars and Arrow tables."""

import datetime
import decimal
import pickle
import re
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gpu_linalg as gl

SECRET = "s3cret"
TEXT = ["west", "east", "north", "east"]
SORTED, OWN_ORDER = ["east", "north", "west"], ["west", "unused", "north", "east"]
NUMBERS = [1, 0, 1, 1]


def polars():
    return pytest.importorskip("polars")


def arrow():
    return pytest.importorskip("pyarrow")


def in_pandas(values, dtype=None):
    return pd.DataFrame({"v": pd.Series(values, dtype=dtype)})


def in_polars(values, dtype=None):
    return polars().DataFrame([polars().Series("v", values, dtype=dtype)])


def in_arrow(*chunks, type=None):
    return arrow().table({"v": arrow().chunked_array(chunks, type)})


def dictionary(indices, levels, ordered=False):
    return arrow().DictionaryArray.from_arrays(arrow().array(indices, "int8"), levels, ordered=ordered)


def arrow_backed(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


def polars_categorical_after_others():
    pl = polars()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning), pl.StringCache():
        others = pl.Series(["zz", "north", "aa", "west"], dtype=pl.Categorical)
        return pl.DataFrame({"v": pl.concat([others, pl.Series(TEXT, dtype=pl.Categorical)])})[4:]


def one_hot(values, levels):
    return np.array([[value == level for level in levels] for value in values], float).reshape(len(values), len(levels))


FACTORS = {
    "pandas-object": (lambda: in_pandas(TEXT, object), SORTED),
    "pandas-default": (lambda: in_pandas(TEXT), SORTED),
    "pandas-string": (lambda: in_pandas(TEXT, "string[python]"), SORTED),
    "pandas-arrow-string": (lambda: arrow() and in_pandas(TEXT, "string[pyarrow]"), SORTED),
    "pandas-arrow-type": (lambda: arrow_backed(in_arrow(TEXT)), SORTED),
    "pandas-arrow-dictionary": (lambda: arrow_backed(in_arrow(dictionary([0, 3, 2, 3], OWN_ORDER))), OWN_ORDER),
    "pandas-sparse-text": (lambda: in_pandas(pd.arrays.SparseArray(np.array(TEXT, object), fill_value="east")), SORTED),
    "pandas-category": (lambda: in_pandas(TEXT, pd.CategoricalDtype(OWN_ORDER)), OWN_ORDER),
    "pandas-ordered": (lambda: in_pandas(TEXT, pd.CategoricalDtype(OWN_ORDER, ordered=True)), OWN_ORDER),
    "pandas-series": (lambda: in_pandas(TEXT)["v"], SORTED),
    "polars-string": (lambda: in_polars(TEXT), SORTED),
    "polars-categorical": (lambda: in_polars(TEXT, polars().Categorical), SORTED),
    "polars-categorical-after-others": (polars_categorical_after_others, SORTED),
    "polars-enum": (lambda: in_polars(TEXT, polars().Enum(OWN_ORDER)), OWN_ORDER),
    "polars-object": (lambda: in_polars(TEXT, polars().Object), SORTED),
    "polars-lazy": (lambda: in_polars(TEXT).lazy(), SORTED),
    "polars-series": (lambda: in_polars(TEXT)["v"], SORTED),
    "narwhals": (lambda: pytest.importorskip("narwhals").from_native(in_pandas(TEXT)), SORTED),
    "arrow-string": (lambda: in_arrow(TEXT[:1], TEXT[1:]), SORTED),
    "arrow-large-string": (lambda: in_arrow(TEXT, type=arrow().large_string()), SORTED),
    "arrow-string-view": (lambda: in_arrow(TEXT, type=arrow().string_view()), SORTED),
    "arrow-runs": (lambda: in_arrow(arrow().RunEndEncodedArray.from_arrays([1, 2, 3, 4], TEXT)), SORTED),
    "arrow-batch": (lambda: in_arrow(TEXT).to_batches()[0], SORTED),
    "arrow-dictionary": (lambda: in_arrow(dictionary([0, 3], OWN_ORDER), dictionary([2, 3], OWN_ORDER)), OWN_ORDER),
    "arrow-sliced": (lambda: in_arrow(dictionary([1, 0, 3, 2, 3], OWN_ORDER))[1:], OWN_ORDER),
    "arrow-dictionaries": (lambda: in_arrow(dictionary([0, 1], TEXT[:2]), dictionary([0, 1], TEXT[2:])), SORTED),
    "arrow-ordered-and-growing": (
        lambda: in_arrow(dictionary([0], OWN_ORDER[:2], True), dictionary([3, 2, 3], OWN_ORDER, True)),
        OWN_ORDER,
    ),
    "arrow-null-and-twin": (lambda: in_arrow(dictionary([0, 1, 2, 3], [*TEXT, None])), TEXT[:3]),
}
NUMERIC = {
    "pandas-int8": (lambda: in_pandas(NUMBERS, "int8"), 1),
    "pandas-bool": (lambda: in_pandas(NUMBERS, bool), 1),
    "pandas-float32": (lambda: in_pandas(NUMBERS, "float32"), 4),
    "pandas-nullable-integer": (lambda: in_pandas(NUMBERS, "Int16"), 2),
    "pandas-nullable-boolean": (lambda: in_pandas(NUMBERS, "boolean"), 1),
    "pandas-nullable-float": (lambda: in_pandas(NUMBERS, "Float64"), 8),
    "pandas-objects": (lambda: in_pandas([True, 0.0, 1, decimal.Decimal(1)], object), 8),
    "pandas-sparse": (lambda: in_pandas(NUMBERS, "Sparse[int64]"), 8),
    "pandas-arrow": (lambda: arrow_backed(in_arrow(NUMBERS, type="int32")), 4),
    "polars-uint8": (lambda: in_polars(NUMBERS, polars().UInt8), 1),
    "polars-boolean": (lambda: in_polars(list(map(bool, NUMBERS))), 1),
    "polars-decimal": (lambda: in_polars(list(map(decimal.Decimal, NUMBERS))), 8),
    "arrow-chunks": (lambda: in_arrow(NUMBERS[:1], NUMBERS[1:], type="float32"), 4),
    "arrow-boolean": (lambda: in_arrow(list(map(bool, NUMBERS))), 1),
}
DAY = datetime.datetime(2020, 1, 1)
REFUSED = {
    "pandas-nan": (lambda: in_pandas([1.0, np.nan]), "missing"),
    "pandas-na": (lambda: in_pandas([1, None], "Int64"), "missing"),
    "pandas-boolean-na": (lambda: in_pandas([True, None], "boolean"), "missing"),
    "pandas-none": (lambda: in_pandas([None, SECRET], object), "missing"),
    "pandas-all-none": (lambda: in_pandas([None, None], object), "missing"),
    "pandas-nan-in-text": (lambda: in_pandas([np.nan, SECRET], object), "missing"),
    "pandas-na-in-objects": (lambda: in_pandas([SECRET, pd.NA], object), "missing"),
    "pandas-string-na": (lambda: in_pandas([SECRET, None], "string"), "missing"),
    "pandas-category-na": (lambda: in_pandas([SECRET, None], "category"), "missing"),
    "pandas-mixed": (lambda: in_pandas([SECRET, 1], object), "int and str"),
    "pandas-text-and-lists": (lambda: in_pandas([SECRET, [1]], object), "lists"),
    "pandas-dates": (lambda: in_pandas([DAY]), "dates"),
    "pandas-zoned-dates": (lambda: in_pandas([DAY], "datetime64[ns, UTC]"), "dates"),
    "pandas-date-objects": (lambda: in_pandas([DAY.date()]), "dates"),
    "pandas-durations": (lambda: in_pandas([DAY - DAY]), "durations"),
    "pandas-complex": (lambda: in_pandas([1j]), "complex"),
    "pandas-bad-code": (lambda: in_pandas(pd.Categorical.from_codes([5], [SECRET], validate=False)), "code beyond"),
    "polars-null": (lambda: in_polars([1, None]), "missing"),
    "polars-nan": (lambda: in_polars([1.0, np.nan]), "missing"),
    "polars-null-text": (lambda: in_polars([SECRET, None]), "missing"),
    "polars-null-category": (lambda: in_polars([SECRET, None], polars().Categorical), "missing"),
    "polars-dates": (lambda: in_polars([DAY]), "dates"),
    "polars-lists": (lambda: in_polars([[1], [2]]), "lists"),
    "polars-records": (lambda: in_polars([{"a": 1}]), "records"),
    "arrow-null": (lambda: in_arrow([1], [None, 2]), "missing"),
    "arrow-null-text": (lambda: in_arrow([SECRET, None]), "missing"),
    "arrow-null-level": (lambda: in_arrow(dictionary([0, 1], [SECRET, None])), "missing"),
    "arrow-dates": (lambda: in_arrow([DAY]), "dates"),
}


@pytest.mark.parametrize("kind", FACTORS)
def test_categories_and_text_become_a_factor(kind):
    make, levels = FACTORS[kind]
    x = gl.design(make())
    assert x.columns == [f"v[{level}]" for level in levels]
    assert_array_equal(x.toarray(), one_hot(TEXT, levels))
    assert x.nbytes == len(TEXT)


@pytest.mark.parametrize("kind", FACTORS)
def test_any_kind_of_column_is_coded_again_by_level(kind):
    levels = ["north", "other", "west", "east"]
    x = gl.design(in_pandas(["other"], pd.CategoricalDtype(levels)), drop_first=True)
    assert_array_equal(x.transform(FACTORS[kind][0]()).toarray(), one_hot(TEXT, levels[1:]))
    with pytest.raises(ValueError, match=r"column 'v' of new_table .* not among its 2 levels, first in row 1") as error:
        gl.design(in_pandas(["west", "north"])).transform(FACTORS[kind][0]())
    assert "east" not in str(error.value)


@pytest.mark.parametrize("kind", NUMERIC)
def test_numbers_keep_their_size(kind):
    make, size = NUMERIC[kind]
    x = gl.design(make())
    assert (x.columns, x.nbytes) == (["v"], size * len(NUMBERS))
    assert_array_equal(x.toarray()[:, 0], NUMBERS)


@pytest.mark.parametrize("kind", REFUSED)
def test_a_refusal_names_the_column_and_no_data(kind):
    make, cause = REFUSED[kind]
    with pytest.raises(ValueError, match=f"column 'v' of data .*{cause}") as error:
        gl.design(make())
    assert SECRET not in str(error.value)


@pytest.mark.parametrize("kind", [kind for kind in FACTORS | NUMERIC if kind != "narwhals"])
def test_no_rows(kind):
    table = (FACTORS | NUMERIC)[kind][0]()
    x = gl.design(table, intercept=True)
    assert x.transform(table[:0]).toarray().shape == (0, x.shape[1])
    empty = gl.design(table[:0], intercept=True, drop_first=True)
    assert_array_equal(gl.gram(empty), np.zeros((len(empty.columns),) * 2))


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    kinds=st.lists(st.sampled_from("ffibct"), max_size=9), rows=st.integers(1, 9), flags=st.tuples(*[st.booleans()] * 2)
)
@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_any_mix_of_columns_equals_get_dummies(library, kinds, rows, flags):
    random, (intercept, drop_first) = np.random.default_rng(rows), flags
    makers = {
        "f": lambda: random.random(rows),
        "i": lambda: random.integers(-9, 9, rows),
        "b": lambda: random.random(rows) < 0.5,
        "c": lambda: pd.Categorical(random.choice(["b", "a", "c"], rows)),
        "t": lambda: random.choice(["é", "", "Z", "a"], rows),
    }
    frame = pd.DataFrame({f"v{position}": makers[kind]() for position, kind in enumerate(["f", *kinds])})
    expected = [pd.get_dummies(frame[[name]], prefix_sep="[", drop_first=drop_first) for name in frame]
    expected = pd.concat([pd.DataFrame({"intercept": np.ones(rows)})] * intercept + expected, axis=1)
    table = frame if library == "pandas" else arrow().table(frame)
    table = polars().from_arrow(table) if library == "polars" else table
    x = gl.design(table, intercept=intercept, drop_first=drop_first)
    assert x.columns == [name + "]" * ("[" in name) for name in expected]
    assert_array_equal(x.toarray(), expected.to_numpy(float))
    assert_array_equal(x.transform(frame.iloc[::-1, ::-1]).toarray(), x.toarray()[::-1])


def test_no_columns_and_one_level():
    frame = pd.DataFrame({"v": ["only"] * 3})
    assert gl.design(frame).columns == ["v[only]"]
    for x in gl.design(frame, drop_first=True), gl.design(frame[[]]):
        assert (x.shape, x.columns, x.toarray().shape) == ((3, 0), [], (3, 0))
        assert_array_equal(x @ np.zeros(0), np.zeros(3))
    assert_array_equal(gl.gram(gl.design(frame, intercept=True, drop_first=True)), [[3]])
    with pytest.raises(ValueError, match="not among its 1 levels"):
        gl.design(frame, drop_first=True).transform(pd.DataFrame({"v": ["other"]}))


def test_categories_of_any_kind_are_levels():
    ages, days = np.array([15, 45, 25]), pd.to_datetime(["2020-01-02", "2020-01-01", "2020-01-02"])
    frame = pd.DataFrame({"age": pd.cut(ages, [0, 30, 60]), "n": pd.Categorical(ages), "day": pd.Categorical(days)})
    x = pickle.loads(pickle.dumps(gl.design(frame)))
    assert x.columns[:5] == ["age[(0, 30]]", "age[(30, 60]]", "n[15]", "n[25]", "n[45]"]
    assert x.columns[5:] == ["day[2020-01-01]", "day[2020-01-02]"]
    plain = frame.assign(n=ages.astype(float), day=days.as_unit("s"))
    assert_array_equal(x.transform(plain).toarray(), x.toarray())


def test_names_that_repeat_or_are_not_text():
    frame = pd.DataFrame([[1.0, "a", 2.0, 3.0], [4.0, "b", 5.0, 6.0]], columns=["v", 0, "v", ("p", "q")])
    x = gl.design(frame)
    assert x.columns == ["v", "0[a]", "0[b]", "v", "('p', 'q')"]
    assert_array_equal(x.transform(frame.iloc[:, [3, 0, 2, 1]]).toarray(), [[1, 1, 0, 2, 3], [4, 0, 1, 5, 6]])
    with pytest.raises(ValueError, match="column 'v' of new_table comes 1 times, and 2 in the design"):
        x.transform(frame.iloc[:, 1:])
    nameless = pd.DataFrame([[1.0, 2.0]], columns=[np.nan, np.nan])
    assert_array_equal(gl.design(nameless).transform(nameless).toarray(), nameless)
    alike = pd.DataFrame([[1.0, 2.0]], columns=[0, "0"])
    assert_array_equal(gl.design(alike).transform(alike.iloc[:, ::-1]).toarray(), alike)
    with pytest.raises(ValueError, match="column '0' of the design is not in"):
        gl.design(alike).transform(alike[[0]])
    numbered = gl.design(pd.DataFrame([[1.0, 2.0]]))
    assert_array_equal(numbered.transform(in_arrow([0]).from_pydict({"1": [7], "0": [8]})).toarray(), [[8, 7]])


def test_what_transform_refuses():
    frame = pd.DataFrame({"age": [1.0, 2.0], "region": ["n", "s"]})
    x = gl.design(frame)
    for table, cause in [
        (frame[["age"]], "column 'region' of the design is not in new_table"),
        (frame.assign(age=SECRET), "column 'age' of new_table is categorical or text"),
        (frame.assign(age=np.nan), "column 'age' of new_table has missing"),
        (frame.assign(region=None), "column 'region' of new_table has missing"),
    ]:
        with pytest.raises(ValueError, match=cause):
            x.transform(table)
    with pytest.raises(TypeError, match="must be a pandas, polars or Arrow table, not ndarray"):
        x.transform(np.ones((2, 2)))
    with pytest.raises(TypeError, match="did not come from tables alone"):
        gl.hstack([x, np.ones(2)]).transform(frame)


def test_transform_survives_stacking_and_pickling():
    frame = pd.DataFrame({"age": [1.0, 2.0], "region": ["n", "s"], "sex": ["m", "f"], "when": DAY})
    x = gl.design(gl.hstack([gl.design(frame[["region"]], drop_first=True), frame[["sex", "age"]]]), intercept=True)
    new = pickle.loads(pickle.dumps(x)).transform(frame[1:]).transform(frame[:1])
    assert new.columns == x.columns == ["intercept", "region[s]", "sex[f]", "sex[m]", "age"]
    assert_array_equal(new.toarray(), [[1, 0, 0, 1, 1]])


@pytest.mark.parametrize("order", "CF")
def test_neighbours_in_one_buffer_are_borrowed_as_one_block(order):
    values = np.asarray(np.arange(40.0).reshape(8, 5), order=order)
    frame = pd.DataFrame(values, columns=list("abcde"), copy=False)
    frame.insert(3, "region", pd.Categorical(list("nsnsnsns")))
    x = gl.design(frame)
    assert x._names == ("a to c", "region", "d to e")
    values += 1
    del frame
    assert_array_equal(x.toarray()[:, [0, 1, 2, 5, 6]], values)


@pytest.mark.parametrize(
    ("types", "blocks", "size"),
    [(["f8"] * 32, 32, 256), (["f8"] + ["i1"] * 32, 2, 40), (["i2", "f4"] * 17, 1, 136)],
    ids=["borrowed", "joined by type", "joined in one type"],
)
def test_many_separate_columns_are_copied_into_few_blocks(types, blocks, size):
    columns = {f"v{position}": (np.arange(3) - position).astype(dtype) for position, dtype in enumerate(types)}
    x = gl.design(pd.DataFrame(columns, copy=False))
    assert (len(x._names), x.nbytes, x.columns) == (blocks, 3 * size, list(columns))
    assert_array_equal(x.toarray(), np.column_stack(list(columns.values())))


def test_columns_that_are_unevenly_spaced_or_reversed_keep_their_values():
    values = np.arange(60.0).reshape(6, 10)
    for picked in [0, 1, 3, 5, 6], [4, 3, 2], [2, 2, 2]:
        frame = pd.DataFrame(dict(enumerate(values[::-2, column] for column in picked)), copy=False)
        assert_array_equal(gl.design(frame).toarray(), values[::-2, picked])


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_a_design_takes_little_memory_beyond_its_codes(library):
    rows, random = 200_000, np.random.default_rng(0)
    frame = pd.DataFrame({name: random.random(rows) for name in "abcd"})
    frame["region"] = pd.Categorical.from_codes(random.integers(200, size=rows), list(map(str, range(200))))
    table = frame if library == "pandas" else arrow().table(frame)
    table = polars().from_arrow(table) if library == "polars" else table
    gl.design(table[:5])
    tracemalloc.start()
    try:
        x = gl.design(table)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert x.nbytes == 33 * rows
    assert held < 1.5 * rows
    assert peak < 8 * rows


def test_later_writes_to_a_categorical_do_not_reach_the_codes():
    codes = np.array([0, 1, 1], np.int8)
    frame = pd.DataFrame({"v": pd.Categorical.from_codes(codes, ["a", "b"])}, copy=False)
    x = gl.design(frame)
    codes[:] = 100
    assert frame["v"].array.codes[0] == 100
    assert_array_equal(x.toarray(), [[1, 0], [0, 1], [0, 1]])


@pytest.mark.skipif(int(pd.__version__.partition(".")[0]) < 3, reason="needs pandas' copy on write")
def test_a_frame_that_is_changed_for_a_prediction_leaves_the_design_as_it_was():
    frame, by = pd.DataFrame({"age": [30.0, 40.0], "treated": [0.0, 1.0]}), pd.Series([1.0, 2.0])
    x, slopes = gl.hstack([gl.design(frame)]), gl.factor([0, 0], by=by)
    frame.loc[:, "treated"] = 1.0
    by.iloc[0] = 9.0
    assert_array_equal(gl.hstack([x, slopes]).toarray(), [[30, 0, 1], [40, 1, 2]])
    assert_array_equal(x.transform(frame).toarray(), [[30, 1], [40, 1]])


def test_rows_in_another_order_are_paired_by_position_with_a_warning():
    frame = pd.DataFrame({"age": [1.0, 2.0, 3.0], "region": list("nsn")})
    shuffled = frame.iloc[[2, 0, 1]]
    for build in (
        lambda other: gl.hstack([gl.design(frame), other["age"]]),
        lambda other: gl.factor(frame["region"], by=other["age"]),
        lambda other: gl.tensor(gl.factor(frame["region"]), gl.factor(other["region"])),
    ):
        with pytest.warns(UserWarning, match="paired by position") as caught:
            x = build(shuffled)
        assert [warning.filename for warning in caught] == [__file__]
        assert_array_equal(x.toarray(), build(shuffled.reset_index(drop=True)).toarray())


@pytest.mark.parametrize("hold", [lambda x: x, gl.resident, gl.asarray], ids=["plain", "resident", "array"])
def test_a_product_warns_of_weights_in_another_order(hold):
    frame = pd.DataFrame({"region": list("nsn"), "age": [1.0, 2.0, 3.0]}, index=[7, 8, 9])
    x, shuffled = hold(gl.design(frame, intercept=True)), frame["age"].iloc[[2, 0, 1]]
    for product in gl.gram, gl.crossprod, lambda x, v: x.T @ v:
        expected = product(x, shuffled.set_axis(frame.index))
        with pytest.warns(UserWarning, match="the rows of the design"):
            assert_array_equal(product(x, shuffled), expected)


@pytest.mark.parametrize("hold", [lambda x: x, gl.resident], ids=["plain", "resident"])
def test_a_product_warns_of_coefficients_in_another_order(hold):
    x = hold(gl.design(pd.DataFrame({"region": list("nsn"), "age": [1.0, 2.0, 3.0]})))
    for product in (
        lambda names: x @ pd.Series([1.0, 2, 3], names),
        lambda names: gl.matmul(pd.DataFrame([[1.0, 2, 3]], columns=names), x.T),
        lambda names: gl.quadratic_diag(x, pd.DataFrame(np.tri(3), x.columns, names)),
    ):
        expected = product(x.columns)
        assert_array_equal(product(["north", "south", "years"]), expected)
        with pytest.warns(UserWarning, match="the columns of the design") as caught:
            assert_array_equal(product(sorted(x.columns)), expected)
        assert [warning.filename for warning in caught] == [__file__]


def test_a_plain_operand_points_to_design():
    for dtype in "category", object, "string":
        with pytest.raises(ValueError, match=r"column 'v' of x .* gpu_linalg\.design"):
            gl.gram(in_pandas(TEXT, dtype))


def test_the_manuals_examples_run(route):
    page = (Path(__file__).parents[2] / "docs" / "designs.md").read_text(encoding="utf-8")
    names = {}
    try:
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)).replace("10_000", "1000"), names)
        np.testing.assert_allclose(names["expected_claims"], [2], rtol=0.15)
    finally:
        names.clear()
