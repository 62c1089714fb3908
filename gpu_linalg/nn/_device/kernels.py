"""What these operations need from a device besides BLAS."""

import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.protocol import Routines
from gpu_linalg._backends.simulated.routines import SimulatedRoutines
from gpu_linalg._operands.protocol import Shape
from gpu_linalg.nn._device.space import Space
from gpu_linalg.nn._device.views import broadcast, sliced
from gpu_linalg.nn._epilogue import Epilogue
from gpu_linalg.nn._window import Axis, Result, Window


class Ending(NamedTuple):
    """An epilogue with its arrays, each of the shape of the result."""

    epilogue: Epilogue = Epilogue()
    arrays: tuple[DeviceArray, ...] = ()

    @classmethod
    def of(cls, epilogue: Epilogue, operands: Sequence[DeviceArray], shape: Shape) -> "Ending":
        arrays = []
        for name, array in zip(epilogue.terms, operands[len(operands) - len(epilogue.terms) :], strict=True):
            for _ in shape[2:] if name in epilogue.channel_vectors else ():
                array = array.with_axis(1)
            arrays.append(broadcast(array, shape))
        return cls(epilogue, tuple(arrays))

    @property
    def named(self) -> dict[str, DeviceArray]:
        return dict(zip(self.epilogue.terms, self.arrays, strict=True))

    def viewed(self, view: Callable[[DeviceArray], DeviceArray]) -> "Ending":
        return Ending(self.epilogue, tuple(map(view, self.arrays)))

    def at(self, index: Sequence[slice]) -> "Ending":
        return self.viewed(lambda array: sliced(array, index))


class Kernels(Protocol):
    """Queued on one worker's stream. Arrays may have any strides, and float16 is summed and finished in float32."""

    def finish(self, product: DeviceArray, out: DeviceArray, ending: Ending) -> None:
        """`out` gets the epilogue of `product`, which it may be."""

    def fused_product(self, a: DeviceArray, b: DeviceArray, out: DeviceArray, ending: Ending, space: Space) -> str:
        """The finished product of two matrices. Returns the routine's name, or nothing if none has this epilogue."""

    def gather(self, data: DeviceArray, rows: DeviceArray, columns: DeviceArray, tile: DeviceArray) -> None:
        """tile[k, j] = data[rows[k] + columns[j]]."""

    def patches(self, x: DeviceArray, axes: Sequence[Axis], tile: DeviceArray) -> None:
        """A row of `tile` for each channel and tap, with what it reads for each image and output."""

    def add_patches(self, tile: DeviceArray | None, axes: Sequence[Axis], dx: DeviceArray) -> None:
        """The adjoint of `patches`. Without any outputs there is no tile, and `dx` gets zeros."""

    def convolve(self, x: DeviceArray, w: DeviceArray, out: DeviceArray, window: Window, ending: Ending) -> None:
        """Each output summed on its own, with no working memory."""

    def spread(self, dy: DeviceArray, w: DeviceArray, dx: DeviceArray, window: Window) -> None:
        """The adjoint of `convolve`."""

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
        """Fills the `result`, y or x, from the other two. Returns nothing, or why it could not."""


_made: weakref.WeakKeyDictionary[Routines, Kernels] = weakref.WeakKeyDictionary()


def kernels_of(routines: Routines) -> Kernels:
    """Asked by the thread that has claimed their worker."""
    if (kernels := _made.get(routines)) is None:
        if isinstance(routines, SimulatedRoutines):
            from gpu_linalg.nn._device.simulated import SimulatedKernels

            return SimulatedKernels(routines)
        from gpu_linalg.nn._cuda.launcher import CudaKernels

        kernels = _made[routines] = CudaKernels(routines)
    return kernels
