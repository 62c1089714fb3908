"""A convolution, or its gradient by x, in cuDNN.

Some engines skip the padding, and others multiply zeros of their own, so they disagree on what an infinity or a NaN
reaches. Some even store -inf as zero. So where the inputs allow such a sum, a last pass redoes the doubtful ones.
"""

import math
from collections.abc import Callable

import numpy as np

from gpu_linalg._backends.cuda.driver import checked, cu
from gpu_linalg._backends.cuda.routines import CublasRoutines
from gpu_linalg._backends.device.array import FLOAT16, FLOAT32, DeviceArray, dense
from gpu_linalg.nn._cuda import NOT_IN_C_ORDER, arguments, cudnn_backend
from gpu_linalg.nn._cuda.cudnn_plans import Plans
from gpu_linalg.nn._device.kernels import Ending
from gpu_linalg.nn._device.space import SLACK_BYTES, Space
from gpu_linalg.nn._device.views import is_c_contiguous
from gpu_linalg.nn._tiles import Boxes
from gpu_linalg.nn._window import Result, Window

_LARGEST_ARRAY = 2**31 - 1


def cudnn_version() -> str:
    """Loads the library, and needs no context."""
    number = cudnn_backend.library().cudnnGetVersion()
    return f"{number // 10_000}.{number // 100 % 100}.{number % 100}"


class Cudnn:
    def __init__(self, routines: CublasRoutines, launch: Callable[[list[arguments.Launch]], None]) -> None:
        self._routines, self._launch = routines, launch
        self._plans = Plans(int(routines.stream), routines.recorder)

    def convolve(
        self,
        result: Result,
        x: DeviceArray,
        w: DeviceArray,
        y: DeviceArray,
        window: Window,
        ending: Ending,
        space: Space,
    ) -> str:
        if not (is_c_contiguous(x) and is_c_contiguous(y)):
            return NOT_IN_C_ORDER
        if max(x.size, y.size) > _LARGEST_ARRAY * window.batch:
            return "cuDNN counts in 32 bits"
        if space.nbytes < w.nbytes + SLACK_BYTES:
            return "the workspace is too small for cuDNN"
        copy, space = space.take(w.size, 1, w.dtype)
        largest, space = space.take(1, 2, FLOAT32)
        filters = _in_c_order(w if is_c_contiguous(w) else w._replace(address=copy.address))
        if not is_c_contiguous(w):
            self._routines.convert(w, filters)
        for (part,) in _batches(x, y, space):
            inputs, outputs = (_in_c_order(array.rows(part.start, part.stop)) for array in (x, y))
            if refusal := self._plans.run(result, inputs, filters, outputs, window.of_batch(inputs.shape[0]), space):
                return refusal
        terms = window.depth if result == "y" else window.filters * math.prod(window.taps)
        mending = arguments.Mending(largest.address, float(np.finfo(w.dtype).max) / 2 / terms)
        self._routines.recorder.run(_clear, largest, self._routines.stream)
        self._launch(arguments.largest(x if result == "y" else y, filters, mending))
        if result == "dx":
            self._launch(arguments.spread(y, w, x, window, mending))
        else:
            self._launch(arguments.convolve(x, w, y, window, Ending(), mending))
            if not ending.epilogue.is_empty:
                self._launch(arguments.finish(y, y, ending))
        return ""


def _clear(array: DeviceArray, stream: object) -> None:
    checked(cu.cuMemsetD8Async(array.address, 0, array.nbytes, stream))


def _in_c_order(array: DeviceArray) -> DeviceArray:
    """Along dimensions of size 1 too: cuDNN reads the layout from all the strides."""
    return dense(array.address, array.shape, False, array.dtype)


def _batches(x: DeviceArray, y: DeviceArray, space: Space) -> Boxes:
    """The float16 engines work on a copy of both arrays with the channels last, and at least eight of them."""
    images = x.shape[0]
    copies = sum([a.nbytes // a.shape[1] * (-(-a.shape[1] // 8) * 8) for a in (x, y)]) if x.dtype == FLOAT16 else 0
    fitting = images * space.nbytes // max(copies * 5 // 4, space.nbytes, 1)
    return Boxes((images,), min(fitting, images * _LARGEST_ARRAY // max(x.size, y.size)))
