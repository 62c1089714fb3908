"""Products of a tall block as a stack of slices."""

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._backends.host import pools, routines, thin
from gpu_linalg._ops.cross import row_blocks
from tests.support.layouts import c_order, every_other_row, f_order
from tests.support.samples import normal

DEPTH = thin.UNTHREADED_PRODUCT // (45 * 12)

each_layout = pytest.mark.parametrize("layout", [c_order, f_order, every_other_row])
each_height = pytest.mark.parametrize("n", [thin.LEAST_SLICE_ROWS - 1, 2 * DEPTH, 2 * DEPTH + 7])


@pytest.fixture
def rows_left_to_gemm(monkeypatch):
    heights = []
    monkeypatch.setattr(pools, "numpy_has_small_kernels", lambda: True)
    for name in ("add_product", "multiply"):
        whole = getattr(routines, name)
        monkeypatch.setattr(routines, name, lambda a, *rest, f=whole: heights.append(a.size // 45) or f(a, *rest))
    return heights


@each_layout
@each_height
def test_a_sum_over_the_rows_is_added_to_the_total(rows_left_to_gemm, layout, n):
    x, y, total = layout(normal(n, 45)), layout(normal(n, 12)), np.ones((45, 12))
    thin.add_cross(x, y, total)
    np.testing.assert_allclose(total, 1 + x.T @ y, atol=1e-10)
    assert sum(rows_left_to_gemm) == n % DEPTH


@each_layout
@each_height
def test_a_product_fills_every_row(rows_left_to_gemm, layout, n):
    x, b, out = layout(normal(n, 45)), normal(45, 12), layout(np.full((n, 12), np.nan))
    thin.multiply(x, b, out)
    np.testing.assert_allclose(out, x @ b, atol=1e-12)
    assert sum(rows_left_to_gemm) == n % DEPTH


@pytest.mark.parametrize("p", [2, 3, 8])
@pytest.mark.parametrize("square", [False, True])
def test_a_narrow_sum_has_enough_slices_for_numpy_to_release_the_gil(p, square, monkeypatch):
    x, y, sizes, matmul = normal(30_001, p).astype("f4"), normal(30_001, p).astype("f4"), [], np.matmul
    monkeypatch.setattr(pools, "numpy_has_small_kernels", lambda: True)
    monkeypatch.setattr(np, "matmul", lambda a, b, **out: sizes.append(len(a) * p * p) or matmul(a, b, **out))
    total = np.zeros((p, p), "f4")
    if square:
        row_blocks.add_gram(x, None, total, threads=2)
    else:
        thin.add_cross(x, y, total)
    assert min(filter(None, sizes)) > 500  # the last rows may make no slice
    np.testing.assert_allclose(total, x.astype(float).T @ (x if square else y), rtol=1e-5, atol=1e-2)


@pytest.mark.parametrize("view", [lambda v: v[::-1], lambda v: np.broadcast_to(v[0], len(v))], ids=["back", "repeated"])
def test_a_float32_sum_keeps_its_digits_where_blas_cannot_read_a_vector(view):
    n = 500_000
    tenths = np.full(n, 0.1, np.float32)
    for x, y in (view(tenths), tenths), (tenths, view(tenths)):
        assert gl.crossprod(x[:, None], y)[0] == pytest.approx(n / 100, rel=1e-3)
    assert gl.gram(view(tenths)[:, None])[0, 0] == pytest.approx(n / 100, rel=1e-3)
