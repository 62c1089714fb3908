"""The kernels of a design's products, on rows that fill no block. Resident parts have allocations of their own."""

import numpy as np
from scipy import sparse

import gpu_linalg as gl
from tests.robustness.helpers import values_of, whole
from tests.support.routes import recorded


def exactly(expected, function, *arguments):
    result, record = recorded(function, *arguments)
    assert (record.route, record.kernel) == ("gpu", "design kernels"), record
    np.testing.assert_array_equal(values_of(result), expected)


def every_kind(n):
    random = np.random.default_rng(n)
    few, many = (gl.factor(random.integers(k, size=n), levels=range(k), drop_first=True) for k in (3, 300))
    smooth, other = (gl.indexed(whole(k, 2), random.integers(k, size=n)) for k in (17, 5000))
    slopes = gl.factor(random.integers(2, size=n), levels=range(2), by=whole(n))
    stored = sparse.csr_array(whole(n, 5) * (random.random((n, 5)) < 0.3))
    numbers = np.asfortranarray(whole(n, 3)), whole(n, 9).astype(np.int8)
    return gl.hstack([*numbers, few, many, smooth, slopes, gl.tensor(smooth, other), stored])


def main():
    for n, deterministic in ((1, False), (1031, True), (5003, False)):
        x = every_kind(n)
        dense, p = x.toarray(), x.shape[1]
        w, b, a = whole(n), whole(p, 3), whole(p, p)
        with gl.policy_context(mode="gpu", devices="0", deterministic=deterministic), gl.resident(x) as held:
            exactly(dense.T * w @ dense, gl.gram, held, w)
            exactly(dense.T @ w, gl.crossprod, held, w)
            exactly(dense @ b, gl.matmul, held, b)
            exactly((dense @ a * dense).sum(axis=1), gl.quadratic_diag, held, a)


if __name__ == "__main__":
    main()
