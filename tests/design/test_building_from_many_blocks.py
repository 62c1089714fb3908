"""Many neighbouring blocks of numbers become a few, with the same columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpu_linalg as gl

ROWS = 30


def dense(width=1, dtype="f8"):
    return lambda random: random.integers(-3, 4, (ROWS, width)).astype(dtype)


def stored(width=1, dtype="f8"):
    return lambda random: sparse.csc_array(dense(width, dtype)(random) * (random.random((ROWS, width)) < 0.1))


def factor(random):
    return gl.factor(random.integers(2, size=ROWS), levels=[0, 1])


@pytest.mark.parametrize(
    ("makers", "blocks"),
    [
        pytest.param([dense()] * 32, 32, id="few"),
        pytest.param([dense()] * 100, 1, id="vectors"),
        pytest.param([dense(1, "i1")] * 40 + [dense(2)] * 3, 2, id="types in turn"),
        pytest.param([dense(1, "i2"), dense(3, "f2"), dense(1, "?")] * 20, 1, id="types interleaved"),
        pytest.param([stored(), stored(9, "i1")] * 20, 1, id="sparse"),
        pytest.param([dense()] * 20 + [stored()] * 20, 2, id="dense, then sparse"),
        pytest.param([dense(), stored(2)] * 20 + [dense(), stored(50)], 2, id="dense and sparse interleaved"),
        pytest.param([dense()] * 40 + [dense(33), factor] + [dense()] * 2, 5, id="beside others"),
    ],
)
@pytest.mark.parametrize("rows", [ROWS, 0])
def test_hstack_joins_them(makers, blocks, rows):
    random = np.random.default_rng(0)
    given = [make(random) for make in makers]
    given = (
        [(gl.factor([], levels=[0, 1]) if isinstance(b, gl.Design) else b[:0]) for b in given] if not rows else given
    )
    expected = np.hstack([block.toarray() if hasattr(block, "toarray") else block for block in given], dtype=float)
    x = gl.hstack(given)
    assert len(x._form) == blocks
    assert_array_equal(x.toarray(), expected)
    assert_allclose(gl.gram(x), expected.T @ expected)


def test_they_keep_their_names_and_small_types_and_a_wide_block_stays_borrowed():
    wide, ones = np.zeros((ROWS, 33)), np.ones(ROWS, np.int8)
    x = gl.hstack([wide, *[pd.Series(ones, name=f"snp{at}") if at % 2 else ones for at in range(40)]])
    wide += 1
    assert x.columns[33:] == [f"snp{at}" if at % 2 else f"x{33 + at}" for at in range(40)]
    assert x.nbytes == wide.nbytes + 40 * ROWS
    assert_array_equal(x.toarray(), np.ones((ROWS, 73)))


def test_so_do_a_tabmat_matrix_and_a_transformed_table():
    tabmat = pytest.importorskip("tabmat")
    random = np.random.default_rng(0)
    table = pd.DataFrame({f"c{at}": np.arange(ROWS) == at // 2 if at % 2 else random.random(ROWS) for at in range(50)})
    matrix = tabmat.SplitMatrix(
        [
            tabmat.DenseMatrix(table.iloc[:, ::2].to_numpy(), column_names=list(table)[::2]),
            tabmat.SparseMatrix(sparse.csc_matrix(table.iloc[:, 1::2].to_numpy(float)), column_names=list(table)[1::2]),
        ],
        [np.arange(0, 50, 2), np.arange(1, 50, 2)],
    )
    for x in (gl.design(matrix), gl.design(table).transform(table)):
        assert (len(x._form), x.columns) == (1, list(table))
        assert_array_equal(x.toarray(), table.to_numpy(float))
