"""What `quadratic_diag` promises beyond the contract of every product."""

import numpy as np
import pytest
import scipy.sparse

import gpu_linalg as gl
from tests.support.checks import check, check_refused
from tests.support.layouts import c_order, f_order, stepped
from tests.support.memory import peak_of
from tests.support.oracle import one_blas_thread
from tests.support.samples import normal


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 9), (700, 1), (5001, 3), (3001, 37), (130, 201), (0, 4), (4, 0)], ids=str
)
def test_shapes_and_layouts(route, shape):
    x, a = normal(*shape), normal(shape[1], shape[1], seed=1)
    for layout in (c_order, f_order, stepped):
        check(route, gl.quadratic_diag, layout(x), layout(a))


def test_shapes_that_do_not_fit_are_named(route):
    for a_shape in ((3,), (3, 4), (4, 4), (2, 3, 3)):
        message = check_refused(ValueError, gl.quadratic_diag, normal(5, 3), normal(*a_shape))
        assert "(5, 3)" in message
        assert str(a_shape) in message


def test_out_may_be_a_column_of_x(route):
    x = normal(4000, 9)
    check(route, gl.quadratic_diag, x, normal(9, 9), out=x[::-1, 2])


def test_sparse_rows_of_every_length_with_repeated_entries(route):
    generator, p = np.random.default_rng(0), 40
    lengths = generator.integers(0, 2 * p, 300)
    starts = np.concatenate([[0], np.cumsum(lengths)])
    values = generator.integers(1, 100, starts[-1]).astype(np.float64)
    x = scipy.sparse.csr_array((values, generator.integers(0, p, starts[-1]), starts), shape=(300, p))
    dense, a = x.toarray(), normal(p, p)
    check(route, gl.quadratic_diag, x, a, values=[dense, a])
    check(route, gl.quadratic_diag, x, scipy.sparse.csc_array(a), values=[dense, a], reason="unsupported_type")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["float64", "float32", "few a row", "many a row", "sparse a"])
def test_no_temporary_of_the_size_of_x(kind):
    n, p = 100_000, 200
    a = scipy.sparse.eye_array(p) if kind == "sparse a" else np.eye(p)
    if kind.startswith("float"):
        x, each = np.broadcast_to(np.ones(p, kind), (n, p)), p
    else:
        each = 30 if kind == "many a row" else 3
        x = scipy.sparse.csr_array((np.ones(n * each), np.tile(np.arange(each), n), each * np.arange(n + 1)), (n, p))
    with gl.policy_context(mode="cpu"), one_blas_thread():
        result, peak = peak_of(gl.quadratic_diag, x, a)
    assert (result == each).all()
    assert peak < n * p * 8 / 8
