"""Which way a device computes a convolution, and in how much memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpu_linalg._backends.device_array import FLOAT64, DeviceArray, DType
from gpu_linalg._backends.device_blas import DeviceBlas
from gpu_linalg.diagnostics._text import size
from gpu_linalg.nn._cuda import cudnn_problem
from gpu_linalg.nn._device import convolve, library
from gpu_linalg.nn._device.kernels import Ending, kernels_of
from gpu_linalg.nn._device.space import pitch_of
from gpu_linalg.nn._device.views import flipped
from gpu_linalg.nn._epilogue import Epilogue
from gpu_linalg.nn._window import Result, Window

ALGORITHMS = ("auto", "gather", "direct", "cudnn")
# Up to this many filters, writing a patch and reading it back takes longer than multiplying it where it lies.
_MOST_DIRECT_FILTERS = 4
# Kernels number a tile's entries in 31 bits.
_MOST_WORKSPACE = 1 << 31


class Convolution(NamedTuple):
    """A call's settings. Each stripe brings its own part of the batch."""

    result: Result
    window: Window
    dtype: DType
    flip: bool
    algorithm: str
    cap: int
    epilogue: Epilogue = Epilogue()

    @property
    def scratch(self) -> tuple[int, int]:
        window = self.window
        if self._wanted() == "direct":
            return 0, 0
        fixed, each = convolve.fixed_bytes(window, self.dtype), convolve.bytes_per_output(window, self.dtype)
        whole = window.groups * pitch_of(window.batch * math.prod(window.outputs)) * each
        return fixed + each, fixed + max(each, min(whole, self.cap, _MOST_WORKSPACE))

    def planned(self, simulated: bool, scratch_bytes: int) -> str:
        """What `run` is expected to say."""
        return self._described(*self._chosen(simulated, scratch_bytes), scratch_bytes)

    def run(self, blas: DeviceBlas, operands: Sequence[DeviceArray], out: DeviceArray) -> str:
        algorithm, obstacle = self._chosen(blas.routines.name == "simulated", blas.scratch.nbytes)
        first, second = operands[:2]
        x, w, y = {"y": (first, second, out), "dx": (out, second, first), "dw": (first, out, second)}[self.result]
        w, window = flipped(w) if self.flip else w, self.window.of_batch(first.shape[0])
        ending = Ending.of(self.epilogue, operands, out.shape)
        if algorithm == "cudnn":
            if self.result == "dw":
                obstacle = library.filter_gradient(blas, x, y, w, window, whole=window == self.window)
            else:
                obstacle = library.convolve(blas, self.result, x, w, y, window, ending)
            algorithm = self._instead_of_cudnn(blas.scratch.nbytes) if obstacle else algorithm
        match algorithm, self.result:
            case "direct", "y":
                kernels_of(blas.routines).convolve(x, w, y, window, ending)
            case "direct", "dx":
                kernels_of(blas.routines).spread(y, w, x, window)
            case "gather", "y":
                convolve.forward(blas, x, w, y, window, ending)
            case "gather", "dx":
                convolve.backward_data(blas, y, w, x, window)
            case "gather", "dw":
                convolve.backward_filter(blas, x, y, w, window)
        return self._described(algorithm, obstacle, blas.scratch.nbytes)

    def _wanted(self) -> str:
        if self.algorithm != "auto":
            return "gather" if self.algorithm == "direct" and self.result == "dw" else self.algorithm
        window = self.window
        if self.result != "dw" and (window.filters if self.result == "y" else window.channels) <= _MOST_DIRECT_FILTERS:
            return "direct"
        return "cudnn" if self.dtype != FLOAT64 else "gather"

    def _chosen(self, simulated: bool, scratch_bytes: int) -> tuple[str, str]:
        """The algorithm, and what kept another from running."""
        wanted = self._wanted()
        if wanted == "cudnn":
            obstacle = library.obstacle_to(self.window, self.dtype, self.epilogue)
            obstacle = obstacle or ("a simulated device has no cuDNN" if simulated else cudnn_problem())
            return self._instead_of_cudnn(scratch_bytes) if obstacle else wanted, obstacle
        if wanted == "gather" and not self._has_room_for_tiles(scratch_bytes):
            return "direct", "the workspace is too small for tiles"
        return wanted, "" if self.algorithm in (wanted, "auto") else "this gradient has no direct form"

    def _instead_of_cudnn(self, scratch_bytes: int) -> str:
        return "gather" if self._has_room_for_tiles(scratch_bytes) else "direct"

    def _has_room_for_tiles(self, scratch_bytes: int) -> bool:
        return self.result != "dx" or convolve.fits_one_input(self.window, self.dtype, scratch_bytes)

    def _described(self, algorithm: str, obstacle: str, scratch_bytes: int) -> str:
        workspace = max(scratch_bytes - convolve.fixed_bytes(self.window, self.dtype), 0)
        text = {
            "gather": f"gather: tiles into gemm, with a workspace of {size(workspace)}",
            "cudnn": f"cudnn: implicit gemm, with a workspace of {size(workspace)}",
            "direct": "direct: one sum for each entry, with no workspace",
        }[algorithm]
        return f"{text} ({obstacle})" if obstacle and self.algorithm != "auto" else text
