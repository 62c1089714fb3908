"""The dense side of a sparse product is read a block at a time, whatever its layout and type."""

import numpy as np
import pytest
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

import gpu_linalg as gl
from tests.support.memory import peak_of
from tests.support.samples import normal

N = 1500
LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "strided": lambda dense: np.repeat(dense, 2, axis=1)[:, ::2],
    "float32": lambda dense: dense.astype(np.float32),
    "int16": lambda dense: np.rint(9 * dense).astype(np.int16),
    "swapped": lambda dense: dense.astype(">f8"),
}
# Each with its dense equivalent. The sparse operand is N by 4.
PRODUCTS = {
    "dense@sparse": (lambda d, s: gl.matmul(d, s), lambda d, s: d @ s),
    "sparse@dense": (lambda d, s: gl.matmul(s.T, d), lambda d, s: s.T @ d),
    "stack@sparse": (lambda d, s: gl.matmul(d[None], s), lambda d, s: d[None] @ s),
    "dense@vector": (lambda d, s: gl.matmul(d, sp.coo_array(s.toarray()[:, 0])), lambda d, s: d @ s[:, 0]),
    "vector@dense": (lambda d, s: gl.matmul(sp.csr_array(s.toarray()[:, 0]), d), lambda d, s: s[:, 0] @ d),
    "crossprod-x": (lambda d, s: gl.crossprod(s, d), lambda d, s: s.T @ d),
    "crossprod-y": (lambda d, s: gl.crossprod(d, s), lambda d, s: d.T @ s),
    "quadratic_diag": (lambda d, s: gl.quadratic_diag(s.T, d), lambda d, s: (s.T @ d * s.T).sum(axis=1)),
}


def sparse_columns():
    """The last is so full that it is multiplied with whole rows of a dense matrix."""
    return normal(N, 4) * (np.random.default_rng(0).random((N, 4)) < [0.01, 0.02, 0.0, 0.5])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", PRODUCTS)
def test_it_is_never_copied_whole(name, layout):
    (product, reference), dense, columns = PRODUCTS[name], LAYOUTS[layout](normal(N, N)), sparse_columns()
    product(dense[:9, :9], sp.csr_array(columns[:9]))  # imports take memory too
    with gl.policy_context(mode="cpu"), threadpool_limits(2):
        result, peak = peak_of(product, dense, sp.csr_array(columns))
    np.testing.assert_allclose(result, reference(dense.astype(float), columns), atol=1e-9)
    assert peak < N * N * 8 / 3


def test_nor_is_a_read_only_memmap(tmp_path):
    np.save(tmp_path / "dense.npy", normal(N, N))
    dense, columns = np.load(tmp_path / "dense.npy", mmap_mode="r"), sparse_columns()
    result, peak = peak_of(gl.matmul, dense, sp.csc_matrix(columns))
    np.testing.assert_allclose(result, dense @ columns, atol=1e-11)
    assert peak < dense.nbytes / 3


@pytest.mark.parametrize("kind", [sp.csr_array, sp.coo_array])
def test_two_sparse_vectors_give_a_number(kind):
    assert gl.matmul(kind(np.array([1.0, 0.0, 2.0])), kind(np.array([3.0, 4.0, 5.0]))) == 13.0
