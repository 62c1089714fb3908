"""Cutting a convolution into tiles that fit its workspace."""

import math
from typing import NamedTuple

import numpy as np

from gpu_linalg._backends.host import row_blocks, team
from gpu_linalg._backends.host.layout import BLAS_PREFIXES, DType, ceil_div, working_type
from gpu_linalg.nn._tiles import Boxes
from gpu_linalg.nn._window import Result, Window

# BLAS packs the filters for each tile. That pays off with four outputs for each filter, or with this many.
LEAST_TILE_OUTPUTS = 384
# A tile takes many calls to NumPy, and each hands over the GIL. That outweighs staying in the core's own cache.
TILE_BYTES = 6 * 2**20
# A tile's inputs are first copied with their padding, if that takes at most this share of its patches.
SLAB_SHARE = 0.5


class Tiling(NamedTuple):
    outputs: int  # positions in a tile, counted over its groups and its part of the batch
    threads: int
    workspace: int  # bytes
    inputs: int  # positions in the part of dx that one task sums


def tiles_of(window: Window, tiling: Tiling) -> Boxes:
    return Boxes((window.groups, window.batch, *window.outputs), tiling.outputs)


def tiling_of(window: Window, result_type: DType, cap: int, result: Result) -> Tiling:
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
    threads = team.threads_for(count * (flops + team.ENTRY_COST * (depth + filters)))
    # Fewer threads are better than tiles that are all overhead.
    threads = max(min(threads, (cap + sums) // (max(each * least // 4, TILE_BYTES // 32) + sums)), 1)
    share = (cap - (threads - 1) * sums) // threads
    # A part of dx is summed in a copy, if its own type is too narrow.
    input_bytes = window.channels * dtype.itemsize if result == "dx" and dtype != result_type else 0
    wanted = max(max(TILE_BYTES, row_blocks.block_bytes(threads)) // each, least)
    affordable = (share // 2 if input_bytes else share) // each
    outputs = max(min(wanted, ceil_div(count, threads), team.CALL_COST // flops, affordable), 1)
    inputs = _inputs_of_a_task(window, outputs, threads)
    inputs = max(min(inputs, (share - outputs * each) // input_bytes) if input_bytes else inputs, 1)
    return Tiling(outputs, threads, threads * (outputs * each + inputs * input_bytes) + (threads - 1) * sums, inputs)


def _inputs_of_a_task(window: Window, outputs: int, threads: int) -> int:
    """Whole images, unless there are too few for the threads: outputs that reach two parts are computed twice."""
    image = math.prod(window.sizes)
    images = max(outputs // math.prod(window.outputs), 1)
    return min(images * image, ceil_div(window.groups * window.batch * image, threads))
