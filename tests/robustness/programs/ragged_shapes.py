"""The float64 kernels on shapes that fill no tile. Resident arrays have allocations of their exact size."""

import itertools

import numpy as np

import gpu_linalg as gl
from tests.robustness.helpers import whole, whole_weights
from tests.support.routes import recorded

SHAPES = ((1, 1), (7, 3), (258, 30), (515, 31), (530, 66), (1031, 77), (300, 129))


def exactly(expected, function, *arrays):
    operands = [gl.resident(array) for array in arrays]
    with gl.empty(expected.shape) as out:
        kernel = recorded(function, *operands, out=out)[1].kernel
        np.testing.assert_array_equal(out.numpy(), expected)
    return kernel


def main():
    gl.set_policy(gl.Policy(mode="gpu", devices="0"))
    kernels = set()
    for (n, p), order in itertools.product(SHAPES, "CF"):
        x, y = (np.array(whole(n, columns), order=order) for columns in (p, p + 2))
        weights, square = whole_weights(n), whole(p, p)
        kernels.add(exactly(x.T * weights @ x, gl.gram, x, weights))
        kernels.add(exactly(x.T * weights @ y, gl.crossprod, x, y, weights))
        exactly((x @ square * x).sum(axis=1), gl.quadratic_diag, x, square)
        definite = x.T @ x + np.eye(p)
        factor = gl.cholesky(np.array(definite, order=order))
        np.testing.assert_allclose(factor.T @ factor, definite, rtol=0, atol=1e-9)
    assert any("fused kernel" in kernel for kernel in kernels), kernels


if __name__ == "__main__":
    main()
