"""Fused layers and convolutions on the GPU, beside PyTorch."""

import functools
import math
from typing import Any

import numpy as np

import gpu_linalg as gl
from benchmarks import checks, peers
from benchmarks.bench import Bench
from benchmarks.data import Array
from benchmarks.layers import LAYERS, Layer, im2col, torch_conv
from benchmarks.results import Row
from benchmarks.typed import TORCH, near, normal, on_the_card, through_torch
from gpu_linalg import nn

RESIDENT_BATCH = 64
# The type, the sides and the target.
RESIDENT_LINEAR = (
    ("float16", (8192, 4096, 4096), 1),
    ("float32", (8192, 4096, 4096), None),
    ("float64", (8192, 4096, 4096), None),
)
LINEAR = (("float64", (1_000_000, 64, 64)), ("float32", (65_536, 1024, 1024)), ("float16", (32_768, 4096, 4096)))
# The type, the layer, the batch, and whether the channels come last in memory.
CONV = (
    ("float64", "3 × 3, 64 → 64 at 56²", 160, False),
    ("float32", "3 × 3, 64 → 64 at 56²", 320, False),
    ("float32", "3 × 3, 64 → 64 at 56²", 320, True),
    ("float16", "3 × 3, 64 → 64 at 56²", 640, False),
    ("float64", "101 taps, 1 → 1 at 100,000", 320, False),
)
# Only a batch is cut into stripes, so here the upload and the download cannot overlap.
SIGNAL_LENGTH = 32_000_000


def resident(bench: Bench) -> None:
    for dtype, (rows, k, n), target in RESIDENT_LINEAR:
        sides = bench.data.rows(rows), k, n
        bench.row(f"Linear {_sides(sides)}, {dtype}", _resident_linear_row, sides, dtype, target)
    for dtype in ("float64", "float32", "float16"):
        for number, (name, layer) in enumerate(LAYERS.items()):
            target = 0.8 if dtype == "float64" and number < 3 else None
            bench.row(f"conv {name}, {dtype}", _resident_conv_row, _scaled(bench, layer, RESIDENT_BATCH), dtype, target)


def from_numpy(bench: Bench) -> None:
    for dtype, (rows, k, n) in LINEAR:
        sides = bench.data.rows(rows), k, n
        bench.row(f"linear {_sides(sides)}, {dtype}", _linear_row, sides, dtype)
    for dtype, name, batch, channels_last in CONV:
        label = f"conv {name}, {dtype}{', channels last' * channels_last}"
        bench.row(label, _conv_row, _scaled(bench, LAYERS[name], batch), dtype, channels_last)
    signal = Layer((1, 1, bench.data.rows(SIGNAL_LENGTH)), (1, 1, 21), 1, 10)
    bench.row(f"conv 21 taps, one signal of {signal.x[2]:,}, float64", _conv_row, signal, "float64", False)


def _resident_linear_row(bench: Bench, row: Row, sides: tuple[int, int, int], dtype: str, target: float | None) -> None:
    x, weight, bias, check = _linear_problem(sides, dtype)
    with gl.policy_context(mode="gpu"), nn.Linear(weight, bias, "relu") as layer:
        bench.resident_library(row, layer, [x], (len(x), len(bias)), check)
    bench.gpu_peer(row, TORCH, lambda: on_the_card(_torch_linear, x, weight.T.copy(), bias), check)
    row.compare(TORCH, at_least=target)


def _linear_row(bench: Bench, row: Row, sides: tuple[int, int, int], dtype: str) -> None:
    x, weight, bias, check = _linear_problem(sides, dtype)
    bench.library(row, lambda: nn.linear(x, weight, bias, "relu"), check, "gpu")
    bench.gpu_peer(row, TORCH, lambda: through_torch(_torch_linear, x, weight.T.copy(), bias), check)
    row.compare(TORCH, at_least=2)


def _resident_conv_row(bench: Bench, row: Row, layer: Layer, dtype: str, target: float | None) -> None:
    x, w, shape, check = _conv_problem(layer, dtype)
    bench.resident_library(row, functools.partial(nn.conv, **layer.options), [x, w], shape, check)
    bench.gpu_peer(row, TORCH, lambda: on_the_card(functools.partial(torch_conv, **layer.options), x, w), check)
    row.compare(TORCH, at_least=target)


def _conv_row(bench: Bench, row: Row, layer: Layer, dtype: str, channels_last: bool) -> None:
    x, w, _, check = _conv_problem(layer, dtype)
    if channels_last:
        x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
    bench.library(row, lambda: nn.conv(x, w, **layer.options), check, "gpu")
    bench.gpu_peer(row, TORCH, lambda: through_torch(functools.partial(torch_conv, **layer.options), x, w), check)
    row.compare(TORCH, at_least=2)


def _linear_problem(sides: tuple[int, int, int], dtype: str) -> tuple[Array, Array, Array, checks.Check]:
    m, k, n = sides
    x, weight, bias = (normal(shape, dtype) for shape in ((m, k), (k, n), (n,)))
    rows = np.linspace(0, m - 1, 64, dtype=int)
    return x, weight, bias, near(np.maximum(x[rows].astype(float) @ weight.astype(float) + bias, 0), rows, k, dtype)


def _conv_problem(layer: Layer, dtype: str) -> tuple[Array, Array, tuple[int, ...], checks.Check]:
    x, w = normal(layer.x, dtype), normal(layer.w, dtype)
    images = np.unique([0, len(x) // 2, len(x) - 1])
    expected = im2col(x[images].astype(float), w.astype(float), **layer.options)
    return x, w, (len(x), *expected.shape[1:]), near(expected, images, w[0].size, dtype)


def _torch_linear(x: Any, weight: Any, bias: Any) -> Any:
    return peers.load("torch").nn.functional.linear(x, weight, bias).relu()


def _scaled(bench: Bench, layer: Layer, batch: int) -> Layer:
    return layer.of_batch(math.ceil(batch * bench.data.scale))


def _sides(sides: tuple[int, int, int]) -> str:
    return " × ".join(f"{side:,}" for side in sides)
