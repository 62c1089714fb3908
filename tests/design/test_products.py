"""Every product of a design agrees with that of its dense form."""

import numpy as np
import pytest
from scipy import sparse

import gpu_linalg as gl
from tests.support.designs import assert_close, random_design, transposed


@pytest.mark.parametrize("seed", range(20))
def test_mixes_of_blocks(seed):
    random = np.random.default_rng(seed)
    n = int(random.integers(1, 200))
    (x, dense), (y, other) = random_design(random, n), random_design(random, n)
    p, size, xt = dense.shape[1], np.abs(dense), transposed(x)
    w, v, b, a = (random.standard_normal(shape) for shape in (n, (n, 3), (p, 3), (p, p)))
    for _ in range(3):
        for k in (0, slice(None)):
            assert_close(gl.matmul(x, b[:, k]), dense @ b[:, k], size @ abs(b[:, k]))
            assert_close(gl.matmul(b[:, k].T, xt), b[:, k].T @ dense.T, abs(b[:, k].T) @ size.T)
            assert_close(gl.matmul(xt, v[:, k]), dense.T @ v[:, k], size.T @ abs(v[:, k]))
            assert_close(gl.matmul(v[:, k].T, x), v[:, k].T @ dense, abs(v[:, k].T) @ size)
        assert_close(gl.matmul(xt, y), dense.T @ other, size.T @ abs(other))
        assert_close(gl.gram(x, w), dense.T * w @ dense, size.T * abs(w) @ size)
        for right in (y, other, sparse.csc_array(other)):
            assert_close(gl.crossprod(x, right, w), dense.T * w @ other, size.T * abs(w) @ abs(other))
            assert_close(gl.crossprod(right, x), other.T @ dense, abs(other.T) @ size)
        assert_close(gl.quadratic_diag(x, a), (dense @ a * dense).sum(1), (size @ abs(a) * size).sum(1))
