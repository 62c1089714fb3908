"""float32 and float16 products on the GPU, beside PyTorch."""

from typing import Any

import numpy as np

import gpu_linalg as gl
from benchmarks import peers
from benchmarks.bench import Bench
from benchmarks.checks import Check
from benchmarks.data import Array
from benchmarks.results import Row
from benchmarks.typed import TORCH, near, normal, on_the_card, through_torch

GRAM_SHAPE, MATMUL_SIDE = (1_000_000, 256), 8192


def precisions(bench: Bench) -> None:
    n, p, m = bench.data.rows(GRAM_SHAPE[0]), GRAM_SHAPE[1], bench.data.rows(MATMUL_SIDE)
    for dtype in ("float32", "float16"):
        for resident, where in ((True, "resident"), (False, "NumPy to NumPy")):
            bench.row(f"gram {n:,} × {p}, {dtype}, {where}", _gram_row, (n, p), dtype, resident)
            bench.row(f"matmul {m:,}³, {dtype}, {where}", _matmul_row, m, dtype, resident)


def _gram_row(bench: Bench, row: Row, shape: tuple[int, int], dtype: str, resident: bool) -> None:
    x, weights, sample = normal(shape, dtype), normal(shape[:1], dtype), np.arange(0, shape[1], 32)
    columns = x[:, sample].astype(float)
    check = near(columns.T * weights @ columns, sample, len(x), dtype)
    _both(bench, row, gl.gram, _torch_gram, [x, weights], lambda result: check(result[:, sample]), resident)


def _matmul_row(bench: Bench, row: Row, side: int, dtype: str, resident: bool) -> None:
    a, sample = normal((side, side), dtype), np.linspace(0, side - 1, 16, dtype=int)
    b = a[::-1].copy()
    check = near(a[sample].astype(float) @ b[:, sample].astype(float), sample, side, dtype)
    _both(bench, row, gl.matmul, lambda a, b: a @ b, [a, b], lambda result: check(result[:, sample]), resident)


def _both(
    bench: Bench,
    row: Row,
    ours: peers.Form,
    form: peers.Form,
    arrays: list[Array],
    check: Check,
    resident: bool,
) -> None:
    if resident:
        bench.resident_library(row, ours, arrays, (arrays[0].shape[1],) * 2, check)
    else:
        bench.library(row, lambda: ours(*arrays), check, "gpu")
    bench.gpu_peer(row, TORCH, lambda: (on_the_card if resident else through_torch)(form, *arrays), check)
    row.compare(TORCH)


def _torch_gram(x: Any, weights: Any) -> Any:
    """By default PyTorch may add the parts of so long a sum in float16."""
    settings = peers.load("torch").backends.cuda.matmul
    settings.allow_fp16_reduced_precision_reduction = False
    try:
        return x.T @ (weights[:, None] * x)
    finally:
        settings.allow_fp16_reduced_precision_reduction = True
