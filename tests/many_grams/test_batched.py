"""`batched_gram` gives what a loop over `gram` gives, in each of its ways."""

import math

import numpy as np
import pytest
from scipy import sparse

import gpu_linalg as gl
from gpu_linalg._backends.host import pools, team
from gpu_linalg._ops.batched_gram import in_turn, kernel, pairs
from gpu_linalg._ops.cross import row_blocks, tiles
from tests.many_grams.stacks import EXTREMES, TYPES, assert_batched, assert_brought_into_range, batched, numbers
from tests.support.designs import KINDS, random_design
from tests.support.layouts import LAYOUTS, WRITEABLE_LAYOUTS
from tests.support.memory import peak_of
from tests.support.routes import HOST
from tests.support.squares import failure, on_host, use_threads

WAYS = {"plain": ("NumPy",), "pairs": (pairs.ROUTINE,), "in turn": ("blocked", "design blocks", "sparse product")}
blocked_ways = pytest.mark.parametrize("way", ["pairs", "in turn"], indirect=True)


@pytest.fixture(params=WAYS)
def way(request, monkeypatch):
    """Calls `batched_gram` in one way, with blocks and tiles so small that there are several, on three threads."""
    if request.param != "plain":
        monkeypatch.setattr(kernel, "PLAIN_ENTRIES", -1)
        monkeypatch.setattr(in_turn if request.param == "pairs" else pairs, "cost", lambda *_: 1e30)
        for module, name, value in [
            (pairs, "TILE_PAIRS", 40),
            (pairs, "CALL_PAIRS", 16),
            (pairs, "TILE_VECTORS", 3),
            (in_turn, "MOST_VECTORS", 3),
            (in_turn, "INLINE_COST", 0),
            (team, "SMALL_COPY", 0),
            (tiles, "INLINE_COST", 0),
            (tiles, "FEW_GEMV_ROWS", 0),
            (tiles, "FEW_GEMV_ROWS_ON_TWO_CORES", 0),
            (tiles, "TILE_WIDTH", 8),
            (row_blocks, "BLOCK_BYTES", 1),
            (row_blocks, "LEAST_BLOCK_ROWS", 16),
        ]:
            monkeypatch.setattr(module, name, value)
        use_threads(monkeypatch, 3)

    def call(x, weights, **options):
        result, routine = batched(HOST, x, weights, **options)
        assert routine.startswith(WAYS[request.param]) or x.dtype == np.longdouble  # BLAS has no such type
        return result

    with HOST.active():
        yield call


@pytest.mark.parametrize("holder", [np.asarray, gl.resident, gl.asarray])
def test_each_kind_of_array_on_each_route(route, holder):
    x, weights = numbers((40, 5)), numbers((40, 40))  # as many matrices as rows, and still no `Array`
    held = holder(x), holder(weights)
    for _ in range(3):  # the last is a replay
        assert_batched(batched(route, *held)[0], x, weights)
    del held


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 7, 2), (200, 1, 4), (200, 2, 1), (301, 12, 7), (301, 13, 4)])
def test_shapes(way, shape):
    n, p, k = shape
    x, weights = numbers((n, p)), numbers((n, k), seed=1)
    assert_batched(way(x, weights), x, weights)


@on_host
@pytest.mark.parametrize(
    ("shape", "routine"),
    [
        ((50, 3, 4), "NumPy"),
        ((2000, 8, 300), pairs.ROUTINE),
        ((4000, 40, 2), "blocked"),
        ((60, 530, 2), "blocked"),
        ((9, 130, 3), "numpy.matmul"),
    ],
)
def test_the_way_follows_the_shape(route, shape, routine):
    n, p, k = shape
    x, weights = numbers((n, p)), numbers((n, k))
    result, taken = batched(route, x, weights)
    assert taken.startswith(routine)
    assert_batched(result, x, weights)


@pytest.mark.parametrize("shape", [(0, 3, 2), (4, 0, 2), (4, 3, 0), (0, 200, 2)])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, gl.design])
def test_an_empty_operand_gives_zeros(shape, kind):
    n, p, k = shape
    result = gl.batched_gram(kind(np.ones((n, p))), np.ones((n, k)))
    np.testing.assert_array_equal(result, np.zeros((k, p, p)), strict=True)


@pytest.mark.parametrize("types", TYPES, ids="-".join)
def test_types(way, types):
    x, weights = numbers((90, 10), types[0]), numbers((90, 4), types[1])
    assert_batched(way(x, weights), x, weights)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(way, layout):
    x, weights = numbers((90, 10)), numbers((90, 4))
    assert_batched(way(layout(x), layout(weights)), x, weights)


@pytest.mark.parametrize("layout", WRITEABLE_LAYOUTS)
def test_out_has_any_strides(way, layout):
    x, weights, out = numbers((90, 10)), numbers((90, 4)), layout(np.full((4, 10, 10), np.nan))
    assert way(x, weights, out=out) is out
    assert_batched(out.astype(float), x, weights)


def test_out_may_be_the_memory_of_x(way):
    x, weights = numbers((40, 10)), numbers((40, 4))
    memory = x.copy()
    assert_batched(gl.batched_gram(memory, weights, out=memory.reshape(4, 10, 10)), x, weights)


def test_out_may_be_resident(route):
    x, weights = numbers((40, 5)), numbers((40, 3))
    with gl.empty((3, 5, 5)) as out:
        assert batched(route, x, weights, out=out)[0] is out
        assert_batched(out.numpy(), x, weights)


@pytest.mark.parametrize("value", [1.0, np.nan, np.inf])
def test_a_weight_of_zero_hides_no_value(way, value):
    x, weights = numbers((300, 10)), numbers((300, 5)) * (numbers((300, 5), seed=1) > 1.2)
    x[7, 2], weights[7], weights[:, 3] = value, [0, 1, -1, 0, 0], 0
    assert_batched(way(x, weights), x, weights)


def test_a_nan_weight_spoils_only_its_own_matrix(way):
    x, weights = numbers((90, 10)), numbers((90, 5))
    weights[11, 3] = np.nan
    assert_batched(way(x, weights), x, weights)


@pytest.mark.parametrize("extreme", EXTREMES, ids=str)
def test_weights_bring_extreme_values_into_range(way, extreme):
    assert_brought_into_range(way, *extreme)


@blocked_ways
@pytest.mark.parametrize("kind", KINDS)
def test_designs(way, kind):
    design, x = random_design(np.random.default_rng(len(kind)), 120, ["dense", kind], most_levels=4)
    weights = numbers((120, 4))
    np.testing.assert_allclose(way(design, weights), np.einsum("nk,ni,nj->kij", weights, x, x), atol=1e-10)


def test_a_resident_design(route):
    design, x = random_design(np.random.default_rng(0), 120, ["intercept", "factor by", "sparse"])
    weights = numbers((120, 3))
    with gl.asarray(design) as held, gl.asarray(weights) as vectors:
        result, _ = batched(route, held, vectors)
    np.testing.assert_allclose(result, np.einsum("nk,ni,nj->kij", weights, x, x), atol=1e-10)


@blocked_ways
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("dtype", ["f8", "i1"])
def test_sparse_matrices(way, kind, dtype):
    x, weights = numbers((120, 9), dtype) * (numbers((120, 9), seed=1) > 0.5), numbers((120, 4))
    assert_batched(way(kind(x), weights), x, weights)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, gl.design])
def test_sparse_weights(kind):
    x, weights = numbers((30, 4)), np.eye(3)[np.arange(30) % 3]
    assert_batched(gl.batched_gram(kind(x), sparse.csr_array(weights)), x, weights)


@blocked_ways
@pytest.mark.parametrize("kind", [sparse.csr_array, lambda x: gl.design(sparse.csr_array(x))], ids=["sparse", "design"])
def test_an_entry_that_is_not_stored_takes_no_part(way, kind):
    x, weights = np.array([[np.nan, 0.0], [0.0, 2.0]]), np.array([[1.0, 3.0], [1.0, np.inf]])
    np.testing.assert_array_equal(way(kind(x), weights), [[[np.nan, 0], [0, 4]], [[np.nan, 0], [0, np.inf]]])


@blocked_ways
def test_reruns_give_the_same_bits_whichever_thread_ends_first(way):
    x, weights = numbers((900, 6)), numbers((900, 2))
    with gl.policy_context(deterministic=True):
        assert len({way(x, weights).tobytes() for _ in range(4)}) == 1


@pytest.mark.slow
@pytest.mark.parametrize("k", [2, 40])
def test_no_temporary_has_the_size_of_x(monkeypatch, k):
    monkeypatch.setattr(pools, "cpu_threads", lambda: 2)
    x, counts = numbers((200_000, 24)), numbers((200_000, k), "u1")
    gl.batched_gram(x[:20_000], counts[:20_000])  # imports
    assert peak_of(gl.batched_gram, x, counts)[1] < x.nbytes / 4


def test_explain_and_try_gpu(route):
    x, weights = numbers((40, 5)), numbers((40, 3))
    for record in (gl.explain(gl.batched_gram, x, weights), gl.explain(gl.batched_gram, x.shape, weights.shape)):
        assert (record.op, record.route) == ("batched_xtwx", "gpu" if route.ordinals else "cpu")
        assert record.flops == 2 * math.prod([40, 5, 5, 3])
    result = gl.try_gpu(gl.batched_gram, x, weights)
    if route.ordinals:
        assert_batched(result, x, weights)
    else:
        assert result is None


@pytest.mark.parametrize(
    ("x", "weights", "words"),
    [
        (np.ones((5, 2)), np.ones(5), "use gram for a single vector"),
        (np.ones((5, 2)), np.ones((3, 5)), "pass weights.T"),
        (np.ones((5, 2)), np.ones((4, 3)), "must have the rows of x, (5, 2)"),
        (np.ones((5, 2)), np.ones((5, 3, 1)), "a column for each vector"),
        (np.ones((5, 2)), 2.0, "weights"),
        (np.ones((5, 2)), None, "weights is None"),
        (np.ones((5, 2)), np.full((5, 1), "a"), "weights"),
        (np.ones((5, 2)), np.ma.masked_equal(np.eye(5), 0), "masked entries"),
        (np.ones(5), np.ones((5, 2)), "(5,)"),
        (gl.factor([1, 2, 1]), np.ones((4, 2)), "must have the rows of x, (3, 2)"),
    ],
)
def test_bad_arguments(x, weights, words):
    assert words in failure("batched_xtwx", ValueError, gl.batched_gram, x, weights)


def test_a_bad_out():
    x = np.ones((5, 2))
    assert "(2, 2, 2)" in failure("batched_xtwx", ValueError, gl.batched_gram, x, x, out=np.empty((2, 2)))
    assert "int" in failure("batched_xtwx", TypeError, gl.batched_gram, x, x, out=np.empty((2, 2, 2), int))


def test_a_result_beyond_the_memory_is_refused_with_advice():
    x = np.broadcast_to(1.0, (2, 100_000))
    assert "fewer weight vectors" in failure("batched_xtwx", MemoryError, gl.batched_gram, x, x)
