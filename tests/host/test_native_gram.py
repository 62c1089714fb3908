"""XᵀWX by the loop in C, and by the Python that stands in for it."""

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._backends.host import native, native_gram, pools
from gpu_linalg._backends.host.native_gram import DEPTH, TILE, WIDEST
from gpu_linalg._backends.host.scratch import Scratch
from gpu_linalg._ops.cross import row_blocks
from tests.support.layouts import all_reversed, c_order, c_window, every_other_row, f_order, f_window
from tests.support.routes import recorded
from tests.support.samples import normal

needs_the_library = pytest.mark.skipif(native.library() is None, reason="needs the library of native loops")

READABLE_LAYOUTS = c_order, f_order, every_other_row, c_window, f_window


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(float)


@pytest.fixture(params=[pytest.param("native", marks=needs_the_library), "Python"])
def loop(request, monkeypatch):
    monkeypatch.setattr(native, "suits_the_blas", lambda: True)
    monkeypatch.setattr(row_blocks, "UNCOPIED_BLOCK_BYTES", 2**17)
    if request.param == "Python":
        monkeypatch.setattr(native, "library", lambda: None)
    return request.param


@needs_the_library
@pytest.mark.parametrize("layout", READABLE_LAYOUTS)
@pytest.mark.parametrize("p", [2, 9, TILE, TILE + 1, WIDEST // 2 + 5])
def test_every_row_and_tile_counts_once(layout, p):
    for n in (1, 5, DEPTH, 2 * DEPTH + 1):
        x = layout(whole_numbers(n, p))
        for weights in (None, whole_numbers(n), whole_numbers(2 * n)[::-2], whole_numbers(n).astype(np.int8)):
            expected = x.T @ (x if weights is None else weights[:, None] * x)
            np.testing.assert_array_equal(np.tril(native_gram.gram_of(x, weights, Scratch())), np.tril(expected))


@pytest.mark.parametrize(("x", "weights"), [(np.ones((4, 2), "i8"), None), (np.ones((4, 2)), np.ones(3))])
def test_what_c_would_misread_is_refused(x, weights):
    with pytest.raises(RuntimeError, match=r"cannot read|do not suit"):
        native_gram.gram_of(x, weights, Scratch())


@pytest.mark.parametrize("layout", [*READABLE_LAYOUTS, all_reversed, np.int8])
@pytest.mark.parametrize("p", [3, 45])
def test_both_loops_give_the_product_and_are_named(loop, layout, p):
    x, weights = layout(whole_numbers(200_001 // p, p)), whole_numbers(200_001 // p)
    actual, record = recorded(gl.gram, x, weights)
    np.testing.assert_array_equal(actual, x.T @ (weights[:, None] * x))
    assert (record.route, record.kernel == "blocked native gemm") == ("cpu", loop == "native")


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_nan_reaches_its_own_row_and_column_even_with_no_weight(loop, order):
    x, weights = np.array(normal(9000, 21), order=order), np.ones(9000)
    x[-1, 17], weights[-1] = np.nan, 0
    is_its_own = np.arange(21) == 17
    np.testing.assert_array_equal(np.isnan(gl.gram(x, weights)), is_its_own | is_its_own[:, None])


def test_blas_that_keeps_its_own_threads_is_given_large_products(monkeypatch):
    monkeypatch.setattr(pools, "numpy_has_small_kernels", lambda: True)
    monkeypatch.setattr(native.libraries, "team_pools", lambda: (pools.Pool("", lambda: 4, None),))
    assert not native_gram.suits(8, np.dtype(float))
