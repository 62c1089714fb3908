import re

import numpy as np
import pytest
import scipy.signal

import gpu_linalg as gl
from gpu_linalg import nn
from gpu_linalg._backends.host import pools
from gpu_linalg.nn._conv.host import convolve
from tests.nn import reference
from tests.nn.checks import peak_bytes, run_on
from tests.nn.reference import exact
from tests.support.checks import check_refused
from tests.support.routes import over_routes, recorded

X, W = exact(2, 4, 6, 7), exact(6, 4, 3, 3, seed=1)
DY = exact(2, 6, 4, 5, seed=2)


@pytest.fixture(params=["gather", "direct", "cudnn"])
def run(request, route):
    """Calls a function with each algorithm, on each route."""
    return lambda function, *args, **options: run_on(
        route, function.__name__, function, *args, **options, algorithm=request.param
    )


@pytest.mark.parametrize("shapes", [((30,), (7,)), ((9, 8), (3, 5)), ((5, 6, 7), (3, 1, 3))])
@pytest.mark.parametrize("padding", ["valid", "same", "full"])
def test_flip_and_named_padding_are_scipys(run, shapes, padding):
    signal, kernel = exact(*shapes[0]), exact(*shapes[1], seed=1)
    for flip, function in ((True, scipy.signal.convolve), (False, scipy.signal.correlate)):
        result = run(nn.conv, signal[None, None], kernel[None, None], padding=padding, flip=flip)
        np.testing.assert_array_equal(result[0, 0], function(signal, kernel, padding, "direct"))


@pytest.mark.parametrize(("size", "taps", "stride", "sides"), [(6, 4, 1, (1, 2)), (6, 3, 2, (0, 1)), (7, 3, 2, (1, 1))])
def test_same_padding_gives_an_output_for_each_step_and_pads_more_at_the_end(size, taps, stride, sides):
    x, w = exact(1, 2, size), exact(3, 2, taps, seed=1)
    result = nn.conv(x, w, stride=stride, padding="same")
    assert result.shape[-1] == -(-size // stride)
    np.testing.assert_array_equal(result, reference.conv(x, w, stride=stride, padding=[sides]))


@pytest.mark.usefixtures("either_tiling")
def test_residual_as_out_accumulates(run):
    total = DY.copy()
    assert run(nn.conv, X, W, scale=2, residual=total, residual_scale=0.5, out=total) is total
    np.testing.assert_array_equal(total, 2 * reference.conv(X, W) + DY / 2)


@pytest.mark.usefixtures("either_tiling")
def test_out_may_be_the_input(run):
    x, w = X.copy(), W[:4]
    run(nn.conv, x, w, padding=1, residual=x, out=x)
    np.testing.assert_array_equal(x, reference.conv(X, w, padding=1) + X)


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_special_input_reaches_only_the_outputs_that_read_it(run, special):
    x, options = X.copy(), {"stride": 2, "padding": 1, "groups": 2}
    x[1, 0, 3, 2] = special
    with np.errstate(invalid="ignore"):
        expected = reference.conv(x, W[:, :2], **options)
    assert (~np.isfinite(expected)).sum() == 6
    np.testing.assert_array_equal(run(nn.conv, x, W[:, :2], **options), expected)


on_one_worker = over_routes(lambda route: len(route.ordinals) < 2 and not route.tight)
usual_layers = pytest.mark.parametrize(
    ("x_shape", "w_shape", "options"),
    [
        ((4, 3, 32, 32), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((4, 16, 16, 16), (32, 16, 3, 3), {"padding": 1}),
        ((4, 32, 16, 16), (32, 8, 3, 3), {"padding": 1, "groups": 4, "stride": 2}),
        ((4, 32, 16, 16), (32, 1, 3, 3), {"padding": 1, "groups": 32}),
        ((2, 32, 16, 16), (8, 32, 1, 1), {}),
        ((2, 8, 200), (8, 8, 5), {"padding": 4, "dilation": 2}),
        ((1, 8, 8, 8, 8), (8, 8, 3, 3, 3), {"padding": 1}),
    ],
)


@on_one_worker
@usual_layers
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("weight", [1, np.inf])
def test_special_values_in_layers_of_a_usual_size(run, x_shape, w_shape, options, dtype, weight):
    """Libraries pad channels and taps with zeros, which must not meet a NaN; the input's own padding must."""
    x, w = exact(*x_shape, dtype=dtype), exact(*w_shape, seed=1, dtype=dtype)
    x[0, 0, *[5] * (x.ndim - 2)], x[-1, -1, *[0] * (x.ndim - 2)], w.flat[-1] = np.nan, np.inf, weight
    with np.errstate(invalid="ignore"):
        expected = reference.conv(x, w, **options)
    np.testing.assert_array_equal(run(nn.conv, x, w, **options), expected.astype(dtype))
    dy = exact(*expected.shape, seed=2, dtype=dtype)
    dy[0, -1, *[3] * (x.ndim - 2)], dy[-1, 0, *[0] * (x.ndim - 2)] = np.nan, np.inf
    for function, args in ((nn.conv_backward_data, (dy, w, x_shape)), (nn.conv_backward_filter, (x, dy, w_shape))):
        with gl.policy_context(mode="cpu"):
            expected = function(*args, **options)
        assert np.isfinite(expected).any()
        np.testing.assert_array_equal(run(function, *args, **options), expected)


@on_one_worker
@usual_layers
def test_a_float16_sum_overflows_to_the_infinity_of_its_sign(run, x_shape, w_shape, options):
    x, w = (exact(*shape, dtype=np.float16) * 1024 for shape in (x_shape, w_shape))
    dy = exact(*reference.conv(x, w, **options).shape, dtype=np.float16) * 1024
    for function, args in ((nn.conv, (x, w)), (nn.conv_backward_data, (dy, w, x_shape))):
        with gl.policy_context(mode="cpu"):
            expected = function(*args, **options)
        assert (expected.min(), expected.max()) == (-np.inf, np.inf)
        np.testing.assert_array_equal(run(function, *args, **options), expected)


def test_float16_is_finished_before_it_is_rounded(run):
    x, w = np.full((2, 64, 8, 8), 32, np.float16), np.full((8, 64, 1, 2), 32, np.float16)
    x[:, 0], w[:, 0] = 0.5, 1
    assert (run(nn.conv, x, w, scale=2**-10) == 126).all()  # the sum is past float16's range
    assert (run(nn.conv, x / 32, w, bias=np.full(8, -4032, np.float16)) == 2**-5).all()  # and this past its digits


@pytest.mark.usefixtures("tiny_tiles")
def test_tiles_that_read_only_padding(run):
    x, w = exact(1, 2, 60), exact(2, 2, 5, seed=1)
    np.testing.assert_array_equal(run(nn.conv, x, w, padding=40), reference.conv(x, w, padding=40))


@pytest.mark.parametrize("step", [2**40, 2**62])
def test_huge_steps_and_padding_cost_nothing(route, step):
    result, record = recorded(nn.conv, [[[2.0, 3.0]]], [[[5.0, 7.0]]], stride=step, dilation=step, padding=step)
    route.assert_took(record, "conv", ["unsupported_type"] if step > 2**60 else [])
    np.testing.assert_array_equal(result, [[[14, 10]]])


@pytest.mark.slow
def test_float16_gradients_are_summed_in_float32(run):
    ones = np.ones((1, 1, 6000), np.float16)  # a float16 sum would stop at 2048
    np.testing.assert_array_equal(run(nn.conv_backward_filter, ones, ones, (1, 1, 1), workspace=100), [[[6000]]])
    assert run(nn.conv_backward_data, ones, ones, (1, 1, 11_999))[0, 0, 5999] == 6000


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("dtype", [np.float64, np.float16])
@pytest.mark.parametrize("function", [nn.conv, nn.conv_backward_data, nn.conv_backward_filter])
def test_the_workspace_cap_binds(function, dtype, threads):
    x, w, cap = exact(2, 16, 96, 96, dtype=dtype), exact(16, 16, 3, 3, seed=1, dtype=dtype), 200_000
    args = {nn.conv: (x, w), nn.conv_backward_data: (x, w, x.shape)}.get(function, (x, x, w.shape))
    options = {"padding": 1} | ({"residual": x, "activation": "gelu_tanh"} if function is nn.conv else {})
    expected, free = peak_bytes(function, *args, **options, threads=threads)
    result, capped = peak_bytes(function, *args, **options, workspace=cap, threads=threads)
    np.testing.assert_array_equal(result, expected)
    allowance = result.nbytes + w.size * 8 + 150_000  # the filters' copy, NumPy's buffers and the call's own objects
    assert capped <= cap + allowance < free


@pytest.fixture
def many_cores(monkeypatch):
    """The tilings that the CPU's convolutions get on 16 cores."""
    monkeypatch.setattr(pools, "cpu_threads", lambda: 16)
    tilings, tiles_of = [], convolve.tiles_of
    monkeypatch.setattr(convolve, "tiles_of", lambda window, tiling: tilings.append(tiling) or tiles_of(window, tiling))
    with gl.policy_context(mode="cpu"):
        yield tilings


def test_a_small_cap_is_shared_by_fewer_threads(many_cores):
    x, w = exact(8, 32, 56, 56), exact(32, 32, 3, 3, seed=1)
    np.testing.assert_array_equal(nn.conv(x, w, workspace=16_000_000), nn.conv(x, w))
    capped, free = many_cores
    assert 1 < capped.threads <= 4 < free.threads


@pytest.mark.parametrize("dtype", [np.float64, np.float16])
def test_wide_layers_under_a_cap_use_the_threads_of_blas(many_cores, dtype):
    x, w, cap = exact(4, 256, 9, 9, dtype=dtype), exact(512, 256, 3, 3, seed=1, dtype=dtype), 4_000_000
    dy = exact(4, 512, 4, 4, seed=2, dtype=dtype)
    for function, args in ((nn.conv, (x, w)), (nn.conv_backward_data, (dy, w, x.shape))):
        expected = function(*args, stride=2)
        many_cores.clear()
        result, peak = peak_bytes(function, *args, stride=2, workspace=cap, threads=2)
        np.testing.assert_array_equal(result, expected, strict=True)
        assert all(tiling.threaded_blas for tiling in many_cores)
        assert peak <= cap + result.nbytes + 4 * w.size * (dtype == np.float16) + 150_000


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"activation": "gelu"}, {"groups": 4}], ids=str)
def test_a_pointwise_filter_reads_whole_images_in_place(many_cores, options):
    groups, cap = options.get("groups", 1), 4_000_000
    x, w = exact(16, 256, 48, 48), exact(64, 256 // groups, 1, 1, seed=1)
    product = (w.reshape(groups, -1, w.shape[1]) @ x.reshape(16, groups, w.shape[1], -1)).reshape(16, 64, 48, 48)
    result, peak = peak_bytes(nn.conv, x, w, **options, workspace=cap, threads=2)
    np.testing.assert_allclose(result, reference.finished(product, activation=options.get("activation")), atol=1e-12)
    assert peak - result.nbytes < (cap + 1_600_000 if "activation" in options else 500_000)
    assert "activation" in options or many_cores[-1].outputs == 48 * 48


@pytest.mark.slow
def test_a_long_filter_keeps_to_the_cap_and_takes_little_without_one():
    x, w = exact(1, 1, 30_000), exact(1, 1, 20_001, seed=1)
    for cap, most in ((500_000, 600_000), (None, 2 * 6 * 2**20)):
        result, peak = peak_bytes(nn.conv, x, w, workspace=cap, threads=2)
        np.testing.assert_array_equal(result[0, 0], np.correlate(x[0, 0], w[0, 0]))
        assert peak - result.nbytes < most


def test_a_special_weight_reaches_only_the_inputs_that_it_multiplied(run):
    gradient = run(nn.conv_backward_data, [[[1.0, 2.0, 3.0, 4.0]]], [[[np.inf, 1.0, 1.0]]], (1, 1, 6))
    np.testing.assert_array_equal(gradient, [[[np.inf] * 4 + [7, 4]]])


def test_the_least_workspace_that_an_error_names_is_enough(run):
    message = check_refused(ValueError, nn.conv, X, W, workspace=10, match="workspace is 10 bytes")
    least = int(re.search(r"at least (\d+)", message)[1])
    np.testing.assert_array_equal(run(nn.conv, X, W, workspace=least), reference.conv(X, W))
    check_refused(ValueError, nn.conv, X, W, workspace=least - 1, match="needs at least")


def test_explain_shows_the_algorithm_and_its_workspace():
    options = {"stride": (1, 2), "padding": (1, 1), "bias": (64,), "algorithm": "gather", "workspace": 100_000}
    with gl.policy_context(mode="cpu"):
        record = gl.explain(nn.conv, (8, 16, 64, 64), (64, 16, 3, 3), **options)
    assert (record.op, record.route, record.flops) == ("conv", "cpu", 2 * 8 * 64 * 64 * 32 * 16 * 9)
    assert 90 < float(re.fullmatch(r"gather: .* workspace of ([\d.]+) kB", record.kernel)[1]) <= 100
    assert record.kernel in str(record)
    with pytest.raises(TypeError, match="no keyword 'strides'"):
        gl.explain(nn.conv, X, W, strides=2)


@pytest.mark.parametrize(
    ("error", "match", "changes"),
    [
        (ValueError, r"\(4, 6, 7\) and w has shape \(6, 4, 3, 3\)", {"x": X[0]}),
        (ValueError, "1, 2 or 3 spatial", {"x": np.ones((1,) * 6), "w": np.ones((1,) * 6)}),
        (ValueError, "groups=2, x needs 8 channels", {"groups": 2}),
        (ValueError, "a multiple of 4 filters", {"w": W[:, :1], "groups": 4}),
        (ValueError, "np.moveaxis", {"x": np.moveaxis(X, 1, -1)}),
        (TypeError, "flip must be True or False", {"flip": (False, False)}),
        (ValueError, "no taps", {"w": W[..., :0]}),
        (ValueError, "spans 7 entries, and x, padded, only 6", {"dilation": 3}),
        (ValueError, "stride must be at least 1, not 0", {"stride": (1, 0)}),
        (TypeError, "stride must be an integer", {"stride": 1.5}),
        (ValueError, "padding must be at least 0", {"padding": -1}),
        (ValueError, "each of 2 spatial dimensions, not 4.*before, after", {"padding": (1, 1, 2, 2)}),
        (ValueError, "'same' or 'full', not 'reflect'", {"padding": "reflect"}),
        (ValueError, "algorithm must be one of 'auto', 'gather'", {"algorithm": "fft"}),
        (ValueError, r"bias of shape \(5,\) must have one entry for each channel", {"bias": np.ones(5)}),
        (ValueError, r"residual of shape \(2, 4, 6, 7\)", {"residual": X}),
        (ValueError, "without a residual", {"residual_scale": 2}),
    ],
)
def test_refusals(error, match, changes):
    check_refused(error, nn.conv, match=match, **{"x": X, "w": W} | changes)


def test_gradients_refuse_shapes_that_do_not_fit():
    match = r"dy has shape \(2, 6, 4, 5\), but the convolution gives \(2, 6, 2, 3\)"
    check_refused(ValueError, nn.conv_backward_data, DY, W, X.shape, stride=2, match=match)
    check_refused(ValueError, nn.conv_backward_filter, X, DY, W.shape, stride=2, match=match)
    check_refused(TypeError, nn.conv_backward_data, DY, W, X, match="x_shape")
