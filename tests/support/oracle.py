"""What NumPy and SciPy give for each operation, and how far rounding may move each entry from it.

The bounds are those of Higham's "Accuracy and Stability of Numerical Algorithms", chapters 3 and 8. They hold for any
order of summation, and are doubled because the oracle rounds too.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from threadpoolctl import ThreadpoolController

_POOLS = ThreadpoolController()


def one_blas_thread():
    """On a busy machine, waking BLAS's threads takes far longer than the tests' small problems do."""
    return _POOLS.limit(limits=1)


class Expected(NamedTuple):
    op: str
    value: np.ndarray | np.generic
    bound: np.ndarray | float  # on the absolute error of each finite entry
    indivisible_bytes: int = 0  # what must fit on one device at once


def _magnitude(array):
    """Absolute values. An entry that is not finite counts as zero: the results it reaches are compared exactly."""
    array = np.asarray(array)
    size = np.abs(array.astype(np.complex128 if array.dtype.kind == "c" else np.float64))
    return np.where(np.isfinite(size), size, 0.0)


def _rounding(dtype, terms, magnitude):
    """Twice γ(terms + 2) times `magnitude`, and what underflow can add."""
    if dtype.kind not in "fc":
        return 0.0
    info = np.finfo(dtype)
    if dtype == np.float16:  # summed in float32, and rounded once
        once = float(info.eps) * magnitude + float(info.smallest_subnormal)
        return once + _rounding(np.dtype(np.float32), terms, magnitude)
    steps = terms + (4 if dtype.kind == "c" else 2)
    unit = float(info.eps) / 2 * (np.sqrt(2) if dtype.kind == "c" else 1)
    return 2 * steps * (unit / (1 - steps * unit) * magnitude + float(info.smallest_subnormal))


def matmul(a, b):
    op = "batched_gemm" if max(a.ndim, b.ndim) > 2 else "gemv" if min(a.ndim, b.ndim) == 1 else "gemm"
    value = np.matmul(a, b)
    return Expected(op, value, _rounding(value.dtype, a.shape[-1], _magnitude(a) @ _magnitude(b)))


def crossprod(x, y, weights=None):
    given = [x, y] if weights is None else [x, y, weights]
    dtype = np.result_type(*(np.float64 if operand.dtype.kind in "biu" else operand.dtype for operand in given))
    working = np.promote_types(dtype, np.float32)
    x, y = x.astype(working), y.astype(working)
    if weights is not None:
        y = y * weights.astype(working).reshape((len(y),) + (1,) * (y.ndim - 1))
    value = (x.T @ y).astype(dtype)
    return Expected("xtwy", value, _rounding(dtype, len(x), _magnitude(x).T @ _magnitude(y)))


def gram(x, weights=None):
    p = x.shape[1]
    return crossprod(x, x, weights)._replace(op="xtwx", indivisible_bytes=8 * p * (p + 8))


def _solve_one(a, b, trans, lower, unit_diagonal):
    value = scipy.linalg.solve_triangular(a, b, trans, lower, unit_diagonal, check_finite=False)
    size = _magnitude(np.tril(a) if lower else np.triu(a))
    diagonal = np.ones(len(a)) if unit_diagonal else np.where(size.diagonal() > 0, size.diagonal(), 1.0)
    np.fill_diagonal(size, diagonal)
    # The inverse of the comparison matrix bounds |A⁻¹|, and covers solvers that invert diagonal blocks.
    comparison = 2 * np.diag(diagonal) - size
    residual = (size if trans in (0, "N") else size.T) @ _magnitude(value)
    growth = scipy.linalg.solve_triangular(comparison, residual, trans, lower)
    return value, _rounding(value.dtype, len(a), growth)


def solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False, overwrite_b=False, check_finite=True):
    # Stacks are looped over here: older SciPy has none, and current SciPy refuses an empty one.
    core = b.shape[-2:]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    dtype = scipy.linalg.get_lapack_funcs("trtrs", (a, b)).dtype
    value, bound = np.empty(batch + core, dtype), np.empty(batch + core)
    a, b = np.broadcast_to(a.astype(dtype), batch + a.shape[-2:]), np.broadcast_to(b.astype(dtype), batch + core)
    if value.size:
        for index in np.ndindex(batch):
            value[index], bound[index] = _solve_one(a[index], b[index], trans, lower, unit_diagonal)
    n = a.shape[-1]
    return Expected("trsm", value, bound, 8 * n * (n + 8))


def quadratic_diag(x, a):
    dtype = np.result_type(*(np.float64 if operand.dtype.kind in "biu" else operand.dtype for operand in (x, a)))
    x, a, p = x.astype(dtype), a.astype(dtype), len(a)
    size = ((_magnitude(x) @ _magnitude(a)) * _magnitude(x)).sum(axis=1)
    return Expected("quadratic_diag", (x @ a * x).sum(axis=1), _rounding(dtype, 2 * p, size), 8 * p * (p + 8))


def cholesky(a, lower=False, overwrite_a=False, check_finite=True):
    """For well-conditioned matrices, whose factor moves no further than the backward error of chapter 10."""
    dtype, n = scipy.linalg.get_lapack_funcs("potrf", (a,)).dtype, a.shape[-1]
    factor = np.linalg.cholesky(np.tril(a if lower else a.mT).astype(np.promote_types(dtype, np.float64)))
    rows = _magnitude(factor).max(axis=-1, keepdims=True, initial=0.0)
    bound = np.tril(np.broadcast_to(_rounding(dtype, 2 * n, rows), a.shape))  # the zeros are exact
    factor, bound = (factor, bound) if lower else (factor.mT, bound.mT)
    return Expected("potrf", factor.astype(dtype), bound, 8 * n * (2 * n + 8))


def cho_solve(c, b, lower=False, overwrite_b=False, check_finite=True):
    """For a factor with a dominant diagonal, which does not magnify the first solve's error."""
    adjoint = c.conj().mT
    first = solve_triangular(c if lower else adjoint, b[:, None] if b.ndim == 1 else b, lower=True)
    second = solve_triangular(adjoint if lower else c, first.value)
    value, bound = second.value, second.bound + 2 * first.bound.max(axis=-2, keepdims=True, initial=0.0)
    value, bound = (value[..., 0], bound[..., 0]) if b.ndim == 1 else (value, bound)
    return Expected("potrs", value, bound, first.indivisible_bytes)


def expect(function, *arrays, **options):
    """What the library's `function` must give for these plain arrays."""
    known = (matmul, gram, crossprod, solve_triangular, quadratic_diag, cholesky, cho_solve)
    oracles = {oracle.__name__: oracle for oracle in known}
    with np.errstate(all="ignore"), one_blas_thread():
        return oracles[function.__name__](*arrays, **options)


def assert_agrees(actual, expected):
    """Same shape, dtype, NaNs and infinities, and every other entry within its own bound."""
    actual, value = np.asarray(actual), np.asarray(expected.value)
    assert (actual.shape, actual.dtype) == (value.shape, value.dtype)
    if value.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, value)
        return
    finite = np.isfinite(value)
    assert np.array_equal(np.isfinite(actual), finite), "different entries are finite"
    assert np.array_equal(actual[~finite], value[~finite], equal_nan=True), "the NaNs and infinities differ"
    error, bound = np.abs(actual[finite] - value[finite]), np.broadcast_to(expected.bound, value.shape)[finite]
    beyond = error > bound
    assert not beyond.any(), f"{beyond.sum()} of {value.size} entries are off, by up to {error[beyond].max():.3g}"
