"""Which way a device computes a convolution, and in how much memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpu_linalg._backends.device.array import FLOAT16, FLOAT32, DeviceArray, DType
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._loading import load
from gpu_linalg.diagnostics._text import size
from gpu_linalg.nn._conv.cudnn import NOT_IN_C_ORDER, cudnn_problem
from gpu_linalg.nn._conv.device import tiled
from gpu_linalg.nn._conv.device.own_kernels import CONVOLVE, NO_MENDING, SPREAD
from gpu_linalg.nn._conv.window import Quantity, Window
from gpu_linalg.nn._ending import Ending
from gpu_linalg.nn._epilogue import Epilogue
from gpu_linalg.nn._space import pitch_of
from gpu_linalg.nn._views import flipped

ALGORITHMS = ("auto", "gather", "direct", "cudnn")
# Both are from timings on an H200. Writing an entry of a tile and reading it back takes as long as this many terms.
_TERMS_PER_TILE_ENTRY = 5
# With more filters, gemm has enough to do for each patch.
_MOST_FLOAT32_FILTERS_FOR_CUDNN = 128
# Kernels number a tile's entries in 31 bits, and cuDNN its positions.
_LARGEST_COUNT = 2**31 - 1


class Convolution(NamedTuple):
    """A call's settings. Each stripe brings its own part of the batch."""

    result: Quantity
    window: Window
    dtype: DType
    flip: bool
    algorithm: str
    cap: int
    epilogue: Epilogue = Epilogue()
    in_c_order: bool = True  # the images and the result, as a device is expected to hold them

    @property
    def scratch(self) -> tuple[int, int]:
        window = self.window
        if self._own_algorithm() == "direct" and (not self._wants_cudnn() or self._against_cudnn()):
            return 0, 0
        fixed, each = tiled.fixed_bytes(window, self.dtype), tiled.bytes_per_output(window, self.dtype)
        whole = window.groups * pitch_of(window.batch * math.prod(window.outputs)) * each
        return fixed + each, fixed + max(each, min(whole, self.cap, _LARGEST_COUNT))

    def planned(self, simulated: bool, scratch_bytes: int) -> str:
        """What `run` is expected to say."""
        scratch_bytes = min(scratch_bytes, self.scratch[1])
        return self._described(*self._chosen(simulated, scratch_bytes), scratch_bytes)

    def run(self, blas: DeviceBlas, operands: Sequence[DeviceArray], out: DeviceArray) -> str:
        blas = blas.within(self.scratch[1])  # an allocation is rounded up, and may pass the cap
        scratch_bytes, (first, second) = blas.scratch.nbytes, operands[:2]
        algorithm, obstacle = self._chosen(blas.routines.simulated, scratch_bytes)
        x, w, y = {"y": (first, second, out), "dx": (out, second, first), "dw": (first, out, second)}[self.result]
        w, window = flipped(w) if self.flip else w, self.window.of_batch(first.shape[0])
        ending = Ending.of(self.epilogue, operands, out.shape)
        if algorithm == "cudnn":
            load("gpu_linalg.nn._conv.cudnn.convolve")
            from gpu_linalg.nn._conv.cudnn.convolve import in_cudnn  # it loads CUDA's bindings

            obstacle = in_cudnn(blas, self.result, x, w, y, window, ending)
            algorithm = self._without_cudnn(scratch_bytes)[0] if obstacle else algorithm
        match algorithm, self.result:
            case "direct", "y":
                blas.launch(CONVOLVE, x, w, y, window, ending, NO_MENDING)
            case "direct", "dx":
                blas.launch(SPREAD, y, w, x, window, NO_MENDING)
            case "gather", "y":
                tiled.forward(blas, x, w, y, window, ending)
            case "gather", "dx":
                tiled.backward_data(blas, y, w, x, window)
            case "gather", "dw":
                tiled.backward_filter(blas, x, y, w, window)
        return self._described(algorithm, obstacle, scratch_bytes)

    def _chosen(self, simulated: bool, scratch_bytes: int) -> tuple[str, str]:
        """The algorithm, and what kept another from running."""
        algorithm, obstacle = self._without_cudnn(scratch_bytes)
        if self._wants_cudnn():
            obstacle = self._against_cudnn() or ("a simulated device has no cuDNN" if simulated else cudnn_problem())
            algorithm = algorithm if obstacle else "cudnn"
        return algorithm, obstacle

    def _without_cudnn(self, scratch_bytes: int) -> tuple[str, str]:
        algorithm = self._own_algorithm()
        if self.result == "dw":
            return algorithm, "this gradient has no direct form" if self.algorithm == "direct" else ""
        tiles_dx = (algorithm, self.result) == ("gather", "dx")
        if tiles_dx and not tiled.fits_one_input(self.window, self.dtype, scratch_bytes):
            return "direct", "the workspace is too small for tiles"
        return algorithm, ""

    def _own_algorithm(self) -> str:
        if self.result == "dw":
            return "gather"
        return self.algorithm if self.algorithm in ("gather", "direct") else "direct" if self._is_thin() else "gather"

    def _is_thin(self) -> bool:
        """Whether an output has few terms for the size of its patch. An entry of dx tries each tap, read or not."""
        window = self.window
        tries = math.prod([axis.stride for axis in window.axes]) if self.result == "dx" else 1
        return window.depth * window.filters * tries <= _TERMS_PER_TILE_ENTRY * (window.depth + window.filters)

    def _wants_cudnn(self) -> bool:
        """It loses in float64, to plain gemm for one tap, and to the direct sum for a long filter."""
        window = self.window
        if self.algorithm != "auto" or math.prod(window.taps) == 1:
            return self.algorithm == "cudnn"
        if self.dtype == FLOAT16:
            return len(window.axes) > 1 or not self._is_thin()
        few = window.filters <= _MOST_FLOAT32_FILTERS_FOR_CUDNN
        return self.dtype == FLOAT32 and self.result == "y" and few and not self._is_thin()

    def _against_cudnn(self) -> str:
        if self.result == "dw":
            return "cuDNN's gradient by the filters drops NaNs"
        if self.dtype == FLOAT16 and self.epilogue not in (Epilogue(), Epilogue(activation="relu")):
            return "cuDNN would round to float16 before the epilogue"
        if not self.in_c_order:
            return NOT_IN_C_ORDER
        for axis in self.window.axes:
            if not 0 <= axis.size + 2 * axis.before - axis.span < axis.stride:
                return "cuDNN pads both sides alike"
            if max(axis.size + 2 * axis.before, axis.stride, axis.dilation) > _LARGEST_COUNT:
                return "cuDNN counts in 32 bits"
        return ""

    def _described(self, algorithm: str, obstacle: str, scratch_bytes: int) -> str:
        workspace = max(scratch_bytes - tiled.fixed_bytes(self.window, self.dtype), 0)
        text = {
            "gather": f"gather: tiles into gemm, with a workspace of {size(workspace)}",
            "cudnn": f"cudnn: one of its exact engines, with a workspace of {size(workspace)}",
            "direct": "direct: one sum for each entry, with no workspace",
        }[algorithm]
        return f"{text} ({obstacle})" if obstacle and self.algorithm != "auto" else text
