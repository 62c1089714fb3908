"""The `Kernels` protocol on one worker's stream."""

from collections.abc import Sequence
from typing import cast

from gpu_linalg._backends.cuda.routines import CublasRoutines
from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.own_kernel import Launch, OwnKernel
from gpu_linalg._backends.device.protocol import Routines
from gpu_linalg.nn._cuda import arguments
from gpu_linalg.nn._cuda.cublas_lt import FusedProducts
from gpu_linalg.nn._cuda.cudnn import Cudnn
from gpu_linalg.nn._device.kernels import Ending
from gpu_linalg.nn._device.space import Space
from gpu_linalg.nn._window import Axis, Result, Window


class CudaKernels:
    def __init__(self, routines: Routines) -> None:
        cublas = cast(CublasRoutines, routines)
        self._routines = routines
        self._products = FusedProducts(cublas, self.finish)
        self._cudnn = Cudnn(cublas, self._launch)

    def finish(self, product: DeviceArray, out: DeviceArray, ending: Ending) -> None:
        self._launch(arguments.finish(product, out, ending))

    def fused_product(self, a: DeviceArray, b: DeviceArray, out: DeviceArray, ending: Ending, space: Space) -> str:
        return self._products.multiply(a, b, out, ending, space)

    def gather(self, data: DeviceArray, rows: DeviceArray, columns: DeviceArray, tile: DeviceArray) -> None:
        self._launch(arguments.gather(data, rows, columns, tile))

    def patches(self, x: DeviceArray, axes: Sequence[Axis], tile: DeviceArray) -> None:
        self._launch(arguments.patches(x, tuple(axes), tile))

    def add_patches(self, tile: DeviceArray | None, axes: Sequence[Axis], dx: DeviceArray) -> None:
        self._launch(arguments.add_patches(tile, tuple(axes), dx))

    def convolve(self, x: DeviceArray, w: DeviceArray, out: DeviceArray, window: Window, ending: Ending) -> None:
        self._launch(arguments.convolve(x, w, out, window, ending))

    def spread(self, dy: DeviceArray, w: DeviceArray, dx: DeviceArray, window: Window) -> None:
        self._launch(arguments.spread(dy, w, dx, window))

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
        return self._cudnn.convolve(result, x, w, y, window, ending, space)

    def _launch(self, launches: list[arguments.Launch]) -> None:
        for name, macros, grid, argument in launches:
            kernel = OwnKernel(__package__, f"{name}.cu", lambda program, launch: [launch], None)
            self._routines.launch(kernel, Launch(grid, argument, macros))
