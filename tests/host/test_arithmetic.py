"""Every routine against NumPy in extended precision, over layouts, types and the ways that work is cut up."""

import numpy as np
import pytest

from gpu_linalg._backends.host import layout, native, pools, routines, team, thin
from gpu_linalg._ops import stacks
from gpu_linalg._ops.cross import row_blocks, tiles
from gpu_linalg._ops.matmul import host as products
from gpu_linalg._ops.solve_triangular import host as triangular
from gpu_linalg._ops.solve_triangular import substitution
from tests.host import arithmetic

CASES = 120
LAYOUTS = ["C", "F", "C", "F", "padded", "reversed", "stepped", "swapped", "unaligned"]
INEXACT = ["f8", "f8", "f8", "f4", "c16", "c8", "f2", "g"]
SMALL_LIMITS = [
    (team, {"THREAD_COST": 50, "CALL_COST": 30_000, "SMALL_COPY": 30}),
    (tiles, {"INLINE_COST": 0, "TILE_WIDTH": 16, "LEAST_TILE_WIDTH": 8, "TILE_BLOCK_ENTRIES": 200}),
    (tiles, {"LEAST_GEMV_COLUMNS": 17, "FEW_GEMV_ROWS": 5, "FEW_GEMV_ROWS_ON_TWO_CORES": 9}),
    (row_blocks, {"BLOCK_BYTES": 500, "LEAST_BLOCK_ROWS": 7, "WEIGHT_RUN": 20, "UNCOPIED_BLOCK_BYTES": 2000}),
    (thin, {"UNTHREADED_PRODUCT": 60, "LEAST_SLICE_ROWS": 2}),
    (row_blocks, {"NARROW_COLUMNS": 5, "UNSORTED_COLUMNS": 9}),
    (native, {"LEAST_TASK_COST": 100, "ROUND_COST": 5000}),
    (products, {"LARGEST_WHOLE_COPY": 4000}),
    (products, {"LEAST_CHUNK_WIDTH": 12, "STACK_TASK_ENTRIES": 100, "WIDEST_SMALL_RESULT": 5, "SPLITTING_THREADS": 3}),
    (triangular, {"PANEL_BYTES": 1500, "LEAST_PANEL_COLUMNS": 8, "LEAF_ORDER": 6}),
    (triangular, {"FEW_COLUMNS": 2, "LARGEST_LEAF_ORDER": 20, "THIN_COLUMNS": 3}),
    (triangular, {"UPDATE_ORDER": 9, "CONVERTED_ORDER": 5, "THREADED_SYSTEM_COST": 0}),
    (triangular, {"POOLED_COSTS": range(200, 1000)}),
    (substitution, {"LARGEST_SIZE": 10}),
    (stacks, {"PIECE_ENTRIES": 40}),
]


@pytest.fixture(autouse=True, params=["as shipped", "blocked", "one thread", "short integers"])
def regime(request, monkeypatch):
    """Shrink the limits, so that small operands take the paths of huge ones."""
    if request.param == "as shipped":
        return
    for module, limits in SMALL_LIMITS:
        for name, value in limits.items():
            monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(pools, "cpu_threads", lambda: 1 if request.param == "one thread" else 3)
    monkeypatch.setattr(pools, "numpy_has_small_kernels", lambda: True)
    if request.param != "one thread":
        monkeypatch.setattr(native, "library", lambda: None)
    if request.param == "short integers":
        bind = routines._bind

        def checked(dtype, name, *arguments, **options):
            assert all(argument <= 12 for argument in arguments if isinstance(argument, int))
            return bind(dtype, name, *arguments, **options)

        monkeypatch.setattr(layout, "LARGEST_SIZE", 12)
        monkeypatch.setattr(routines, "_bind", checked)


def pick(rng, options):
    return options[rng.integers(len(options))]


def size(rng):
    return pick(rng, [1, 2, 3, 5, 9, 17, 40])


def lay_out(rng, values):
    kind, shape, dtype = pick(rng, LAYOUTS) if values.ndim else "C", values.shape, values.dtype
    if kind in "CF":
        return values.copy(order=kind)
    if kind == "padded":
        result = np.zeros([length + 3 for length in shape], dtype, pick(rng, "CF"))[tuple(map(slice, shape))]
    elif kind == "reversed":
        result = np.flip(np.empty(shape, dtype), rng.integers(len(shape)))
    elif kind == "stepped":
        result = np.zeros((*shape, 2), dtype)[..., 0]
    elif kind == "swapped":
        result = np.empty(shape, dtype.newbyteorder())
    else:
        result = np.ndarray(shape, dtype, np.empty(values.nbytes + 1, np.uint8), offset=1)
    result[...] = values
    return result


def operand(rng, shape, result_type):
    sources = [code for code in ("?", "i1", "f4") if np.can_cast(code, result_type)]
    dtype = np.dtype(pick(rng, sources) if rng.random() < 0.2 else result_type)
    values = rng.normal(size=shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0)
    result = lay_out(rng, values > 0 if dtype.kind == "b" else (2 * values).astype(dtype))
    if rng.random() < 0.07:
        result = np.broadcast_to(result.take([0], rng.integers(len(shape))), shape)
    result.flags.writeable = False
    return result


def dirty(rng, shape, dtype):
    return lay_out(rng, np.full(shape, np.nan if np.dtype(dtype).kind in "fc" else 1, dtype))


def wide(array):
    return array.astype(np.clongdouble)


def assert_within_bound(out, expected, magnitude, terms):
    limits = np.finfo(out.dtype.newbyteorder("="))
    assert np.all(abs(wide(out) - expected) <= (terms + 4) * float(limits.eps) * magnitude + limits.smallest_subnormal)


def product_shapes(rng):
    m, k, n = size(rng), size(rng), size(rng)
    left, right = pick(rng, [((), ()), ((), ()), ((7,), (7,)), ((3, 1), (4,)), ((), (5,)), ((5,), ()), ((1,), ())])
    return (k,) if rng.random() < 0.15 else (*left, m, k), (k,) if rng.random() < 0.15 else (*right, k, n)


def test_product():
    for seed in range(3 * CASES):
        rng = np.random.default_rng(seed)
        dtype = pick(rng, INEXACT)
        a, b = (operand(rng, shape, dtype) for shape in product_shapes(rng))
        expected = wide(a) @ wide(b)
        out = dirty(rng, expected.shape, dtype)
        arithmetic.product(a, b, out)
        assert_within_bound(out, expected, abs(wide(a)) @ abs(wide(b)), a.shape[-1])


@pytest.mark.parametrize("dtype", ["?", "i1", "i8"])
def test_integer_product_wraps_as_numpy_does(dtype):
    for seed in range(CASES // 4):
        rng = np.random.default_rng(seed)
        a, b = (lay_out(rng, (rng.integers(-9, 9, shape) // 8 * 101).astype(dtype)) for shape in product_shapes(rng))
        out = dirty(rng, (a @ b).shape, dtype)
        arithmetic.product(a, b, out)
        np.testing.assert_array_equal(out, a @ b)


def test_product_with_own_transpose_is_exactly_symmetric():
    a = np.random.default_rng(0).normal(size=(12, 900))[:, :900]
    out = np.empty((12, 12))
    arithmetic.product(a, a.T, out)
    assert_within_bound(out, wide(a) @ wide(a).T, abs(a) @ abs(a).T, 900)
    np.testing.assert_array_equal(out, out.T)


@pytest.mark.parametrize("symmetric", [True, False])
def test_gram_and_cross(symmetric):
    for seed in range(CASES):
        rng = np.random.default_rng(seed)
        dtype, n = pick(rng, INEXACT), pick(rng, [1, 2, 30, 150])
        x = operand(rng, (n, size(rng)), dtype)
        y = x if symmetric else operand(rng, pick(rng, [(n,), (n, size(rng))]), dtype)
        weights = pick(rng, [None, operand(rng, (n,), dtype), abs(operand(rng, (n,), dtype))])
        scaled = wide(x).T * (1 if weights is None else wide(weights))
        out = dirty(rng, x.shape[1:] + y.shape[1:], dtype)
        if symmetric:
            arithmetic.gram(x, weights, out)
            np.testing.assert_array_equal(out, out.T)
        else:
            arithmetic.cross(x, y, weights, out)
        assert_within_bound(out, scaled @ wide(y), abs(scaled) @ abs(wide(y)), n)


@pytest.mark.parametrize("columns", [1, 4, 11, 35])
@pytest.mark.parametrize("weight", [0.0, -2.0, 3.0, np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("value", [np.nan, np.inf, 0.0])
def test_special_values_spread_as_in_numpy_and_raise_nothing(columns, weight, value):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(60, columns)), rng.normal(size=60)
    x[41, columns // 2], weights[41] = value, weight
    with np.errstate(all="ignore"):
        expected = (x[:, :, None] * (weights[:, None] * x)[:, None, :]).sum(axis=0)
    gram, cross = np.empty((2, columns, columns))
    with np.errstate(all="raise"):
        arithmetic.gram(x, weights, gram)
        arithmetic.cross(x, x, weights, cross)
    np.testing.assert_allclose(np.tril(gram), np.tril(expected), atol=1e-12)
    np.testing.assert_allclose(cross, expected, atol=1e-12)


@pytest.mark.parametrize("dtype", [bool, np.int8])
def test_dummies_are_counted(dtype):
    out = np.empty((7, 7))
    arithmetic.gram(np.ones((300, 7), dtype), np.ones(300, dtype), out)
    assert (out[np.tril_indices(7)] == 300).all()


@pytest.mark.slow
def test_solve_has_a_small_residual_and_ignores_what_is_unused():
    for seed in range(3 * CASES):
        rng = np.random.default_rng(seed)
        dtype, n = pick(rng, INEXACT), size(rng)
        lower, transpose, unit = rng.random(3) < 0.5
        left, right = pick(rng, [((), ()), ((), ()), ((25,), (25,)), ((3, 1), (2,)), ((), (4,)), ((4,), ())])
        if n > 9 and left == (25,):
            left = right = (1,)
        used = np.tri(n, k=-1, dtype=bool) if lower else np.tri(n, k=-1, dtype=bool).T
        off_diagonal = operand(rng, (*left, n, n), dtype) / (4 * n)
        triangle = (off_diagonal * used + np.diag(np.ones(n) if unit else rng.uniform(1, 2, n))).astype(dtype)
        a = lay_out(rng, np.where(used if unit else used | np.eye(n, dtype=bool), triangle, np.nan))
        b = operand(rng, (n,) if rng.random() < 0.25 else (*right, n, size(rng)), dtype)
        shape = (*left, n) if b.ndim == 1 else np.broadcast_shapes(left, right) + b.shape[-2:]
        out = dirty(rng, shape, dtype)
        arithmetic.solve(a, b, out, lower=lower, transpose=transpose, unit_diagonal=unit)
        x, b = (wide(out)[..., None], b[:, None]) if b.ndim == 1 else (wide(out), b)
        matrix, limits = wide(triangle.mT if transpose else triangle), np.finfo(dtype)
        bound = (n + 4) * limits.eps * (abs(matrix) @ (abs(x) + limits.tiny))
        assert np.all(abs(matrix @ x - b) <= bound), seed


def test_overflow_raises_nothing():
    huge, out = np.full((20, 20), 1e300), np.empty((20, 20), np.float32)
    with np.errstate(all="raise"):
        arithmetic.product(huge, huge, out)
        assert np.isposinf(out).all()
        arithmetic.solve(np.eye(20), huge, out, lower=True, transpose=False, unit_diagonal=False)
        assert not np.isfinite(out).any()
