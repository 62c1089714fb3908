"""Which way a device computes a convolution, and in how much memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpu_linalg._backends.device_array import FLOAT16, FLOAT64, DeviceArray, DType
from gpu_linalg._backends.device_blas import DeviceBlas
from gpu_linalg.diagnostics._text import size
from gpu_linalg.nn._cuda import cudnn_problem
from gpu_linalg.nn._device import convolve
from gpu_linalg.nn._device.kernels import Ending, kernels_of
from gpu_linalg.nn._device.space import Space, pitch_of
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
        first, second = operands[:2]
        window, kernels = self.window.of_batch(first.shape[0]), kernels_of(blas.routines)
        algorithm, obstacle = self._chosen(blas.routines.name == "simulated", blas.scratch.nbytes)
        if self.result == "dw":
            convolve.backward_filter(blas, first, second, flipped(out) if self.flip else out, window)
            return self._described(algorithm, obstacle, blas.scratch.nbytes)
        w = flipped(second) if self.flip else second
        if self.result == "dx":
            if algorithm == "direct":
                kernels.spread(first, w, out, window)
            else:
                convolve.backward_data(blas, first, w, out, window)
            return self._described(algorithm, obstacle, blas.scratch.nbytes)
        ending = Ending.of(self.epilogue, operands, out.shape)
        if algorithm == "cudnn":
            obstacle = kernels.convolve_in_cudnn(first, w, out, window, ending, Space.of(blas.scratch))
            algorithm = "gather" if obstacle else algorithm
        if algorithm == "direct":
            kernels.convolve(first, w, out, window, ending)
        elif algorithm == "gather":
            convolve.forward(blas, first, w, out, window, ending)
        return self._described(algorithm, obstacle, blas.scratch.nbytes)

    def _wanted(self) -> str:
        if self.algorithm != "auto":
            return "gather" if self.algorithm == "direct" and self.result == "dw" else self.algorithm
        window = self.window
        if self.result != "dw" and (window.filters if self.result == "y" else window.channels) <= _MOST_DIRECT_FILTERS:
            return "direct"
        return "cudnn" if self.result == "y" and self.dtype != FLOAT64 else "gather"

    def _chosen(self, simulated: bool, scratch_bytes: int) -> tuple[str, str]:
        """The algorithm, and what kept another from running."""
        algorithm, obstacle = self._wanted(), ""
        if algorithm == "cudnn":
            obstacle = self._against_cudnn() or ("a simulated device has no cuDNN" if simulated else cudnn_problem())
            algorithm = "gather" if obstacle else algorithm
        elif self.algorithm == "direct" and self.result == "dw":
            obstacle = "this gradient has no direct form"
        tiles_dx = (algorithm, self.result) == ("gather", "dx")
        if tiles_dx and not convolve.fits_one_input(self.window, self.dtype, scratch_bytes):
            return "direct", "the workspace is too small for tiles"
        return algorithm, obstacle

    def _against_cudnn(self) -> str:
        if self.result != "y":
            return "cuDNN is not used for gradients"
        if self.dtype == FLOAT16 and self.epilogue not in (Epilogue(), Epilogue(activation="relu")):
            return "cuDNN would round to float16 before the epilogue"
        for axis in self.window.axes:
            if not 0 <= axis.size + 2 * axis.before - axis.span < axis.stride:
                return "cuDNN pads both sides alike"
            if max(axis.size + 2 * axis.before, axis.stride, axis.dilation) >= 2**31:
                return "cuDNN counts in 32 bits"
        return ""

    def _described(self, algorithm: str, obstacle: str, scratch_bytes: int) -> str:
        workspace = max(scratch_bytes - convolve.fixed_bytes(self.window, self.dtype), 0)
        text = {
            "gather": f"gather: tiles into gemm, with a workspace of {size(workspace)}",
            "cudnn": f"cudnn: implicit gemm, with a workspace of {size(workspace)}",
            "direct": "direct: one sum for each entry, with no workspace",
        }[algorithm]
        return f"{text} ({obstacle})" if obstacle and self.algorithm != "auto" else text
