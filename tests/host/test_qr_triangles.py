"""Folding blocks of rows into one triangle, on any number of threads."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import gpu_linalg as gl
from gpu_linalg._ops.qr.triangles import copier_of, triangle_of
from gpu_linalg._run.explain import bind_shapes


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(50_001, 40), (900, 400), (9_000, 260)])
def test_the_number_of_threads_changes_no_bit(shape):
    x = np.random.default_rng(0).standard_normal(shape)
    x[:, 3] = x[:, 1]  # so that rounding decides a whole row of R
    results = []
    with threadpool_limits(1):
        for threads in 1, 2, 5:
            q = np.empty(shape)
            results.append(np.vstack([triangle_of(copier_of(x), shape, q=q, threads=threads), q]))
    np.testing.assert_allclose(q @ results[0][: shape[1]], x, atol=1e-12)
    np.testing.assert_array_equal(results[1], results[0])
    np.testing.assert_array_equal(results[2], results[0])


def test_the_callback_makes_each_row_once():
    random = np.random.default_rng(0)
    x, weights = random.standard_normal((50_001, 40)), random.integers(3, size=50_001)
    asked = np.zeros(len(x), int)

    def fill(rows, block):
        asked[rows] += 1
        np.multiply(x[rows], np.sqrt(weights[rows, None]), out=block)

    r = triangle_of(fill, x.shape, threads=3)
    assert (asked == 1).all()
    np.testing.assert_allclose(r, np.linalg.cholesky(x.T * weights @ x).T, atol=1e-10)


def test_an_error_in_the_callback_reaches_the_caller():
    def fill(rows, block):
        block.fill(1)
        if rows.stop == 50_000:
            raise KeyError("last block")

    with pytest.raises(KeyError, match="last block"):
        triangle_of(fill, (50_000, 40), threads=3)


@pytest.mark.parametrize("stack", [(), (2,)])
def test_the_result_combines_the_triangles_of_stripes(stack):
    x = np.random.default_rng(0).standard_normal((*stack, 50, 6))
    call = bind_shapes(gl.qr, x.shape, "r")
    assert call.geometry.operands[0][-2] in call.geometry.splittable
    parts = [gl.qr(stripe, "r") for stripe in np.split(x, [2, 30], axis=-2)]
    np.testing.assert_allclose(call.results[0].combine(parts), gl.qr(x, "r"), atol=1e-13)
