"""The NumPy forms of a convolution's own kernels, a tap at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import sum_type
from gpu_linalg._operands.protocol import Array
from gpu_linalg.nn._conv.window import Axis, Window
from gpu_linalg.nn._ending import Ending, store_finished


def patches(x: Array, axes: Sequence[Axis], tile: Array) -> None:
    np.copyto(tile, _patches(x, axes).reshape(tile.shape))


def add_patches(tile: Array | None, axes: Sequence[Axis], dx: Array) -> None:
    np.copyto(dx, 0 if tile is None else _added(_wide(tile), axes, dx.shape))


def convolve(x: Array, w: Array, out: Array, window: Window, ending: Ending, mending: object) -> None:
    columns = _patches(_wide(x), window.axes).reshape(window.groups, window.depth, -1)
    products = _wide(w).reshape(window.groups, window.filters, -1) @ columns
    store_finished(products.reshape(out.shape[1], window.batch, *window.outputs).swapaxes(0, 1), out, ending)


def spread(dy: Array, w: Array, dx: Array, window: Window, mending: object) -> None:
    shape = (window.groups, window.filters, -1)
    columns = _wide(w).reshape(shape).mT @ _wide(dy).swapaxes(0, 1).reshape(shape)
    np.copyto(dx, _added(columns, window.axes, dx.shape))


def _wide(array: Array) -> Array:
    return array.astype(sum_type(array.dtype))


def _patches(x: Array, axes: Sequence[Axis]) -> Array:
    """As (channel, *taps, image, *outputs)."""
    patches = np.zeros((x.shape[1], *[a.taps for a in axes], len(x), *[a.outputs for a in axes]), x.dtype)
    for tap, outputs, inputs in _reads(axes):
        patches[:, *tap][:, :, *outputs] = x[:, :, *inputs].swapaxes(0, 1)
    return patches


def _added(patches: Array, axes: Sequence[Axis], shape: tuple[int, ...]) -> Array:
    patches = patches.reshape(shape[1], *[a.taps for a in axes], shape[0], *[a.outputs for a in axes])
    total = np.zeros(shape, patches.dtype)
    for tap, outputs, inputs in _reads(axes):
        total[:, :, *inputs] += patches[:, *tap][:, :, *outputs].swapaxes(0, 1)
    return total


def _reads(axes: Sequence[Axis]) -> Iterator[tuple[Any, Any, Any]]:
    """Each tap, with the outputs for which it lies inside the input and the inputs that it reads there."""
    for tap in np.ndindex(*[axis.taps for axis in axes]):
        places = [np.arange(a.outputs) * a.stride + (t * a.dilation - a.before) for t, a in zip(tap, axes, strict=True)]
        inside = [np.flatnonzero((at >= 0) & (at < axis.size)) for at, axis in zip(places, axes, strict=True)]
        yield tap, np.ix_(*inside), np.ix_(*[at[chosen] for at, chosen in zip(places, inside, strict=True)])
