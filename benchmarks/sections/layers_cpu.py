"""Convolutions and fused layers on the CPU."""

import math
from collections.abc import Callable

import numpy as np
import scipy.special

import gpu_linalg as gl
from benchmarks import checks, peers
from benchmarks.bench import Bench
from benchmarks.data import Array
from benchmarks.layers import LAYERS, Layer, im2col, torch_conv
from benchmarks.results import Figure, Row
from benchmarks.timing import traced
from gpu_linalg import nn
from gpu_linalg._backends.host import scratch

IM2COL, TORCH = "NumPy im2col", "PyTorch CPU"
WORKSPACE = 16_000_000
PRODUCTS = (("relu", 8192, 1024, 1024), ("relu", 16_384, 64, 2048), ("sigmoid", 1_000_000, 32, 16), ("relu", 16, 8, 8))


def layers(bench: Bench) -> None:
    if bench.with_peers:
        peers.import_early("torch")
    for name, layer in LAYERS.items():
        bench.row(f"conv {name}", _conv_row, layer, needs_gpu=False)
    for activation, rows, k, n in PRODUCTS:
        m = bench.data.rows(rows)
        bench.row(f"linear {m:,} × {k:,} × {n:,}, {activation}", _linear_row, (m, k, n), activation, needs_gpu=False)


def _conv_row(bench: Bench, row: Row, layer: Layer) -> None:
    rng = np.random.default_rng(4)
    x, w = rng.standard_normal((math.ceil(layer.x[0] * bench.data.scale), *layer.x[1:])), rng.standard_normal(layer.w)
    options = layer.options
    check = _near(im2col(x, w, **options), w[0].size)

    def call() -> Array:
        return nn.conv(x, w, **options, workspace=WORKSPACE)

    def torch_call() -> Array:
        return torch_conv(*map(peers.load("torch").from_numpy, (x, w)), **options).numpy()

    bench.library(row, call, check, "cpu")
    bench.cpu_peer(row, IM2COL, lambda: im2col(x, w, **options), check)
    bench.cpu_peer(row, TORCH, torch_call, check)
    row.compare(IM2COL, at_least=1)
    row.compare(TORCH)
    row.figures.append(Figure("working memory", _working_bytes(call) / 1e6, " MB", at_most=WORKSPACE / 1e6))


def _linear_row(bench: Bench, row: Row, shape: tuple[int, int, int], activation: str) -> None:
    (m, k, n), rng = shape, np.random.default_rng(4)
    x, weight, bias = rng.standard_normal((m, k)), rng.standard_normal((k, n)), rng.standard_normal(n)

    def numpy_call() -> Array:
        z = x @ weight
        z += bias
        return np.maximum(z, 0, out=z) if activation == "relu" else scipy.special.expit(z, out=z)

    def torch_call() -> Array:
        torch = peers.load("torch")
        return getattr(torch.addmm(*map(torch.from_numpy, (bias, x, weight))), f"{activation}_")().numpy()

    check = _near(numpy_call(), k)
    bench.library(row, lambda: nn.linear(x, weight, bias, activation), check, "cpu")
    bench.cpu_peer(row, "NumPy", numpy_call, check)
    bench.cpu_peer(row, TORCH, torch_call, check)
    row.compare("NumPy")
    row.compare(TORCH)


def _near(expected: Array, terms: int) -> checks.Check:
    """For sums of `terms` products of standard normal numbers."""
    bound = checks.rounding_bound(terms, terms * math.sqrt(expected.size))
    return lambda result: checks.require_small(result - expected, bound)


def _working_bytes(call: Callable[[], Array]) -> int:
    scratch._idle.clear()  # or buffers from earlier calls would go uncounted
    with gl.policy_context(mode="cpu"):
        result, peak = traced(call)
    return peak - result.nbytes
