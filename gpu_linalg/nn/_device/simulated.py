"""The kernels on simulated memory, a tap at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray, sum_type
from gpu_linalg._backends.simulated.routines import SimulatedRoutines
from gpu_linalg._operands.protocol import Array
from gpu_linalg.nn._device.kernels import Ending
from gpu_linalg.nn._device.space import Space
from gpu_linalg.nn._window import Axis, Result, Window


class SimulatedKernels:
    def __init__(self, routines: SimulatedRoutines) -> None:
        self._queue, self._memory = routines.queue, routines.memory

    def finish(self, product: DeviceArray, out: DeviceArray, ending: Ending) -> None:
        self._queue(lambda: self._store(self._wide(product), out, ending))

    def fused_product(self, a: DeviceArray, b: DeviceArray, out: DeviceArray, ending: Ending, space: Space) -> str:
        return ""

    def gather(self, data: DeviceArray, rows: DeviceArray, columns: DeviceArray, tile: DeviceArray) -> None:
        view = self._view
        self._queue(lambda: np.copyto(view(tile), view(data)[view(rows)[:, None] + view(columns)]))

    def patches(self, x: DeviceArray, axes: Sequence[Axis], tile: DeviceArray) -> None:
        self._queue(lambda: np.copyto(self._view(tile), _patches(self._view(x), axes).reshape(tile.shape)))

    def add_patches(self, tile: DeviceArray | None, axes: Sequence[Axis], dx: DeviceArray) -> None:
        self._queue(lambda: np.copyto(self._view(dx), _added(self._wide(tile), axes, dx.shape) if tile else 0))

    def convolve(self, x: DeviceArray, w: DeviceArray, out: DeviceArray, window: Window, ending: Ending) -> None:
        def run() -> None:
            patches = _patches(self._wide(x), window.axes).reshape(window.groups, window.depth, -1)
            products = self._wide(w).reshape(window.groups, window.filters, -1) @ patches
            self._store(products.reshape(out.shape[1], window.batch, *window.outputs).swapaxes(0, 1), out, ending)

        self._queue(run)

    def spread(self, dy: DeviceArray, w: DeviceArray, dx: DeviceArray, window: Window) -> None:
        def run() -> None:
            shape = (window.groups, window.filters, -1)
            patches = self._wide(w).reshape(shape).mT @ self._wide(dy).swapaxes(0, 1).reshape(shape)
            np.copyto(self._view(dx), _added(patches, window.axes, dx.shape))

        self._queue(run)

    def cudnn(
        self,
        result: Result,
        x: DeviceArray,
        w: DeviceArray,
        y: DeviceArray,
        window: Window,
        ending: Ending,
        space: Space,
    ) -> str:
        return "a simulated device has no cuDNN"

    def _view(self, array: DeviceArray) -> Array:
        return self._memory.view(*array)

    def _wide(self, array: DeviceArray) -> Array:
        return self._view(array).astype(sum_type(array.dtype))

    def _store(self, block: Array, out: DeviceArray, ending: Ending) -> None:
        ending.epilogue.apply(block, {name: self._view(array) for name, array in ending.named.items()})
        np.copyto(self._view(out), block)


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
