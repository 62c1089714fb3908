"""Every product of a design agrees with that of its dense form, on every route."""

import itertools
from contextlib import ExitStack

import numpy as np
import pytest
from scipy import sparse

import gpu_linalg as gl
from gpu_linalg._operands.design.blocks import Margin, Term
from tests.support.designs import KINDS, assert_close, design_of, random_design, sparse_block
from tests.support.routes import over_routes, recorded

roomy_routes = over_routes(lambda route: not route.tight)


def took(route, op, function, *arguments, **options):
    result, record = recorded(function, *arguments, **options)
    route.assert_took(record, op)
    return result


def check_products(route, x, dense, random):
    (n, p), size = dense.shape, np.abs(dense)
    w, v, b, a = (random.standard_normal(shape) for shape in (n, (n, 3), (p, 3), (p, p)))
    for op, k in [("gemv", 0), ("gemm", slice(None))]:
        assert_close(took(route, op, gl.matmul, x, b[:, k]), dense @ b[:, k], size @ abs(b[:, k]))
        assert_close(took(route, op, gl.matmul, x.T, v[:, k]), dense.T @ v[:, k], size.T @ abs(v[:, k]))
    square = took(route, "xtwx", gl.gram, x, w)
    assert_close(square, dense.T * w @ dense, size.T * abs(w) @ size)
    np.testing.assert_array_equal(square, square.T)
    assert_close(took(route, "xtwy", gl.crossprod, x, v, w), dense.T * w @ v, size.T * abs(w) @ abs(v))
    forms = took(route, "quadratic_diag", gl.quadratic_diag, x, a)
    assert_close(forms, (dense @ a * dense).sum(1), (size @ abs(a) * size).sum(1))


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_mixes_of_blocks(route, seed, resident):
    random = np.random.default_rng(seed)
    x, dense = random_design(random, int(random.integers(1, 1200)), most_levels=7)
    with route.active(), route.limited(x.nbytes, 64 * dense.shape[1] ** 2 + 50_000), ExitStack() as stack:
        check_products(route, stack.enter_context(gl.resident(x)) if resident else x, dense, random)


@roomy_routes
@pytest.mark.parametrize("seed", range(4))
def test_a_design_on_either_side(route, seed):
    random = np.random.default_rng([1, seed])
    n = int(random.integers(1, 200))
    (x, dense), (y, other) = random_design(random, n, most_levels=5), random_design(random, n, most_levels=5)
    w, v, b = (random.standard_normal(shape) for shape in (n, (3, n), (3, dense.shape[1])))
    size = np.abs(dense)
    with route.active():
        for op, k in [("gemv", 0), ("gemm", slice(None))]:
            assert_close(took(route, op, gl.matmul, b[k], x.T), b[k] @ dense.T, abs(b[k]) @ size.T)
            assert_close(took(route, op, gl.matmul, v[k], x), v[k] @ dense, abs(v[k]) @ size)
        assert_close(took(route, "gemm", gl.matmul, x.T, y), dense.T @ other, size.T @ abs(other))
        assert_close(took(route, "gemm", gl.matmul, x, x.T), dense @ dense.T, size @ size.T)
        assert_close(took(route, "gemm", gl.matmul, x, sparse.csr_array(b.T)), dense @ b.T, size @ abs(b.T))
        assert_close(took(route, "gemm", gl.matmul, sparse.coo_array(v), x), v @ dense, abs(v) @ size)
        for side in (y, other, sparse.csc_array(other)):
            weighted = took(route, "xtwy", gl.crossprod, x, side, w[:, None])
            assert_close(weighted, dense.T * w @ other, size.T * abs(w) @ abs(other))
            assert_close(took(route, "xtwy", gl.crossprod, side, x), other.T @ dense, abs(other.T) @ size)


@roomy_routes
def test_a_repeated_call_reads_its_own_arguments(route):
    """A design times itself and times one of the same form have the same plan."""
    random = np.random.default_rng(0)
    first, second = (gl.hstack([gl.factor(random.permutation(60) % 5), random.integers(9, size=60)]) for _ in range(2))
    with route.active():
        for x, y in [(first, first)] * 3 + [(first, second), (second, first), (second, second)]:
            np.testing.assert_array_equal(took(route, "gemm", gl.matmul, x.T, y), x.toarray().T @ y.toarray())


@roomy_routes
@pytest.mark.parametrize("layout", ["C", "F", "reversed", "float32"])
def test_out(route, layout):
    random = np.random.default_rng(0)
    x = gl.hstack([gl.factor(random.integers(4, size=50), by=random.integers(5, size=50)), np.ones((50, 2), "i1")])
    dense, b = x.toarray(), random.integers(-3, 4, (6, 6))
    calls = [
        ("gemm", gl.matmul, (x, b), dense @ b),
        ("xtwx", gl.gram, (x,), dense.T @ dense),
        ("xtwy", gl.crossprod, (x, dense[:, :3]), dense.T @ dense[:, :3]),
        ("quadratic_diag", gl.quadratic_diag, (x, b), (dense @ b * dense).sum(1)),
    ]
    with route.active():
        for op, function, arguments, expected in calls:
            out = np.full(expected.shape, np.nan, "f4" if layout == "float32" else "f8", "F" if layout == "F" else "C")
            out = out[::-1] if layout == "reversed" else out
            assert took(route, op, function, *arguments, out=out) is out
            np.testing.assert_array_equal(out, expected)


@roomy_routes
@pytest.mark.parametrize("dtype", ["i1", "?", "f2", ">f8", "g"])
def test_other_operands_count_as_float64(route, dtype):
    random = np.random.default_rng(0)
    x = gl.hstack([np.ones(40, "i1"), *[gl.factor(random.integers(3, size=40)) for _ in range(2)]])
    dense, (w, a) = x.toarray(), (random.integers(100, 128, shape).astype(dtype) for shape in (40, (7, 7)))
    wide_w, wide_a = w.astype(float), a.astype(float)
    calls = [
        ("gemv", gl.matmul, (x, a[0]), dense @ wide_a[0]),
        ("gemm", gl.matmul, (x, a), dense @ wide_a),
        ("xtwy", gl.crossprod, (x, w, w), wide_w**2 @ dense),
        ("xtwx", gl.gram, (x, w), dense.T * wide_w @ dense),
        ("quadratic_diag", gl.quadratic_diag, (x, a), (dense @ wide_a * dense).sum(1)),
    ]
    with route.active():
        for op, function, arguments, expected in calls:
            np.testing.assert_array_equal(took(route, op, function, *arguments), expected, strict=True)


def stored_products(values, stored, w, b, a):
    """Each product entry by entry, leaving out what is not stored."""
    both, squares = stored[:, :, None] & stored[:, None], values[:, :, None] * values[:, None]
    return (
        np.where(stored, values * b, 0).sum(1),
        np.where(stored, values * w[:, None], 0).sum(0),
        np.where(both, squares * w[:, None, None], 0).sum(0),
        np.where(both, squares * a, 0).sum((1, 2)),
    )


@roomy_routes
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("place", ["coefficient", "unused basis row", "used basis row", "weight", "by", "number"])
@np.errstate(all="ignore")
def test_an_entry_that_is_not_stored_takes_no_part(route, place, bad):
    n, random = 600, np.random.default_rng(0)
    # Level 0 is dropped and level 3 unused. Only row 0 has the basis's level 4, and it has no sparse entry.
    codes, index = (np.r_[first, random.integers(3, size=n - 1)].astype(np.uint8) for first in (0, 4))
    basis, by, numbers, w = (random.uniform(1, 2, shape) for shape in [(5, 2), (n, 1), (n, 1), n])
    entries = sparse_block((codes[:, None] == [1, 2, 3]) * 2.0)

    def build():
        factor, smooth = Margin(codes, 4, 3), Margin(index, 5, 2, basis.copy())
        terms = [Term((factor,)), Term((factor,), by.copy()), Term((smooth,)), Term((smooth, factor))]
        return design_of(n, [Term(), *terms, Term((), numbers.copy()), entries])

    stored = build().toarray() != 0
    b, a = random.uniform(1, 2, stored.shape[1]), random.uniform(1, 2, stored.shape[1:] * 2)
    if place == "coefficient":
        unused = ~stored.any(axis=0)
        b[unused] = a[unused] = a[:, unused] = bad
    else:
        spoilt = {"unused basis row": basis[3], "used basis row": basis[4], "weight": w, "by": by, "number": numbers}
        spoilt[place][0] = bad
    x = build()
    with route.active():
        results = (
            took(route, "gemv", gl.matmul, x, b),
            took(route, "gemv", gl.matmul, x.T, w),
            took(route, "xtwx", gl.gram, x, w),
            took(route, "quadratic_diag", gl.quadratic_diag, x, a),
        )
    for result, expected in zip(results, stored_products(x.toarray(), stored, w, b, a), strict=True):
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(np.isfinite(result), finite)
        np.testing.assert_allclose(result[finite], expected[finite], rtol=1e-12)


@roomy_routes
@pytest.mark.parametrize(
    "blocks",
    [
        [Term()],
        [Term((Margin(np.zeros(9, np.uint8), 1, 1),))],
        [Term((Margin(np.full(9, 255, np.uint8), 256, 255),))],
        [sparse_block(np.zeros((9, 3))), Term((), np.ones((9, 1)))],
    ],
    ids=["intercept", "one level", "unused levels", "no entries"],
)
def test_degenerate_designs(route, blocks):
    x = design_of(9, blocks)
    with route.active():
        check_products(route, x, x.toarray(), np.random.default_rng(0))
        np.testing.assert_array_equal(took(route, "xtwx", gl.gram, x), x.toarray().T @ x.toarray())


@pytest.mark.parametrize("kind", KINDS)
def test_no_rows(kind):
    x, dense = random_design(np.random.default_rng(0), 0, [kind])
    p = dense.shape[1]
    result, record = recorded(gl.gram, x, np.ones(0))
    assert record.reason == "empty"
    np.testing.assert_array_equal(result, np.zeros((p, p)))
    np.testing.assert_array_equal(x.T @ np.ones(0), np.zeros(p))
    assert (x @ np.ones(p)).shape == gl.quadratic_diag(x, np.eye(p)).shape == (0,)


@roomy_routes
def test_a_factor_of_a_million_levels(route):
    random = np.random.default_rng(0)
    codes, b, v = random.integers(10**6, size=5000).astype(np.uint32), random.random(10**6), random.random(5000)
    x = design_of(5000, [Term((Margin(codes, 10**6, 10**6),))])
    with route.active():
        np.testing.assert_array_equal(took(route, "gemv", gl.matmul, x, b), b[codes])
        np.testing.assert_allclose(took(route, "gemv", gl.matmul, x.T, v), np.bincount(codes, v, 10**6), rtol=1e-14)


@pytest.mark.parametrize("call", [gl.gram, lambda x: gl.crossprod(x, x), lambda x: x.T @ x], ids=["gram", "cross", "@"])
def test_a_result_beyond_memory_names_the_columns_to_blame(call):
    widths = [12, 30_000_000, 4_000_000]
    x = design_of(3, [Term((Margin(np.zeros(3, np.uint32), width, width),)) for width in widths])
    with pytest.raises(MemoryError, match=r"is block 1 \(30,000,000 columns\), then block 2 \(4,000,000 columns\)\. "):
        call(x)


@pytest.mark.parametrize(
    ("function", "others", "error", "words"),
    [
        (gl.matmul, [np.ones(4)], ValueError, r"\(5, 3\) and \(4,\) do not match"),
        (gl.matmul, [2.0], ValueError, "no scalars"),
        (gl.matmul, [np.ones((2, 3, 2))], ValueError, "no stack"),
        (gl.matmul, [np.ones(3, complex)], TypeError, "b is complex"),
        (gl.gram, [np.ones(4)], ValueError, "one entry for each row"),
        (gl.crossprod, [np.ones((4, 2))], ValueError, "with the rows of x"),
        (gl.quadratic_diag, [np.ones((3, 2))], ValueError, "must be square"),
    ],
)
def test_refusals(function, others, error, words):
    with gl.diagnostics.capture() as records, pytest.raises(error, match=words):
        function(gl.factor([0, 1, 2, 0, 1]), *others)
    assert [(record.reason, record.shape[0]) for record in records] == [("invalid_input", (5, 3))]


@pytest.mark.slow
@over_routes(lambda route: route.name in ("host", "simulated-1", "gpu-1"))
def test_every_pair_of_kinds(route):
    random = np.random.default_rng(2)
    with route.active():
        for kinds in itertools.combinations_with_replacement(KINDS, 2):
            check_products(route, *random_design(random, 150, kinds, most_levels=6), random)


@pytest.mark.parametrize("others", [(), (2,)])
def test_crossprod_of_a_transpose_expands_nothing(route, others):
    random = np.random.default_rng(0)
    x, dense = random_design(random, 400, ["factor", "smooth", "sparse"])
    b = random.standard_normal((x.shape[1], *others))
    result, record = recorded(gl.crossprod, x.T, b)
    route.assert_took(record, "xtwy")
    assert_close(result, dense @ b, abs(dense) @ abs(b))
    assert record.bytes_in < dense.nbytes


def test_an_operand_that_would_have_to_be_expanded_beyond_the_memory_is_refused():
    codes = gl.factor(np.arange(2000))
    x = gl.tensor(codes, codes)
    with pytest.raises(MemoryError, match=r"a sparse matrix of shape \(4000000, 4000000\) in its dense form"):
        x @ sparse.coo_array((4_000_000, 4_000_000))
    wide = gl.design(sparse.csr_array((10, 10**13)))
    with pytest.raises(MemoryError, match=r"a design of shape \(10000000000000, 10\) in its dense form"):
        gl.gram(wide.T)
