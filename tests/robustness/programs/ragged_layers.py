"""The kernels of the layers and of the narrow types, on shapes that fill no block."""

import itertools
import sys
from contextlib import ExitStack

import numpy as np

import gpu_linalg as gl
from gpu_linalg import nn
from tests.nn.reference import exact
from tests.support.routes import recorded

WINDOWS = (
    ((3, 4, 9, 7), (6, 2, 3, 2), {"stride": (2, 1), "padding": 1, "groups": 2, "flip": True}),
    ((2, 1, 301), (3, 1, 51), {"stride": 3, "padding": 60, "dilation": 2}),
)


def as_on_the_cpu(function, *args, **options):
    """Resident arrays have allocations of their exact size, so that the sanitizer sees an overrun."""
    with gl.policy_context(mode="cpu"):
        expected = function(*args, **options)
    with ExitStack() as stack:
        held = [stack.enter_context(gl.resident(a)) if isinstance(a, np.ndarray) else a for a in args]
        out = stack.enter_context(gl.empty(expected.shape, expected.dtype))
        assert recorded(function, *held, **options, out=out)[1].route == "gpu"
        np.testing.assert_array_equal(out.numpy(), expected, strict=True)
    return expected


def main(dtype):
    x, weight = exact(259, 31, dtype=dtype), exact(31, 67, seed=1, dtype=dtype)
    for other in (np.float64, np.float16):
        as_on_the_cpu(gl.matmul, x, weight.astype(other))
    as_on_the_cpu(gl.gram, x, x[:, 0] ** 2)
    for bias in (weight[0], x[:, :1].copy()):
        as_on_the_cpu(nn.linear, x, weight, bias, "relu")
    as_on_the_cpu(nn.gather_matmul, x, exact(331, dtype=dtype), np.arange(31), np.arange(301), bias=1)
    for (x_shape, w_shape, window), algorithm in itertools.product(WINDOWS, ("gather", "direct", "cudnn")):
        x, w, options = exact(*x_shape, dtype=dtype), exact(*w_shape, dtype=dtype), window | {"algorithm": algorithm}
        dy = exact(*as_on_the_cpu(nn.conv, x, w, activation="relu", **options).shape, dtype=dtype)
        as_on_the_cpu(nn.conv_backward_data, dy, w, x_shape, **options)
        as_on_the_cpu(nn.conv_backward_filter, x, dy, w_shape, **options)


if __name__ == "__main__":
    gl.set_policy(gl.Policy(mode="gpu", devices="0"))
    main(np.dtype(sys.argv[1]))
