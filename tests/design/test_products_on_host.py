"""The host's ways with a design: each choice of tables, on several threads, in bounded memory."""

import numpy as np
import pytest
from scipy import sparse

import gpu_linalg as gl
from gpu_linalg._backends.host import pools, team
from gpu_linalg._operands.design.blocks import Margin, Term
from gpu_linalg._ops.design.host import cells, lookups, loops, pairs, panels, pieces, small, sums, writing
from tests.design.test_products import check_products
from tests.support.designs import KINDS, assert_close, design_of, random_codes, random_design
from tests.support.memory import peak_of
from tests.support.routes import HOST


@pytest.fixture(autouse=True)
def _on_host():
    with HOST.active():
        yield
    for planned in (pairs.symmetric_pairs, pairs.cross_pairs, pairs.product_panels):
        planned.cache_clear()


def use_threads(monkeypatch, count):
    monkeypatch.setattr(pools, "cpu_threads", lambda: count)
    monkeypatch.setattr(team, "THREAD_COST", 100)


@pytest.fixture
def _in_many_pieces(monkeypatch):
    use_threads(monkeypatch, 3)
    monkeypatch.setattr(small, "MOST_ROWS", 0)
    monkeypatch.setattr(pieces, "MOST_PIECE_ROWS", 72)
    monkeypatch.setattr(sums, "_MOST_CELLS", 2000)
    monkeypatch.setattr(lookups, "_MOST_CELLS", 100)
    monkeypatch.setattr(lookups, "_ENTRY_PAIRS_AT_ONCE", 30)
    monkeypatch.setattr(writing, "_BAND_ENTRIES", 50)
    monkeypatch.setattr(cells, "_SQUARES_AT_ONCE", 40)


@pytest.mark.usefixtures("_in_many_pieces")
@pytest.mark.parametrize("seed", [0, 1, 2, *[pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 30)]])
def test_any_choice_of_tables_gives_the_same(monkeypatch, seed):
    random = np.random.default_rng([3, seed])
    monkeypatch.setattr(pairs, "_cheapest", lambda options, _: options[random.integers(len(options))])
    for module in (pairs, panels):
        monkeypatch.setattr(module, "LEAST_JOINT_LEVELS", 64 if seed % 2 else 3)
    (x, dense), (y, other) = (random_design(random, 500, random.choice(KINDS, 4), most_levels=6) for _ in range(2))
    check_products(HOST, x, dense, random)
    assert_close(x.T @ y, dense.T @ other, abs(dense.T) @ abs(other))


@pytest.mark.usefixtures("_in_many_pieces")
@pytest.mark.parametrize("order", ["C", "F"])
def test_wide_numbers_and_many_narrow_ones(order):
    random = np.random.default_rng(0)
    numbers = [np.asarray(random.standard_normal((300, width)), order=order) for width in [40, *[27] * 6, 35]]
    x = gl.hstack([numbers[0], gl.factor(random.integers(5, size=300)), *numbers[1:]])
    dense = x.toarray()
    check_products(HOST, x, dense, random)
    assert_close(gl.crossprod(x, numbers[-1]), dense.T @ numbers[-1], abs(dense.T) @ abs(numbers[-1]))


@pytest.mark.parametrize("levels", [(2, 128), (256, 1), (16, 16, 16), (255, 257), (70_000,)])
def test_joint_codes_at_the_edges_of_their_types(levels):
    random, n = np.random.default_rng(0), 40_000
    codes = [
        np.r_[random_codes(random, n - 1, count), count - 1].astype(np.min_scalar_type(count - 1)) for count in levels
    ]
    x = design_of(n, [Term((Margin(own, count, count),)) for own, count in zip(codes, levels, strict=True)])
    v, b = random.integers(9, size=n), [random.integers(9, size=count) for count in levels]
    totals = [np.bincount(own, v) for own in codes]
    np.testing.assert_array_equal(x.T @ v, np.concatenate(totals))
    np.testing.assert_array_equal(x @ np.concatenate(b), sum(each[own] for each, own in zip(b, codes, strict=True)))


@pytest.mark.parametrize("kind", KINDS[:7])
def test_a_small_design_of_simple_blocks_needs_no_tables(kind):
    random = np.random.default_rng(0)
    x, dense = random_design(random, 50, ["intercept", kind, "factor"])
    b, v, w = (random.standard_normal(size) for size in (x.shape[1], 50, 50))
    before = pairs.cross_pairs.cache_info(), pairs.product_panels.cache_info()
    assert_close(x @ b, dense @ b, abs(dense) @ abs(b))
    assert_close(gl.crossprod(x, v, w), (v * w) @ dense, abs(v * w) @ abs(dense))
    assert (pairs.cross_pairs.cache_info(), pairs.product_panels.cache_info()) == before


def test_nothing_spreads_in_a_small_design():
    x = gl.hstack([gl.factor([0, 1, 1], drop_first=True, by=[np.nan, 2, 3]), gl.indexed([[1.0], [np.inf]], [0, 0, 0])])
    np.testing.assert_array_equal(x @ np.ones(2), [1, 3, 4])
    np.testing.assert_array_equal(x.T @ np.ones(3), [5, 3])


@pytest.mark.parametrize(("density", "one_full_row"), [(0, False), (0.03, False), (0.03, True), (0.2, False)])
def test_sparse_rows_of_any_length(monkeypatch, density, one_full_row):
    monkeypatch.setattr(loops, "_MANY_ROWS", 1)
    random = np.random.default_rng(0)
    dense = random.standard_normal((400, 40)) * (random.random((400, 40)) < density)
    dense[-1] += one_full_row
    x = gl.hstack([sparse.csr_array(dense), gl.factor(random.integers(3, size=400))])
    check_products(HOST, x, x.toarray(), random)


def test_reruns_on_threads_give_the_same_bits(monkeypatch):
    use_threads(monkeypatch, 4)
    random = np.random.default_rng(0)
    x, _ = random_design(random, 5000, KINDS, most_levels=5)
    w = random.standard_normal(5000)
    assert len({gl.gram(x, w).tobytes() for _ in range(4)}) == 1


@pytest.mark.slow
def test_more_threads_do_not_multiply_large_tables(monkeypatch):
    random, n = np.random.default_rng(0), 200_000
    x = design_of(n, [Term((Margin(random_codes(random, n, 1500), 1500, 1500),)) for _ in range(2)])
    out, table = np.empty((3000, 3000)), 8 * 1500**2
    use_threads(monkeypatch, 16)
    assert peak_of(gl.gram, x, out=out)[1] < 2 * table
    assert out.trace() == 2 * n


@pytest.mark.slow
def test_no_product_expands_the_design(monkeypatch):
    random, n = np.random.default_rng(0), 1_000_000
    use_threads(monkeypatch, 2)
    smooths = [gl.indexed(random.random((200, 8)), random.integers(200, size=n)) for _ in range(3)]
    x = gl.hstack([gl.tensor(*smooths[:2]), smooths[2], random.random((n, 3)).astype(np.float32)])
    w, p = random.random(n), x.shape[1]
    for function, *others in [(gl.gram, w), (gl.crossprod, w), (gl.matmul, w[:p]), (gl.quadratic_diag, np.eye(p))]:
        assert peak_of(function, x, *others)[1] < 8 * n * p / 6
