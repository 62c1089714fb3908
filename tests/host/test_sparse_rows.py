"""Sparse rows taken by their length, with limits so low that a small matrix is cut up as a huge one is."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import gpu_linalg as gl
from gpu_linalg._backends.host import pools, team
from gpu_linalg._ops import native_rows, sparse_rows
from gpu_linalg._ops.cross import entry_pairs, sparse
from gpu_linalg._ops.quadratic_diag import sparse as quadratic
from tests.support.routes import HOST
from tests.support.samples import normal

# Rows, columns and the share that is stored.
SHAPES = {"many ranges": (900, 12, 0.15), "one range": (60, 70, 0.08), "mostly empty": (50, 400, 0.01)}


@pytest.fixture(autouse=True)
def _low_limits(monkeypatch, four_threads):
    monkeypatch.setattr(team, "THREAD_COST", 50)
    monkeypatch.setattr(sparse_rows, "_SORTED_AT_ONCE", 37)
    monkeypatch.setattr(entry_pairs, "_PAIRS_AT_ONCE", 20)
    monkeypatch.setattr(native_rows, "ENTRIES_AT_ONCE", 50)
    monkeypatch.setattr(entry_pairs, "_LEAST_PAIRS_IN_A_RANGE", 100)
    monkeypatch.setattr(quadratic, "GATHERED_AT_ONCE", 20)
    with HOST.active():
        yield


def matrix(shape):
    n, p, share = SHAPES[shape]
    random = np.random.default_rng(0)
    values = random.standard_normal((n, p)) * (random.random((n, p)) < share)
    values[: n // 10] = values[-1] = 0
    return values


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.usefixtures("with_and_without_loops")
def test_gram_by_pairs_is_symmetric_and_the_same_on_any_number_of_threads(shape, weighted, monkeypatch):
    monkeypatch.delattr(sparse, "sparse_cross")
    x = matrix(shape)
    weights = normal(len(x)) if weighted else None
    square = gl.gram(sp.csr_array(x), weights)
    assert_allclose(square, x.T @ (weights[:, None] * x if weighted else x), atol=1e-12)
    assert_array_equal(square, square.T)
    monkeypatch.setattr(pools, "cpu_threads", lambda: 1)
    assert_array_equal(gl.gram(sp.csc_array(x), weights), square)


def test_one_long_row_is_left_to_scipy(monkeypatch):
    monkeypatch.delattr(sparse, "gram_by_pairs")
    x = matrix("mostly empty")
    x[20] = 1
    assert_allclose(gl.gram(sp.csr_array(x)), x.T @ x, atol=1e-12)


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.usefixtures("with_and_without_loops")
def test_quadratic_forms_of_short_and_long_rows(shape, step, monkeypatch):
    monkeypatch.setattr(quadratic, "BLOCK_ENTRIES", 100)
    x = matrix(shape)
    x[20:23] = normal(3, x.shape[1])
    a = normal(x.shape[1], x.shape[1] * step)[:, ::step]
    assert_allclose(gl.quadratic_diag(sp.csr_array(x), a), np.einsum("ij,ij->i", x @ a, x), atol=1e-10)
