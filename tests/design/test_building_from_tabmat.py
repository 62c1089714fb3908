"""`design` of tabmat's matrices, against their own dense forms and names."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpu_linalg as gl

tabmat = pytest.importorskip("tabmat")

ROWS = 40
WITH_GAPS = pd.Categorical(["b", None, "a", "c"] * (ROWS // 4))


def frame():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": random.random(ROWS),
            "region": pd.Categorical(random.choice(list("nsewc"), ROWS)),
            "rare": np.arange(ROWS) == 7,
            "power": random.random(ROWS),
            "sex": pd.Categorical(random.choice(list("fm"), ROWS)),
            "claims": np.where(np.arange(ROWS) == 3, 2.0, 0),
            "weight": random.random(ROWS),
        }
    )


def scattered():
    """Even the factor's columns lie apart."""
    members = [tabmat.CategoricalMatrix(frame()["region"], column_name="r"), tabmat.DenseMatrix(np.ones((ROWS, 2)))]
    return tabmat.SplitMatrix(members, [np.array([0, 1, 3, 5, 6]), np.array([2, 4])])


MATRICES = {
    "dense": lambda: tabmat.DenseMatrix(frame()[["age", "power"]].to_numpy("f4"), column_names=["age", None]),
    "sparse": lambda: tabmat.SparseMatrix(sparse.csc_matrix(np.eye(ROWS, 3))),
    "factor": lambda: tabmat.CategoricalMatrix(frame()["region"], column_name="region"),
    "factor-dropped": lambda: tabmat.CategoricalMatrix(frame()["region"], drop_first=True, column_name="region"),
    "missing-zero": lambda: tabmat.CategoricalMatrix(WITH_GAPS, cat_missing_method="zero", column_name="g"),
    "missing-zero-dropped": lambda: tabmat.CategoricalMatrix(
        WITH_GAPS, drop_first=True, cat_missing_method="zero", column_name="g"
    ),
    "missing-converted": lambda: tabmat.CategoricalMatrix(WITH_GAPS, cat_missing_method="convert", column_name="g"),
    "from_df": lambda: tabmat.from_df(frame()),
    "from_df-dropped": lambda: tabmat.from_df(frame(), drop_first=True, cat_position="end"),
    "own-format": lambda: tabmat.from_df(frame(), categorical_format="{name}={category}"),
    "formula": lambda: tabmat.from_formula(
        "1 + bs(age, 4) + region * sex + region:power", frame(), ensure_full_rank=True
    ),
    "scattered": scattered,
}
each_matrix = pytest.mark.parametrize("kind", MATRICES)


@each_matrix
def test_the_columns_keep_their_order_and_names(kind):
    matrix = MATRICES[kind]()
    x = gl.design(matrix, intercept=True)
    assert_array_equal(x.toarray(), np.column_stack([np.ones(ROWS), matrix.toarray()]))
    assert x.columns == ["intercept", *(name or f"x{at}" for at, name in enumerate(matrix.get_names(), 1))]
    assert_allclose(gl.gram(x), x.toarray().T @ x.toarray(), atol=1e-12)


@each_matrix
@pytest.mark.parametrize(("shifted", "scaled"), [(True, True), (True, False), (False, True)])
def test_a_standardized_matrix(kind, shifted, scaled):
    matrix, random = MATRICES[kind](), np.random.default_rng(1)
    shift, scale = random.random((2, matrix.shape[1]))
    standardized = tabmat.StandardizedMatrix(matrix, shift * shifted, scale if scaled else None)
    x = gl.design(standardized)
    assert_allclose(x.toarray(), standardized.toarray(), rtol=1e-15)
    assert x.columns == gl.design(matrix).columns


def test_a_shift_that_would_fill_in_too_much_is_refused_and_a_scale_is_not():
    for matrix in tabmat.CategoricalMatrix(np.arange(20_000)), tabmat.SparseMatrix(sparse.eye(20_000, format="csc")):
        with pytest.raises(ValueError, match=r"shifts 20,000 .* 3,200,000,000 bytes.*unstandardize"):
            gl.design(tabmat.StandardizedMatrix(matrix, np.ones(20_000)))
        assert gl.design(tabmat.StandardizedMatrix(matrix, np.zeros(20_000), np.ones(20_000))).nbytes < 10**6


def test_numbers_are_borrowed_and_codes_are_not():
    dense, factor = tabmat.DenseMatrix(np.ones((ROWS, 2))), MATRICES["factor"]()
    x, before = gl.hstack([dense, factor]), factor.toarray()
    dense.unpack()[0, 0] = 5
    factor.indices = np.array(factor.indices)
    again = gl.design(factor)
    factor.indices[:] = 10**6
    assert x.toarray()[0, 0] == 5
    assert_array_equal(again.toarray(), before)
    with pytest.raises(ValueError, match="code beyond its categories"):
        gl.design(factor)


@pytest.mark.parametrize(("levels", "size"), [(255, 1), (256, 2)])
def test_missing_values_count_as_a_level_in_the_size_of_the_codes(levels, size):
    values = pd.Categorical.from_codes([-1, levels - 1, 0], range(levels))
    matrix = tabmat.CategoricalMatrix(values, cat_missing_method="zero")
    assert gl.design(matrix).nbytes == 3 * size
    assert_array_equal(gl.design(matrix).toarray(), matrix.toarray())


def test_drop_first_belongs_to_tabmat():
    with pytest.raises(ValueError, match="give drop_first where it is made"):
        gl.design(MATRICES["from_df"](), drop_first=True)
