"""Uploads and downloads of ordinary arrays, beside the link's own rate from and to pinned memory."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import numpy as np

import gpu_linalg as gl
from benchmarks import checks, peers
from benchmarks.bench import Bench
from benchmarks.data import ORDERS, Array, Order, label
from benchmarks.results import LIBRARY, Figure, Row
from benchmarks.timing import settle

ROWS, COLUMNS = 1_000_000, 256  # 2 GB
PINNED = "pinned memory"
_LEAST_SHARE_OF_PINNED = 0.85
# Pinning takes longer than copying, so the peer moves one part of the size this many times.
_PARTS = 8


def link(bench: Bench) -> None:
    bench = copy.copy(bench)
    bench.budget *= 4  # a shared host's memory varies by a tenth from one copy to the next
    shape = (bench.data.rows(ROWS) // _PARTS * _PARTS, COLUMNS)
    for order in ORDERS:
        bench.row(f"upload {label(shape, order)}", _upload_row, shape, order)
    bench.row(f"download {label(shape)}, into a new array", _download_row, shape, None)
    for order in ORDERS:
        bench.row(f"download {label(shape, order)}, into `out`", _download_row, shape, order)


def _upload_row(bench: Bench, row: Row, shape: tuple[int, int], order: Order) -> None:
    """Allocating on the device is counted, and freeing is not."""
    [x], probe = bench.data.arrays(shape, order=order), np.linspace(1, 2, shape[1])
    with gl.policy_context(mode="gpu"), contextlib.ExitStack() as stack:

        def upload() -> gl.Resident:
            held = stack.enter_context(gl.resident(x))
            gl.synchronize()
            return held

        def free() -> None:
            stack.close()
            settle()  # so that nothing of the last upload runs beside the next

        freeing = copy.copy(bench)
        freeing.before = free
        held = freeing.measure(row, LIBRARY, upload, warm_up=True)
        with gl.diagnostics.capture() as records:
            checks.product(x, probe)(gl.matmul(held, probe))
    row.route = records[0].route
    if records[0].bytes_in > probe.nbytes * len(records[0].devices):
        row.errors.append("part of X was not on the device")
    _compare(bench, row, shape, upload=True)


def _download_row(bench: Bench, row: Row, shape: tuple[int, int], order: Order | None) -> None:
    """An outer product, whose arithmetic takes next to no time."""
    column, line = bench.data.arrays((shape[0], 1), (1, shape[1]))
    out = None if order is None else np.empty(shape, order=order)
    bench.library(row, lambda: gl.matmul(column, line, out=out), checks.product(column, line), "gpu")
    _compare(bench, row, shape, upload=False)


def _compare(bench: Bench, row: Row, shape: tuple[int, int], *, upload: bool) -> None:
    def check(part: Array) -> None:
        checks.require_small(part - 1, 0.0)

    bench.gpu_peer(row, PINNED, lambda: _pinned_copies(shape, upload), check)
    gigabytes = 8e-9 * shape[0] * shape[1]
    row.figures += [Figure(name, gigabytes / timing.seconds, " GB/s") for name, timing in row.timings.items()]
    row.compare(PINNED, at_least=_LEAST_SHARE_OF_PINNED if upload else None)


def _pinned_copies(shape: tuple[int, int], upload: bool) -> Callable[[], Any]:
    """Ones, between pinned memory and the device. It returns the place that they went to."""
    cupy, size = peers.load("cupy"), shape[0] // _PARTS * shape[1]
    host, device = peers.load("cupyx").empty_pinned(size), cupy.full(size, float(not upload))
    host.fill(float(upload))

    def copies() -> Any:
        for _ in range(_PARTS):
            device.set(host) if upload else device.get(out=host)
        return device if upload else host

    return peers.synchronised(copies)
