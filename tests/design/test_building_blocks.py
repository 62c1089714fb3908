"""`factor`, `indexed`, `tensor` and `hstack` against their definitions, and what a `Design` offers."""

import copy
import datetime
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator, lsqr

import gpu_linalg as gl
from tests.design.test_building_from_tables import SECRET, arrow, one_hot, polars
from tests.released.test_new_pickles import assert_public

BASIS = np.arange(1.0, 7).reshape(3, 2)
INDEX, BY = np.array([2, 0, 2, 1]), np.array([1.5, -2, 0, 3])
DAYS = [datetime.date(2020, 1, day) for day in (9, 1, 9, 5)]
ZONED = [datetime.datetime(2020, 1, day, tzinfo=datetime.UTC) for day in (9, 1, 9, 5)]

# Each has its levels in the order of INDEX.
VALUES = {
    "list": lambda: ["c", "a", "c", "b"],
    "tuples": lambda: [(1, 2), (0, 5), (1, 2), (1, 1)],
    "text": lambda: np.array(["c", "a", "c", "b"]),
    "text-of-any-length": lambda: np.array(["c", "a", "c", "b"], "T"),
    "text-with-nul": lambda: pd.Series(["a\0c", "a", "a\0c", "a\0b"], dtype=object),
    "bytes": lambda: np.array([b"c", b"a", b"c", b"b"]),
    "small-integers": lambda: np.array([255, 0, 255, 7], np.uint8),
    "negative-integers": lambda: np.array([127, -128, 127, 0], np.int8),
    "large-integers": lambda: np.array([2**64 - 1, 0, 2**64 - 1, 2**64 - 2], np.uint64),
    "swapped-bytes": lambda: INDEX.astype(">i4"),
    "floats": lambda: np.array([np.inf, -0.5, np.inf, 0.0]),
    "dates": lambda: np.array(DAYS, "M8[ns]"),
    "nanoseconds": lambda: INDEX.astype("M8[ns]"),
    "months": lambda: INDEX.astype("m8[M]"),
    "nothing-masked": lambda: np.ma.array(INDEX),
    "resident": lambda: gl.resident(INDEX.copy()),
    "array": lambda: gl.asarray(INDEX, copy=True) + 1,
    "pandas-index": lambda: pd.Index([9, 1, 9, 5]),
    "pandas-multi-index": lambda: pd.MultiIndex.from_tuples(VALUES["tuples"]()),
    "pandas-categorical": lambda: pd.Categorical(list("azam"), categories=list("zma")),
    "pandas-nullable": lambda: pd.array([9, 1, 9, 5], "Int64"),
    "pandas-periods": lambda: pd.Series(pd.PeriodIndex(DAYS, freq="D")),
    "pandas-zoned": lambda: pd.Series(ZONED),
    "polars-integers": lambda: polars().Series([9, 1, 9, 5]),
    "polars-dates": lambda: polars().Series(DAYS),
    "polars-zoned": lambda: polars().Series(ZONED),
    "arrow-integers": lambda: arrow().chunked_array([[9], [1, 9, 5]]),
    "arrow-dates": lambda: arrow().array(DAYS),
    "arrow-zoned": lambda: arrow().array(ZONED),
    "xarray": lambda: pytest.importorskip("xarray").DataArray(["c", "a", "c", "b"]),
}


def mixed():
    return gl.hstack(
        [
            gl.design(pd.DataFrame({"age": BY, "region": list("nsns")}), intercept=True, drop_first=True),
            gl.tensor(gl.factor([1, 1, 2, 2]), gl.indexed(BASIS, INDEX, by=BY)),
            sparse.eye_array(4, 2),
        ]
    )


@pytest.mark.parametrize("kind", VALUES)
def test_a_factor_of_any_column(kind):
    values = VALUES[kind]()
    assert_array_equal(gl.factor(values).toarray(), np.eye(3)[INDEX])
    entries = values if kind == "tuples" else ZONED if "zoned" in kind else np.asarray(values)
    levels = [entries[position] for position in (0, 3, 1)]
    assert_array_equal(gl.factor(values, levels=levels).toarray(), np.eye(3)[2 - INDEX])


@pytest.mark.parametrize("kind", ["dates", "polars-dates", "arrow-dates"])
def test_a_day_is_one_level_in_any_type(kind):
    days = sorted(set(DAYS))
    for levels in days, np.array(days, "M8[D]"), list(np.array(days, "M8[ns]")), pd.to_datetime(days):
        assert_array_equal(gl.factor(VALUES[kind](), levels=levels).toarray(), np.eye(3)[INDEX])


def test_a_factor_with_levels_drop_first_and_by():
    values, levels = pd.Series(list("cacb"), name="region"), ["b", "unused", "c", "a"]
    x = gl.factor(values, levels=levels, drop_first=True, by=pd.Series(BY, name="age"))
    assert x.columns == ["region[unused]:age", "region[c]:age", "region[a]:age"]
    assert_array_equal(x.toarray(), one_hot(values, levels[1:]) * BY[:, None])
    assert gl.factor([True, False]).columns == ["factor[False]", "factor[True]"]
    assert gl.factor([], levels=range(3)).shape == (0, 3)


@pytest.mark.parametrize(("levels", "size"), [(1, 1), (256, 1), (257, 2), (65_536, 2), (65_537, 4)])
def test_codes_take_the_fewest_bytes(levels, size):
    last, beta = np.array([levels - 1, 0]), np.arange(levels, dtype=float)
    categorical, every = pd.Categorical.from_codes(last, range(levels)), np.arange(levels)
    for x in gl.factor(last, levels=every), gl.factor(categorical):
        assert x.nbytes == 2 * size
        assert_array_equal(x @ beta, last)
    assert gl.factor(every).nbytes == levels * size
    assert gl.indexed(beta, last).nbytes == 2 * size + beta.nbytes


def test_a_million_levels_multiply_vectors_and_cost_no_names():
    ids = np.arange(10**6)[::-1]
    x = gl.factor(pd.Series(ids, name="id"))
    assert_array_equal(x @ np.arange(1e6), ids)
    assert_array_equal(x.T @ ids, np.arange(1e6))
    with pytest.raises(MemoryError, match=r"id \(1,000,000 columns\)"):
        gl.gram(gl.hstack([ids, x]))
    tracemalloc.start()
    try:
        pairs = gl.tensor(x, x)
        assert (len(pairs.columns), pairs.columns[-2]) == (10**12, "id[999999]:id[999998]")
        assert len(repr(pairs)) < 1000
        assert tracemalloc.get_traced_memory()[1] < 10**5
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("container", [np.array, np.ndarray.tolist, sparse.csr_array, pd.DataFrame, gl.resident])
def test_indexed_is_the_basis_at_the_index(container):
    x = gl.indexed(container(BASIS.copy()), pd.Series(INDEX, name="age"), by=BY)
    assert x.columns == ["age[0]:by", "age[1]:by"]
    assert_array_equal(x.toarray(), BASIS[INDEX] * BY[:, None])
    assert gl.indexed(container(BASIS.copy()), []).shape == (0, 2)


def test_later_writes_reach_no_index_basis_level_or_sparse_block():
    index, basis, levels, rows = INDEX.astype(np.uint8), BASIS.copy(), np.arange(3), sparse.csr_array(np.eye(4))
    held = gl.asarray(INDEX, copy=True)
    x = gl.hstack([gl.indexed(basis, index), gl.factor(index, levels=levels), rows, gl.indexed(basis, held), held])
    values, names = x.toarray(), list(x.columns)
    for array in index, basis, levels, held, rows.indices, rows.indptr, rows.data:
        array[...] = 200
    assert_array_equal(x.toarray(), values)
    assert x.columns == names


MARGINS = {
    "factor": lambda: gl.factor(INDEX),
    "dropped-by": lambda: gl.factor(list("abba"), drop_first=True, by=np.full(4, 100, np.int8)),
    "smooth": lambda: gl.indexed(BASIS, INDEX[::-1]),
    "smooth-by": lambda: gl.indexed(BASIS, INDEX, by=BY),
    "nothing": lambda: gl.factor([7] * 4, drop_first=True),
}


@pytest.mark.parametrize("first", MARGINS)
@pytest.mark.parametrize("second", MARGINS)
def test_tensor_is_the_kronecker_product_of_each_row(first, second):
    a, b = MARGINS[first](), MARGINS[second]()
    x = gl.tensor(a, b)
    assert_array_equal(x.toarray(), [np.kron(*rows) for rows in zip(a.toarray(), b.toarray(), strict=True)])
    assert x.columns == [f"{left}:{right}" for left in a.columns for right in b.columns]


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("family", ["array", "matrix"])
def test_every_sparse_format(form, family):
    values = np.array([[0, 2, 0], [0, 0, 0], [3, 0, 4]], np.int8)
    x = gl.design(getattr(sparse, f"{form}_{family}")(values), intercept=True)
    assert x.columns == ["intercept", "x1", "x2", "x3"]
    assert_array_equal(x.toarray()[:, 1:], values)


def test_unsorted_and_repeated_entries_are_added_in_a_copy():
    data, places = np.array([1.0, 2, 3, 4]), np.array([2, 0, 2, 1])
    rows = sparse.csr_array((data, places, [0, 3, 4]), shape=(2, 3))
    entries = sparse.coo_array((data, ([0, 0, 0, 1], places)), shape=(2, 3))
    for matrix in rows, entries:
        assert_array_equal(gl.design(matrix).toarray(), [[2, 0, 4], [0, 4, 0]])
        assert_array_equal(matrix.data, [1, 2, 3, 4])
    assert_array_equal(rows.indices, [2, 0, 2, 1])
    assert_array_equal(gl.design(sparse.coo_array([0, 5])).toarray(), [[0], [5]])


@pytest.mark.parametrize(
    ("form", "member"), [("csr", "indices"), ("csc", "indices"), ("coo", "col"), ("csr", "indptr")]
)
@pytest.mark.parametrize("index", [-1, 99])
def test_a_damaged_sparse_matrix_is_refused(form, member, index):
    matrix = sparse.eye_array(4, format=form)
    getattr(matrix, member)[1] = index
    with pytest.raises(ValueError, match="data is a damaged sparse matrix"):
        gl.design(matrix)


def test_hstack_takes_every_kind_and_borrows_arrays():
    dense, narrow = np.ones((4, 2)), np.arange(4, dtype=np.int8)
    others = [
        BY.astype(">f8"),
        BY.astype(np.longdouble),
        BY.astype("f2"),
        gl.resident(BY.copy()),
        gl.asarray(BY.copy()),
    ]
    x = gl.hstack(block for block in [dense, narrow, np.ones((4, 0)), pd.Series(BY, name="age"), list(BY), *others])
    dense[0] = narrow[0] = 9
    assert x.columns[:5] == ["x0", "x1", "x2", "age", "x4"]
    assert_array_equal(x.toarray(), np.column_stack([dense, narrow, *[BY] * 7]))
    assert_allclose(gl.gram(x), x.toarray().T @ x.toarray())


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda: gl.factor([SECRET, None]), ValueError, "values has missing"),
        (lambda: gl.factor([1.0, np.nan]), ValueError, "values has missing"),
        (lambda: gl.factor(np.array([1.0, np.nan])), ValueError, "values has missing"),
        (lambda: gl.factor(np.array(["NaT"], "M8[D]")), ValueError, "values has missing"),
        (lambda: gl.factor(np.ma.array([1, 2], mask=[0, 1])), ValueError, "values has missing"),
        (lambda: gl.factor([1, np.ma.masked]), ValueError, "values has missing"),
        (
            lambda: gl.factor(pd.Series([SECRET], name="v"), levels=["a"]),
            ValueError,
            "column 'v' of values has a value",
        ),
        (lambda: gl.factor([1], levels=[SECRET, 1, SECRET]), ValueError, "levels has a level twice"),
        (lambda: gl.factor([1], levels=[1, None]), ValueError, "levels has missing"),
        (lambda: gl.factor([1], levels={1, 2}), TypeError, "levels must be a sequence"),
        (lambda: gl.factor([SECRET, 1]), ValueError, "int and str, which cannot be sorted"),
        (lambda: gl.factor(SECRET), TypeError, "values must be a sequence"),
        (lambda: gl.factor(np.ones((2, 2))), ValueError, "one column"),
        (lambda: gl.factor(pd.DataFrame({"v": [1]})), ValueError, "one column"),
        (lambda: gl.factor([[1], [2]]), ValueError, "lists"),
        (lambda: gl.factor(np.array([1j])), ValueError, "complex"),
        (lambda: gl.factor([1, 2], by=[1]), ValueError, r"by has shape \(1,\)"),
        (lambda: gl.factor([1, 2], by=np.ones((2, 2))), ValueError, "one number for each"),
        (lambda: gl.factor([1], by=[SECRET]), ValueError, "by holds text"),
        (lambda: gl.factor([1], by=pd.Series([np.nan], name="v")), ValueError, "column 'v' of by has missing"),
        (lambda: gl.factor([1], drop_first="no"), TypeError, "drop_first must be True or False"),
        (lambda: gl.indexed(BASIS, [0, 3]), ValueError, "index is out of range, first in row 1"),
        (lambda: gl.indexed(BASIS, [0, 256]), ValueError, "out of range"),
        (lambda: gl.indexed(BASIS, pd.Series([-1], name="v")), ValueError, "column 'v' of index is out of range"),
        (lambda: gl.indexed(np.ones((300, 1)), np.array([-1], "i1")), ValueError, "out of range"),
        (lambda: gl.indexed(BASIS, [0.5]), ValueError, "must hold integers"),
        (lambda: gl.indexed(BASIS, [True]), ValueError, "must hold integers"),
        (lambda: gl.indexed(BASIS, [np.nan]), ValueError, "index has missing"),
        (lambda: gl.indexed(BASIS, pd.cut([1, 2], 3)), ValueError, "index is categorical or text; pass its codes"),
        (lambda: gl.indexed(BASIS, pd.Series([SECRET], name="v")), ValueError, "'v' of index is categorical or text"),
        (lambda: gl.indexed(BASIS, pd.DataFrame({"v": [0]})), ValueError, "one column"),
        (lambda: gl.indexed(BASIS, [[0]]), ValueError, "one column"),
        (lambda: gl.indexed(np.ones((2, 2, 2)), [0]), ValueError, "basis must be a matrix"),
        (lambda: gl.tensor(gl.factor([1]), np.ones(1)), TypeError, "b must be one factor"),
        (lambda: gl.tensor(mixed(), gl.factor(INDEX)), TypeError, "a must be one factor"),
        (lambda: gl.tensor(gl.tensor(*[gl.factor([1])] * 2), gl.factor([1])), TypeError, "a must be one factor"),
        (lambda: gl.tensor(gl.factor([1]), gl.factor([1, 2])), ValueError, "b has 2 rows, but a has 1"),
        (lambda: gl.hstack([]), ValueError, "empty"),
        (lambda: gl.hstack(np.ones((2, 2))), TypeError, "list of blocks"),
        (lambda: gl.hstack([np.ones(2), np.ones(3)]), ValueError, r"blocks\[1\] has 3 rows"),
        (lambda: gl.hstack([np.ones(2), 1]), ValueError, r"blocks\[1\] must be a matrix or a vector"),
        (lambda: gl.hstack([mixed().T]), ValueError, "transpose"),
        (lambda: gl.design(sparse.eye_array(2, dtype=complex)), ValueError, "complex"),
        (lambda: gl.design({"v": [1]}), ValueError, "dict; make a table"),
    ],
)
def test_a_refusal_names_its_cause(build, error, cause):
    with pytest.raises(error, match=cause) as caught:
        build()
    assert SECRET not in str(caught.value)


def test_what_a_design_says_of_itself():
    x = mixed()
    assert (x.shape, x.T.shape, x.T.T.shape, len(x), len(x.T)) == ((4, 9), (9, 4), (4, 9), 4, 9)
    assert (x.ndim, x.dtype) == (2, np.float64)
    assert_array_equal(x.T.toarray(), x.toarray().T)
    assert repr(gl.factor(["a"])) == "Design(shape=(1, 1), nbytes=1, columns=['factor[a]'])"


def test_columns_serve_as_a_list():
    columns = mixed().columns
    assert columns[:4] == ["intercept", "age", "region[s]", "factor[1]:basis[0]:by"]
    assert (columns[-1], columns[np.int64(1)], columns.index("region[s]")) == ("x8", "age", 2)
    assert columns != [*columns[:-1], "other"]
    assert pd.Series(range(9), index=columns)["age"] == 1
    assert list(pd.DataFrame(np.ones((1, 9)), columns=columns)) == np.array(columns).tolist() == list(columns)
    assert type(pickle.loads(pickle.dumps(columns))) is list
    with pytest.raises(IndexError, match="9 columns"):
        columns[9]


def test_products_from_either_side_and_in_scipy():
    x, v, beta = mixed(), np.arange(4.0), np.arange(9.0)
    dense, operator = x.toarray(), aslinearoperator(x)
    assert_allclose(x @ beta, dense @ beta)
    assert_allclose(v @ x, v @ dense)
    assert_allclose(list(beta) @ x.T, dense @ beta)
    assert_allclose(operator @ np.eye(9), dense)
    assert_allclose(operator.H @ np.eye(4), dense.T)
    assert_allclose(lsqr(x, v, atol=1e-14, btol=1e-14)[0], np.linalg.lstsq(dense, v)[0], atol=1e-9)


@pytest.mark.parametrize("use", [np.asarray, np.linalg.norm, gl.cholesky, lambda x: x == 0, bool])
def test_nothing_expands_a_design_unasked(use):
    with pytest.raises(TypeError, match=r"toarray\(\)"):
        use(mixed())


def test_a_pickle_names_only_public_modules_and_keeps_the_size():
    x = mixed()
    assert_public([x, x.T, gl.indexed(pd.DataFrame(BASIS), INDEX)])
    for twin in pickle.loads(pickle.dumps(x.T)).T, copy.deepcopy(x), copy.copy(x):
        assert (twin.columns, twin.nbytes) == (x.columns, x.nbytes)
        assert_array_equal(twin.toarray(), x.toarray())
        assert_allclose(gl.gram(twin), gl.gram(x))
