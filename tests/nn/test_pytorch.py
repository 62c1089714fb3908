"""The conventions are PyTorch's. It is too large to be a test dependency, so these run where it is installed."""

import numpy as np
import pytest

from gpu_linalg import nn
from tests.nn.checks import run_on
from tests.support.routes import over_routes
from tests.support.samples import normal

pytestmark = [
    pytest.mark.slow,
    over_routes(lambda route: not route.tight and not route.simulated),
    pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16]),
]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def tensors_of(torch, route, *arrays):
    """In float64, so that the reference's own rounding does not count, and on the GPU for a route that is."""
    device = "cuda" if route.real and torch.cuda.is_available() else "cpu"
    return [torch.tensor(array, dtype=torch.float64, device=device, requires_grad=True) for array in arrays]


def assert_near(result, expected, dtype):
    """TF32, or a float16 sum, would miss by orders of magnitude."""
    expected = expected.detach().cpu().numpy()
    summing = 100 * np.finfo(np.promote_types(dtype, np.float32)).eps * np.abs(expected).max()
    assert (result.shape, result.dtype) == (expected.shape, dtype)
    np.testing.assert_allclose(result.astype(np.float64), expected, rtol=float(np.finfo(dtype).eps), atol=summing)


@pytest.mark.parametrize("algorithm", ["auto", "gather", "direct", "cudnn"])
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "options"),
    [
        ((3, 6, 500), (4, 3, 9), {"stride": 3, "padding": 5, "dilation": 2, "groups": 2}),
        ((4, 16, 57, 60), (32, 16, 3, 5), {"stride": (2, 1), "padding": (1, 3)}),
        ((8, 64, 14, 14), (64, 64, 3, 3), {"padding": 1}),
        ((5, 24, 16, 20), (40, 12, 1, 1), {"groups": 2}),
        ((2, 8, 30, 31), (8, 1, 3, 3), {"padding": "same", "dilation": 2, "groups": 8}),
        ((2, 3, 9, 10, 11), (5, 3, 3, 2, 4), {"stride": (1, 2, 3), "padding": 1, "dilation": (2, 1, 1)}),
    ],
)
def test_conv_and_its_gradients(torch, route, dtype, algorithm, x_shape, w_shape, options):
    x, w, bias = (normal(*shape).astype(dtype) for shape in (x_shape, w_shape, w_shape[:1]))
    tensors = tensors_of(torch, route, x, w, bias)
    convolve = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    y = convolve(*tensors[:2], **options)
    dy = normal(*y.shape, seed=3).astype(dtype)
    y.backward(tensors_of(torch, route, dy)[0])
    for function, args, terms, expected in (
        (nn.conv, (x, w), {}, y),
        (nn.conv, (x, w), {"bias": bias, "activation": "relu"}, convolve(*tensors, **options).relu()),
        (nn.conv_backward_data, (dy, w, x_shape), {}, tensors[0].grad),
        (nn.conv_backward_filter, (x, dy, w_shape), {}, tensors[1].grad),
    ):
        result = run_on(route, function.__name__, function, *args, **options, **terms, algorithm=algorithm)
        assert_near(result, expected, dtype)


@pytest.mark.parametrize("activation", [None, "relu", "gelu", "gelu_tanh", "sigmoid", "exp"])
@pytest.mark.parametrize("shape", [(3, 50, 8), (1000, 512)])
def test_linear(torch, route, dtype, shape, activation):
    x, bias = normal(*shape).astype(dtype), normal(264).astype(dtype)
    weight = (normal(264, shape[-1], seed=1) / np.sqrt(shape[-1])).astype(dtype)
    z = torch.nn.functional.linear(*tensors_of(torch, route, x, weight, bias))
    if activation and activation.startswith("gelu"):
        expected = torch.nn.functional.gelu(z, approximate="tanh" if activation == "gelu_tanh" else "none")
    else:
        expected = getattr(z, activation)() if activation else z
    assert_near(run_on(route, "linear", nn.linear, x, weight.T, bias, activation), expected, dtype)


def test_gather_matmul(torch, route, dtype):
    a, data = normal(24, 300).astype(dtype), normal(5299).astype(dtype)
    left, values = tensors_of(torch, route, a, data)
    result = run_on(route, "gather_gemm", nn.gather_matmul, a, data, np.arange(300), np.arange(5000))
    assert_near(result, left @ values.unfold(0, 5000, 1), dtype)
