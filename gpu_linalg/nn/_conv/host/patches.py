"""The inputs that a tile's outputs read, as one matrix for each group, and the way back."""

import math
from collections.abc import Sequence

import numpy as np

from gpu_linalg._backends.host import scratch
from gpu_linalg._backends.host.layout import Array, DType, describe
from gpu_linalg._signals import reraise_if_from_handler
from gpu_linalg.nn._conv.host import pairs
from gpu_linalg.nn._conv.host.tiling import SLAB_SHARE
from gpu_linalg.nn._conv.tiles import Tile
from gpu_linalg.nn._conv.window import Axis, Window


def is_channels_last(array: Array, channels: int) -> bool:
    """Whether a group's channels lie closer together than any spatial neighbours."""
    spatial = [abs(step) for step, size in zip(array.strides[2:], array.shape[2:], strict=True) if size > 1]
    return channels > 1 and all(abs(array.strides[1]) < step for step in spatial)


def filter_matrices(w: Array, window: Window, channels_last: bool, dtype: DType) -> Array:
    """(group, filter, depth), with the depth in the order of `empty_patches`. `w` may have its groups apart."""
    ordered = np.moveaxis(w, -1 - len(window.axes), -1) if channels_last else w
    return np.require(ordered, dtype, ["C", "A"]).reshape(window.groups, window.filters, window.depth)


def as_matrices(view: Array, shape: tuple[int, int, int], dtype: DType) -> Array | None:
    """The same memory as a stack of matrices, if BLAS can use it as it lies."""
    try:
        stack = view.reshape(shape, copy=False)
    except ValueError as error:
        reraise_if_from_handler(error)
        return None
    return stack if stack.flags.aligned and describe(stack[0], dtype) else None


def empty_patches(
    window: Window, tile: Tile, channels_last: bool, dtype: DType, buffer: scratch.Scratch
) -> tuple[Array, Array]:
    """The same memory as (group, depth, output) and as (group, channel, *taps, batch, *outputs).

    It is laid out so that copies to and from the input have long runs.
    """
    groups, channels, taps, count = tile.group_count, window.channels, window.taps, len(window.axes)
    if not channels_last and taps[-1] <= tile.shape[-1]:
        stored = buffer.shaped((groups, channels, *taps, *tile.shape), dtype)
        return stored.reshape(groups, window.depth, -1), stored
    stored = buffer.shaped((groups, *tile.shape, *((*taps, channels) if channels_last else (channels, *taps))), dtype)
    inner = np.moveaxis(stored, -1, 2 + count) if channels_last else stored
    patches = inner.transpose(0, *range(2 + count, inner.ndim), *range(1, 2 + count))
    return stored.reshape(groups, -1, window.depth).mT, patches


def patches_of(
    x: Array, window: Window, tile: Tile, channels_last: bool, dtype: DType, buffer: scratch.Scratch
) -> Array:
    """(group, depth, output)."""
    (images, axes), outputs = tile.reads(window), math.prod(tile.shape)
    part = x[images]
    padded = any(axis.is_padded for axis in axes)
    slab_entries = len(part) * window.channels * math.prod([axis.span for axis in axes])
    if (padded or x.dtype != dtype) and slab_entries <= window.depth * outputs * SLAB_SHARE:
        part, padded = _slab(part, axes, channels_last, dtype), False
        axes = [axis._replace(size=axis.span, before=0) for axis in axes]
    if not padded and window.depth == window.channels:
        view = pairs.view_of(part, axes, window.channels, [pairs.runs_of(axis)[0] for axis in axes])
        if (own := as_matrices(view, (tile.group_count, window.depth, outputs), dtype)) is not None:
            return own
    matrices, patches = empty_patches(window, tile, channels_last, dtype, buffer)
    if padded:
        matrices.fill(0)
    for inputs, target in pairs.matches(part, patches, axes):
        np.copyto(target, inputs, casting="unsafe")
    return matrices


def add_patches(patches: Array, x: Array, window: Window, tile: Tile) -> None:
    """Add each entry to the input that it stands for."""
    images, axes = tile.reads(window)
    part = x[images]
    for inputs, source in pairs.matches(part, patches, axes, distinct=True):
        inputs += source


def _slab(part: Array, axes: Sequence[Axis], channels_last: bool, dtype: DType) -> Array:
    """All that the axes span, padded and converted once, so that one copy then makes the patches."""
    extents = [axis.span for axis in axes]
    if channels_last:
        slab = np.moveaxis(np.zeros((len(part), *extents, part.shape[1]), dtype), -1, 1)
    else:
        slab = np.zeros((*part.shape[:2], *extents), dtype)
    inside = part[:, :, *[slice(max(-axis.before, 0), max(axis.span - axis.before, 0)) for axis in axes]]
    starts = [max(axis.before, 0) for axis in axes]
    slab[:, :, *[slice(start, start + size) for start, size in zip(starts, inside.shape[2:], strict=True)]] = inside
    return slab
