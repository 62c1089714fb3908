"""Cutting a convolution into tiles that fit its workspace."""

import math
from typing import NamedTuple

import numpy as np

from gpu_linalg._backends.host import drivers, team
from gpu_linalg._backends.host.layout import BLAS_PREFIXES, DType, ceil_div, working_type
from gpu_linalg.nn._boxes import Boxes
from gpu_linalg.nn._conv.window import Quantity, Window

# BLAS packs the filters for each tile. That pays off with four outputs for each filter, or with this many.
LEAST_TILE_OUTPUTS = 384
# A tile takes many calls to NumPy, and each hands over the GIL. That outweighs staying in the core's own cache.
TILE_BYTES = 6 * 2**20
# A tile's inputs are first copied with their padding, if that takes at most this share of its patches.
SLAB_SHARE = 0.5
# An image's product is left to BLAS's own threads from this many flops on.
THREADED_PRODUCT = 50_000_000


class HostTiling(NamedTuple):
    outputs: int  # positions in a tile, counted over its groups and its part of the batch
    threads: int
    workspace: int  # bytes
    inputs: int  # positions in the part of dx that one task sums
    threaded_blas: bool = False  # one thread makes the tiles, and NumPy's threads multiply each


def tiles_of(window: Window, tiling: HostTiling) -> Boxes:
    return Boxes((window.groups, window.batch, *window.outputs), tiling.outputs)


def tiling_of(window: Window, result_type: DType, cap: int, result: Quantity) -> HostTiling:
    """The workspace passes `cap` only if one output on one thread does."""
    dtype, depth, filters = working_type(np.empty(0, result_type)), window.depth, window.filters
    count = window.groups * window.batch * math.prod(window.outputs)
    # Besides the patches and the tile of y: the slab, the epilogue's one temporary, or NumPy's copy of a strided sum.
    spare = depth if result == "dx" else max(math.ceil(depth * SLAB_SHARE), filters)
    each = max(depth + filters + spare, 1) * dtype.itemsize
    # Each thread but the first keeps its own sum of dw.
    sums = window.groups * filters * depth * dtype.itemsize if result == "dw" else 0
    flops = max(2 * depth * filters, 1) * (1 if dtype in BLAS_PREFIXES else 100)
    least = min(LEAST_TILE_OUTPUTS, 4 * filters)
    copying = team.ENTRY_COST * (depth + filters)
    allowed = team.threads_for(count * (flops + copying))
    # The threads share the cap, and fewer of them are better than tiles that are all overhead.
    paying = max(math.isqrt(cap // each * (flops + copying) // team.least_call_cost(1)), 2)
    threads = max(min(allowed, paying, (cap + sums) // (max(each * least // 4, TILE_BYTES // 32) + sums)), 1)
    # BLAS's own threads need no tile each, and reach about half their peak.
    threaded_blas = result != "dw" and dtype in BLAS_PREFIXES and cap // each * flops >= team.least_call_cost(allowed)
    threaded_blas = threaded_blas and copying + 2 * flops / allowed < (copying + flops) / threads
    threaded_blas = threaded_blas and drivers.has_usable_pool()
    threads = 1 if threaded_blas else threads
    share = (cap - (threads - 1) * sums) // threads
    # A part of dx is summed in a copy, if its own type is too narrow.
    input_bytes = window.channels * dtype.itemsize if result == "dx" and dtype != result_type else 0
    wanted = max(TILE_BYTES // each, least, team.least_call_cost(threads) // (flops + copying))
    affordable = (share // 2 if input_bytes else share) // each
    outputs = max(min(wanted, ceil_div(count, threads), team.CALL_COST // flops, affordable), 1)
    inputs = _inputs_of_a_task(window, outputs, threads)
    inputs = max(min(inputs, (share - outputs * each) // input_bytes) if input_bytes else inputs, 1)
    workspace = threads * (outputs * each + inputs * input_bytes) + (threads - 1) * sums
    return HostTiling(outputs, threads, workspace, inputs, threaded_blas)


def tiling_of_views(window: Window, dtype: DType, copied: HostTiling, has_epilogue: bool) -> HostTiling:
    """For tiles within one image that BLAS reads and writes in place: only the epilogue takes memory."""
    image, flops = math.prod(window.outputs), max(2 * window.depth * window.filters, 1)
    count = window.groups * window.batch * image
    if not has_epilogue and image * flops >= THREADED_PRODUCT and drivers.has_usable_pool():
        return copied._replace(outputs=max(min(image, team.CALL_COST // flops), 1), threads=1, threaded_blas=True)
    threads = team.threads_for(count * (flops + team.ENTRY_COST * (window.depth + window.filters)))
    affordable = copied.workspace // max(threads * window.filters * dtype.itemsize, 1) if has_epilogue else image
    outputs = min(image, affordable, ceil_div(count, threads), team.CALL_COST // flops)
    return HostTiling(outputs, threads, copied.workspace, copied.inputs) if outputs > copied.outputs else copied


def _inputs_of_a_task(window: Window, outputs: int, threads: int) -> int:
    """Whole images, unless there are too few for the threads: outputs that reach two parts are computed twice."""
    image = math.prod(window.sizes)
    images = max(outputs // math.prod(window.outputs), 1)
    return min(images * image, ceil_div(window.groups * window.batch * image, threads))
