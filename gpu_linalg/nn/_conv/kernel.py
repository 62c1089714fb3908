"""A convolution or one of its gradients, on each route. A box is a part of the batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.host import all_finite
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.kernel import Random
from gpu_linalg.diagnostics._text import size
from gpu_linalg.nn._binding import LayerKernel
from gpu_linalg.nn._conv.device.algorithms import Convolution
from gpu_linalg.nn._conv.host import convolve
from gpu_linalg.nn._conv.host.tiling import HostTiling, tiling_of, tiling_of_views
from gpu_linalg.nn._conv.spot_check import is_convolution

# A device's kernels count a filter's entries in 32 bits, and positions in 64.
_DEEPEST_ON_DEVICE, _FURTHEST_ON_DEVICE = 2**30, 2**60


class ConvolutionKernel(LayerKernel):
    any_strides = True

    def __init__(self, convolution: Convolution, tiling: HostTiling) -> None:
        window, cap = convolution.window, convolution.cap
        self._convolution, self._tiling, self.scratch = convolution, tiling, convolution.scratch
        # The gradient by x may be the quicker as a convolution with the filters reversed.
        self._reversal: HostTiling | None = None
        if convolution.result == "dx" and convolve.reversal_pays(window):
            reversal = tiling_of(window.reversed(), convolution.dtype, cap, "y")
            self._reversal = reversal if reversal.workspace <= cap else None
        steps = [number for axis in window.axes for number in (axis.span, axis.before, axis.stride, axis.dilation)]
        if max(steps) > _FURTHEST_ON_DEVICE or max(window.depth, window.groups * window.filters) > _DEEPEST_ON_DEVICE:
            self.device_types = ()

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        (first, second, *_), (out,), convolution, tiling = operands, results, self._convolution, self._tiling
        window, epilogue = convolution.window.of_batch(len(first)), convolution.epilogue
        if convolution.result == "y":
            if convolve.needs_no_copies(first, out, window):
                tiling = tiling_of_views(window, convolution.dtype, tiling, not epilogue.is_empty)
            convolve.forward(first, self._oriented(second), out, window, tiling, epilogue.on(operands, out.shape))
        elif convolution.result == "dw":
            convolve.backward_filter(first, second, self._oriented(out), window, tiling)
        elif self._reversal and all_finite(second):
            convolve.backward_data_by_reversal(first, self._oriented(second), out, window, self._reversal)
        else:
            convolve.backward_data(first, self._oriented(second), out, window, tiling)
        return self.foreseen_on_host()

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        return self._convolution.run(blas, operands, results[0])

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: Random) -> bool:
        return is_convolution(self._convolution, operands, results[0], random)

    def foreseen_on_host(self) -> str:
        workspace = max(self._tiling.workspace, self._reversal.workspace if self._reversal else 0)
        remark = "" if self._convolution.algorithm in ("auto", "gather") else " (the CPU has no other algorithm)"
        return f"gather: tiles into gemm, with a workspace of {size(workspace)}{remark}"

    def foreseen_on_device(self, simulated: bool, scratch_bytes: int) -> str:
        return self._convolution.planned(simulated, scratch_bytes)

    def _oriented(self, w: Array) -> Array:
        return np.flip(w, tuple(range(2, w.ndim))) if self._convolution.flip else w
