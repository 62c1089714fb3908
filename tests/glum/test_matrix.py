"""The routed matrix against NumPy, for the subsets that glum asks for."""

import numpy as np
import pytest
import tabmat

import gpu_linalg as gl
from gpu_linalg.glum._matrix import RoutedMatrix
from gpu_linalg.glum._sources import source_of
from tests.glum.problems import ROWS, assert_close, frame, problem, routes_without_a_gpu

SUBSETS = {
    "none": lambda length: None,
    "all": lambda length: np.arange(length, dtype=np.int32),
    "most": lambda length: np.arange(2, length, dtype=np.int32),
    "few": lambda length: np.array([1, 5], np.int32),
    "empty": lambda length: np.array([], np.int32),
}


def with_blocks():
    """Of every kind, with their columns interleaved."""
    matrix = tabmat.from_df(frame()[0], drop_first=True)
    return matrix, matrix.toarray()


def dense_alone():
    x, _ = problem()
    return x.view(), x


@routes_without_a_gpu
@pytest.mark.parametrize("data", [dense_alone, with_blocks])
@pytest.mark.parametrize("fold", [False, True])
@pytest.mark.parametrize("row_subset", SUBSETS)
@pytest.mark.parametrize("column_subset", SUBSETS)
def test_products_over_subsets_with_weights_of_any_sign(route, data, fold, row_subset, column_subset):
    given, x = data()
    rng, source = np.random.default_rng(0), source_of(given)
    with gl.resident(source.operand) as resident:
        matrix = RoutedMatrix(source._replace(operand=resident))
        if fold:
            chosen = rng.integers(0, ROWS, 400)
            matrix, x = matrix[chosen, :], x[chosen]
        rows, cols = SUBSETS[row_subset](len(x)), SUBSETS[column_subset](x.shape[1])
        i, j = (slice(None) if indices is None else indices for indices in (rows, cols))
        d, v = rng.normal(size=len(x)), rng.normal(size=x.shape[1])
        standardized, *_ = matrix.standardize(np.full(len(x), 1 / len(x)), True, True)

        for actual, dense in (matrix, x), (standardized, (x - x.mean(axis=0)) / x.std(axis=0)):
            part = dense[i][:, j]
            assert_close(actual.sandwich(d, rows, cols), part.T @ (d[i, None] * part))
            assert_close(actual.transpose_matvec(d, rows, cols), part.T @ d[i])
            assert_close(actual.matvec(v, cols), dense[:, j] @ v[j])
            assert_close(actual.matvec(v, cols, out=d.copy()), d + dense[:, j] @ v[j])
            total = v.copy()
            total[j] += part.T @ d[i]
            assert_close(actual.transpose_matvec(d, rows, cols, out=v.copy()), total)


@routes_without_a_gpu
@pytest.mark.parametrize("mean", [0, 50, 1e3, 1e9])
def test_deviations_keep_their_digits(route, mean):
    x, _ = problem()
    x[:, 3] += mean
    *_, deviations = RoutedMatrix(source_of(x)).standardize(np.full(ROWS, 1 / ROWS), True, True)
    np.testing.assert_allclose(deviations, x.std(axis=0), rtol=1e-10)
