"""A design's kernels: on a real card, as their source compiled for the CPU, and in their NumPy forms."""

import platform
import shutil
from fractions import Fraction

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._operands.design.blocks import Margin, Term
from gpu_linalg._operands.design.expanding import expanded
from gpu_linalg._ops.design.kernels import DesignKernel
from tests.cards import entries
from tests.support.designs import (
    KINDS,
    SPREADS,
    assert_close,
    design_of,
    random_block,
    random_codes,
    random_design,
    sparse_block,
)
from tests.support.routes import ONE_SIMULATED, Route, recorded

HAS_COMPILER = shutil.which("g++") and platform.libc_ver()[0] == "glibc"
FORMS = [
    "numpy",
    pytest.param("source", marks=[pytest.mark.slow, pytest.mark.skipif(not HAS_COMPILER, reason="needs g++, glibc")]),
    pytest.param("card", marks=pytest.mark.gpu),
]
either_way = pytest.mark.parametrize("deterministic", [False, True], ids=["atomics", "deterministic"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("emulated")


@pytest.fixture(params=FORMS)
def device(request, folder, monkeypatch):
    """Calls a function, and asserts that the design's kernels computed it. `scratch` limits their memory, in bytes."""
    on_device = DesignKernel.on_device

    def call(function, *operands, scratch=1 << 30, **policy):
        monkeypatch.setattr(
            DesignKernel, "on_device", lambda self, blas, *rest: on_device(self, blas.within(scratch), *rest)
        )
        with gl.policy_context(**policy):
            result, record = recorded(function, *operands)
        assert (record.route, record.kernel) == ("gpu", "design kernels")
        return result

    if request.param == "source":
        entries.emulate_designs(folder, monkeypatch)
    with (Route("gpu-1", (0,)) if request.param == "card" else ONE_SIMULATED).active():
        yield call


def check_products(device, random, x, dense, **settings):
    (n, p), size = dense.shape, np.abs(dense)
    w, v, b, a = (random.standard_normal(shape) for shape in (n, (n, 3), (p, 3), (p, p)))
    gram = device(gl.gram, x, w, **settings)
    assert_close(gram, dense.T * w @ dense, size.T * abs(w) @ size)
    np.testing.assert_array_equal(gram, gram.T)
    for k in (0, slice(None)):
        assert_close(device(gl.matmul, x, b[:, k], **settings), dense @ b[:, k], size @ abs(b[:, k]))
        assert_close(device(gl.crossprod, x, v[:, k], **settings), dense.T @ v[:, k], size.T @ abs(v[:, k]))
    forms = device(gl.quadratic_diag, x, a, **settings)
    assert_close(forms, (dense @ a * dense).sum(1), (size @ abs(a) * size).sum(1))


@pytest.mark.parametrize("seed", range(8))
def test_mixes_of_blocks(device, seed):
    random = np.random.default_rng(seed)
    n = int(random.choice([1, 37, 1025, 3300]))
    check_products(device, random, *random_design(random, n), deterministic=seed % 2 == 1)


@pytest.mark.parametrize("kind", KINDS)
def test_every_pair_of_kinds(device, kind):
    random, n = np.random.default_rng(KINDS.index(kind)), 301
    (x, dense), (y, other) = random_design(random, n, [kind], 5), random_design(random, n, KINDS, 4)
    w = random.standard_normal(n)
    assert_close(device(gl.crossprod, x, y, w), dense.T * w @ other, abs(dense.T * w) @ abs(other))


@either_way
def test_the_least_scratch_memory_takes_several_passes(device, deterministic):
    random = np.random.default_rng(3)
    x, dense = random_design(random, 150, ["factor", "smooth by", "sparse", "dense", "smooth × factor"], 9)
    check_products(device, random, x, dense, scratch=1024, deterministic=deterministic)


def test_later_stripes_add_to_the_result(device):
    random = np.random.default_rng(4)
    x, dense = random_design(random, 1500, ["factor", "smooth", "sparse", "dense"], 5)
    w = random.standard_normal(1500)
    with gl.diagnostics.capture() as records:
        gram = device(gl.gram, x, w, memory_limit=40_000)
    assert records[0].stripes > 2
    assert_close(gram, dense.T * w @ dense, abs(dense.T * w) @ abs(dense))


def test_more_blocks_than_one_launch_describes(device):
    random, n = np.random.default_rng(5), 70
    blocks = [Term((), random.standard_normal((n, 1))) for _ in range(27)]
    blocks[5:5] = [random_block(random, n, "factor", 3) for _ in range(11)]
    check_products(device, random, design_of(n, blocks), expanded(blocks, n))


def test_blocks_that_share_their_codes(device):
    random, n = np.random.default_rng(6), 2000
    one, other, by = random_codes(random, n, 5), random_codes(random, n, 7), random.standard_normal((n, 2))
    whole, dropped, smooth = Margin(one, 5, 5), Margin(one, 5, 4), Margin(other, 7, 3, random.standard_normal((7, 3)))
    on_levels = Margin(one, 5, 2, random.standard_normal((5, 2)))
    margins = [(whole,), (dropped, smooth), (smooth,), (smooth, smooth), (on_levels, dropped), (dropped, whole)]
    blocks = [*map(Term, margins), Term((smooth,), by, 2), Term((), by, 2)]
    check_products(device, random, design_of(n, blocks), expanded(blocks, n))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.slow
def test_numbers_of_every_type_narrow_and_wide(device, order):
    random, n = np.random.default_rng(7), 300
    types = [(code, 2) for code in "dfe?bBhHiIlL"] + [("b", 9), ("d", 40), ("f", 8)]
    numbers = [np.array(random.integers(-100, 100, (n, k)).astype(code), order=order) for code, k in types]
    blocks = [Term((), each, each.shape[1]) for each in numbers] + [random_block(random, n, "factor")]
    check_products(device, random, design_of(n, blocks), expanded(blocks, n))


def test_more_columns_than_a_block_has_threads(device):
    random, n = np.random.default_rng(8), 90
    x, dense = random_design(random, n, ["factor", "smooth"], 4)
    y, b = random.standard_normal((n, 259)), random.standard_normal((dense.shape[1], 259))
    assert_close(device(gl.crossprod, x, y), dense.T @ y, abs(dense.T) @ abs(y))
    assert_close(device(gl.matmul, x, b), dense @ b, abs(dense) @ abs(b))


@either_way
@pytest.mark.parametrize("spread", SPREADS)
def test_long_runs_and_common_levels_are_counted_exactly(device, spread, deterministic):
    random, n = np.random.default_rng(9), 20_011
    blocks = [Term((Margin(random_codes(random, n, levels, spread), levels, levels),)) for levels in (2, 3, 70)]
    dense, w = expanded(blocks, n), random.integers(-9, 10, n).astype(float)
    gram = device(gl.gram, design_of(n, blocks), w, deterministic=deterministic)
    np.testing.assert_array_equal(gram, dense.T * w @ dense)


def test_a_factor_of_many_levels(device):
    random, n, levels = np.random.default_rng(10), 999, 70_000
    codes, v, b = random_codes(random, n, levels, "even"), np.arange(n, dtype=float), random.standard_normal(levels)
    x = design_of(n, [Term((Margin(codes, levels, levels),))])
    np.testing.assert_array_equal(device(gl.matmul, x, b), b[codes])
    np.testing.assert_array_equal(device(gl.crossprod, x, v), np.bincount(codes, v, levels))


@either_way
@pytest.mark.parametrize("n", [4, 600], ids=["gathered", "tabulated"])
def test_what_is_not_stored_takes_no_part(device, n, deterministic):
    """The factor's level 0 is dropped and 3 is unused. The basis's level 1 meets only level 1, and 2 is unused."""
    codes, index = (np.tile(np.uint8(each), n // 4) for each in ([0, 1, 2, 2], [0, 1, 0, 0]))
    basis, stored = np.array([[2.0], [np.inf], [np.nan]]), np.tile([[1.0, 0], [0, 0], [3, 0], [0, 0]], (n // 4, 1))
    x = design_of(n, [Term((Margin(codes, 4, 3),)), Term((Margin(index, 3, 1, basis),)), sparse_block(stored)])
    expected = np.zeros((6, 6))
    expected[0, [0, 3]], expected[1, [1, 3, 4]], expected[3, 3:5], expected[4, 4] = (
        (1, np.inf),
        (2, 4, 3),
        (np.inf, 8),
        10,
    )
    gram = device(gl.gram, x, deterministic=deterministic)
    np.testing.assert_array_equal(gram, n // 4 * (expected + np.triu(expected, 1).T))
    b = np.array([1, 10, np.nan, 100, 1000, np.inf])
    np.testing.assert_array_equal(device(gl.matmul, x, b), np.tile([1200, np.inf, 3210, 210], n // 4))
    a = np.ones((6, 6))
    a[[2, 5]] = a[:, [2, 5]] = np.nan
    np.testing.assert_array_equal(device(gl.quadratic_diag, x, a), np.tile([9, np.inf, 36, 9], n // 4))


@either_way
def test_each_level_keeps_its_own_scale_and_its_own_infinities(device, deterministic):
    random, n = np.random.default_rng(11), 5000
    scales = np.array([1e-320, 1e-300, 1e-150, 1, 1e150, 1e304, 0, 1, 1, 1, 1])
    codes = random_codes(random, n, len(scales), "even")
    v = scales[codes] * random.standard_normal(n) * 10.0 ** random.integers(-20, 1, n)
    for level, values in {7: [np.inf] * 2, 8: [-np.inf] * 2, 9: [np.inf, -np.inf], 10: [np.nan, 1]}.items():
        v[np.flatnonzero(codes == level)[[0, -1]]] = values
    x = design_of(n, [Term((Margin(codes, len(scales), len(scales)),))])
    sums = device(gl.crossprod, x, v, deterministic=deterministic)
    np.testing.assert_array_equal(sums[7:], [np.inf, -np.inf, np.nan, np.nan])
    for level in range(7):
        terms = [*map(Fraction, v[codes == level])]
        assert abs(Fraction(sums[level]) - sum(terms)) <= sum(map(abs, terms)) / 10**14


def test_deterministic_sums_repeat_their_bits(device, monkeypatch):
    """On a card the order of the additions changes by itself. The emulator is told to run its blocks backwards."""
    random, n = np.random.default_rng(12), 30_000
    x, _ = random_design(random, n, ["factor", "dense", "smooth", "sparse"], 40)
    w = random.standard_normal(n) * 10.0 ** random.integers(-8, 8, n)
    first = device(gl.gram, x, w, deterministic=True)
    monkeypatch.setattr(entries, "BACKWARDS", True)
    np.testing.assert_array_equal(device(gl.gram, x, w, deterministic=True), first)
