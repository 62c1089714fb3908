import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpu_linalg as gl
from gpu_linalg import nn
from tests.nn import reference
from tests.nn.checks import peak_bytes, run_on
from tests.nn.reference import exact
from tests.support.checks import check_refused
from tests.support.routes import over_routes
from tests.support.samples import normal

X, WEIGHT, BIAS = exact(5, 3), exact(3, 4, seed=1), exact(4, seed=2)
ACTIVATIONS = [name for name in reference.ACTIVATIONS if name]


def activated(route, values, activation, dtype=np.float64):
    return run_on(
        route, "linear", nn.linear, np.array(values, dtype)[:, None], np.ones((1, 2), dtype), None, activation
    )[:, 0]


@over_routes(lambda route: not route.tight)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.longdouble])
@pytest.mark.parametrize("shape", [(1500, 300, 700), (40_000, 9, 3), (2, 5000, 1100)])
def test_many_blocks_stay_within_the_rounding_bound(route, shape, dtype):
    m, k, n = (size // 8 + 1 for size in shape) if dtype is np.longdouble else shape
    x, weight, bias = normal(m, k).astype(dtype), normal(k, n, seed=1).astype(dtype), normal(m, 1).astype(dtype)
    result = run_on(route, "linear", nn.linear, x, weight, bias, "relu")
    expected = np.maximum(reference.wide(x) @ weight + bias, 0)
    assert result.dtype == dtype
    assert (np.abs(result - expected) <= (k + 2) * np.finfo(dtype).eps * (abs(x) @ abs(weight) + abs(bias))).all()


@pytest.mark.parametrize("shape", [(30_000, 400, 2), (2, 400, 30_000)])
def test_a_large_operand_is_converted_a_block_at_a_time(shape):
    x, weight = np.ones(shape[:2], np.float16), np.ones(shape[1:], np.float16)
    result, peak = peak_bytes(nn.linear, x, weight, threads=2)
    assert (result == 400).all()
    assert peak < (x.nbytes + weight.nbytes) / 4


def test_float16_is_summed_and_finished_in_float32(route):
    x = np.full((2, 4096), 32, np.float16)  # the sum is past float16's range until it is scaled
    result = run_on(route, "linear", nn.linear, x, np.ones((4096, 3), np.float16), scale=2**-10)
    assert result.dtype == np.float16
    assert (result == 128).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.longdouble])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_at_the_ends_of_the_range(route, activation, dtype):
    huge = np.finfo(dtype).max
    top = {"sigmoid": [1, 1], "exp": [np.inf, np.inf]}.get(activation, [huge, np.inf])
    result = activated(route, [-np.inf, -huge, huge, np.inf, np.nan], activation, dtype)
    np.testing.assert_array_equal(result, np.array([0, 0, *top, np.nan], dtype))


def test_activations_keep_their_digits_in_the_left_tail(route):
    z = -12.0
    u = math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)
    tails = {"gelu": z * math.erfc(-z / 2**0.5) / 2, "gelu_tanh": z * math.exp(2 * u)}
    for activation, expected in tails.items():
        np.testing.assert_allclose(activated(route, [z], activation), [expected], rtol=1e-12)
    np.testing.assert_allclose(activated(route, [-700], "sigmoid"), [math.exp(-700)], rtol=1e-14)


def test_zero_times_infinity_and_clipped_nan_stay_nan(route):
    x = np.array([[np.inf, 1], [1, 1]])
    np.testing.assert_array_equal(
        run_on(route, "linear", nn.linear, x, [[0.0], [1.0]], None, "relu", clip=(2, 3)), [[np.nan], [2]]
    )


@over_routes(lambda route: not route.tight)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("shape", [(5, 3, 2), (64, 64, 64), (130, 37, 51), (1024, 256, 512), (16, 8192, 24)])
def test_a_fused_epilogue_keeps_nan_and_infinity(route, shape, dtype):
    """cuBLASLt picks its kernel by the shape."""
    m, k, n = shape
    x, weight, bias = exact(m, k, dtype=dtype), exact(k, n, seed=1, dtype=dtype), exact(n, seed=2, dtype=dtype)
    x[1, 0], x[-1, -1], bias[1] = np.nan, np.inf, np.nan
    for layout in (np.ascontiguousarray, np.asfortranarray):
        for term, activation in ((bias, "relu"), (None, "relu"), (bias, None)):
            with np.errstate(invalid="ignore"):
                product = reference.wide(x) @ reference.wide(weight)
            expected = reference.finished(product, bias=0 if term is None else term, activation=activation)
            result = run_on(route, "linear", nn.linear, x, layout(weight), term, activation)
            np.testing.assert_array_equal(result, expected.astype(dtype))


def test_a_scale_of_zero_keeps_nan(route):
    result = run_on(route, "linear", nn.linear, np.full((8, 8), np.inf), np.ones((8, 8)), np.ones(8), scale=0)
    assert np.isnan(result).all()


@pytest.mark.usefixtures("either_tiling")
@pytest.mark.parametrize("shared", ["x", "weight", "bias", "scale"])
def test_out_may_be_any_operand(route, shared):
    given = {name: exact(9, 9, seed=seed) for seed, name in enumerate(["x", "weight", "bias", "scale"])}
    expected = given["scale"] * (given["x"] @ given["weight"]) + given["bias"]
    assert run_on(route, "linear", nn.linear, **given, out=given[shared]) is given[shared]
    np.testing.assert_array_equal(given[shared], expected)


@pytest.mark.usefixtures("either_tiling")
@pytest.mark.parametrize("rows", [(), (90,), (7, 11), (0,)])
def test_a_vector_of_coefficients_gives_one_value_for_each_row(route, rows):
    x, beta, offset = exact(*rows, 5), exact(5, seed=1), exact(*rows, seed=2)
    result = run_on(route, "linear", nn.linear, x, beta, offset, "exp")
    assert np.shape(result) == rows
    np.testing.assert_allclose(result, np.exp(x @ beta + offset), rtol=1e-15)


@pytest.mark.usefixtures("either_tiling")
@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
def test_two_vectors_give_a_scalar(route, activation):
    result = run_on(route, "linear", nn.linear, exact(5), exact(5, seed=1), 1, activation, clip=(-9, 9))
    assert type(result) is np.float64
    np.testing.assert_allclose(result, reference.finished(exact(5) @ exact(5, seed=1), bias=1, activation=activation))


def test_a_narrower_out_gets_the_result_rounded_once():
    x, weight, out = normal(20, 300), normal(300, 6, seed=1), np.empty((20, 6), np.float16)
    np.testing.assert_array_equal(nn.linear(x, weight, out=out), nn.linear(x, weight).astype(np.float16))


def test_lists_frames_and_names_as_people_type_them():
    result = nn.linear(pd.DataFrame(X), WEIGHT.tolist(), pd.Series(BIAS), " ReLU", clip=np.array([0.25, np.inf]))
    np.testing.assert_array_equal(result, np.maximum(X @ WEIGHT + BIAS, 0.25))


@pytest.mark.parametrize(
    ("error", "match", "changes"),
    [
        (ValueError, r"\(4, 3\).*\(5, 3\).*weight\.T", {"weight": WEIGHT.T}),
        (ValueError, r"\(3, 4, 1\) must have a row", {"weight": WEIGHT[..., None]}),
        (TypeError, "bias must be a number, an array or None, not True", {"bias": True}),
        (ValueError, r"column of x, \(\)", {"x": 2.0}),
        (ValueError, r"bias of shape \(5,\).*\(5, 4\).*\[:, None\]", {"bias": np.ones(5)}),
        (ValueError, r"scale of shape \(2, 5, 4\)", {"scale": np.ones((2, 5, 4))}),
        (ValueError, "bias holds text", {"bias": "relu"}),
        (ValueError, "'gelu_tanh'.*not 'tanh'", {"activation": "tanh"}),
        (ValueError, "activation must be", {"activation": np.exp}),
        (ValueError, "clip must be a pair", {"clip": 6}),
        (ValueError, "clip must be a pair", {"clip": (0, np.nan)}),
        (ValueError, "low end, 1.0, is above", {"clip": (1, 0)}),
        (ValueError, "need real numbers", {"scale": 1j, "activation": "relu"}),
        (ValueError, r"out has shape \(4, 5\)", {"out": np.empty((4, 5))}),
        (TypeError, "out has type int", {"out": np.empty((5, 4), int)}),
        (TypeError, "x is sparse", {"x": scipy.sparse.csr_array(X)}),
    ],
)
def test_refusals(error, match, changes):
    check_refused(error, nn.linear, match=match, **{"x": X, "weight": WEIGHT} | changes)


def test_layers_chain_through_a_resident_out(route):
    second_weight = exact(4, 2, seed=3)
    with nn.Linear(WEIGHT, BIAS, "relu") as first, nn.Linear(second_weight, 0.5) as second, gl.empty((5, 4)) as hidden:
        assert (first.in_features, first.out_features, first.devices) == (3, 4, route.ordinals)
        assert run_on(route, "linear", first, X, out=hidden) is hidden
        result = run_on(route, "linear", second, hidden)
    np.testing.assert_array_equal(result, np.maximum(X @ WEIGHT + BIAS, 0) @ second_weight + 0.5)


def test_a_layer_has_its_own_weights():
    weight, bias = WEIGHT.copy(), BIAS.copy()
    with gl.resident(bias) as borrowed:
        layer = nn.Linear(weight, borrowed)
    weight[:], bias[:] = np.nan, np.nan
    clones = [pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)]
    np.testing.assert_array_equal(layer(X), X @ WEIGHT + BIAS)
    layer.close()
    with pytest.raises(ValueError, match="closed"):
        layer(X)
    for clone in clones:
        np.testing.assert_array_equal(clone(X), X @ WEIGHT + BIAS)


@pytest.mark.parametrize(
    ("match", "args"),
    [
        ("weight must be a matrix", [BIAS]),
        (r"bias of shape \(3,\).*\(3, 4\)", [WEIGHT, np.ones(3)]),
        ("activation must be", [WEIGHT, None, "swish"]),
    ],
)
def test_a_bad_layer_is_refused_when_it_is_made(match, args):
    with pytest.raises(ValueError, match=match):
        nn.Linear(*args)


def test_a_layer_takes_numbers_as_linear_does():
    assert nn.Linear(WEIGHT.astype(np.float32), 1j)(X.astype(np.float32)).dtype == np.complex64
    with pytest.raises(TypeError, match="not False"):
        nn.Linear(WEIGHT, bias=False)
