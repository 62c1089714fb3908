"""A convolution, or its gradient by x, in cuDNN.

Some engines skip the padding, and others multiply zeros of their own, so they disagree on what an infinity or a NaN
reaches. Some even store -inf as zero. So where the inputs allow such a sum, a last pass redoes the doubtful ones.
"""

import functools
import math
from typing import cast

import numpy as np

from gpu_linalg._backends.cuda.routines import CublasRoutines
from gpu_linalg._backends.device.array import FLOAT16, FLOAT32, DeviceArray, dense
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.device.protocol import Routines
from gpu_linalg.nn._boxes import Boxes
from gpu_linalg.nn._conv.cudnn import NOT_IN_C_ORDER
from gpu_linalg.nn._conv.cudnn.plans import Plans
from gpu_linalg.nn._conv.device.own_kernels import CONVOLVE, LARGEST, SPREAD, Mending
from gpu_linalg.nn._conv.window import Quantity, Window
from gpu_linalg.nn._ending import FINISH, Ending
from gpu_linalg.nn._space import SLACK_BYTES, Space
from gpu_linalg.nn._views import is_c_contiguous

_LARGEST_ARRAY = 2**31 - 1


def in_cudnn(
    blas: DeviceBlas, result: Quantity, x: DeviceArray, w: DeviceArray, y: DeviceArray, window: Window, ending: Ending
) -> str:
    """Fills the `result`, y or x, from the other two. Returns nothing, or why it could not."""
    if not (is_c_contiguous(x) and is_c_contiguous(y)):
        return NOT_IN_C_ORDER
    if max(x.size, y.size) > _LARGEST_ARRAY * window.batch:
        return "cuDNN counts in 32 bits"
    space = Space.of(blas.scratch)
    if space.nbytes < w.nbytes + SLACK_BYTES:
        return "the workspace is too small for cuDNN"
    copy, space = space.take(w.size, 1, w.dtype)
    largest, space = space.take(1, 2, FLOAT32)
    filters = _in_c_order(w if is_c_contiguous(w) else w._replace(address=copy.address))
    if not is_c_contiguous(w):
        blas.routines.convert(w, filters)
    plans = _plans_of(blas.routines)
    for (part,) in _batches(x, y, space):
        inputs, outputs = (_in_c_order(array.rows(part.start, part.stop)) for array in (x, y))
        if refusal := plans.run(result, inputs, filters, outputs, window.of_batch(inputs.shape[0]), space):
            return refusal
    terms = window.depth if result == "y" else window.filters * math.prod(window.taps)
    mending = Mending(largest.address, float(np.finfo(w.dtype).max) / 2 / terms)
    blas.routines.recorder.run(blas.stream.zero, largest.address, largest.nbytes)
    blas.launch(LARGEST, x if result == "y" else y, filters, mending)
    if result == "dx":
        blas.launch(SPREAD, y, w, x, window, mending)
    else:
        blas.launch(CONVOLVE, x, w, y, window, Ending(), mending)
        if not ending.epilogue.is_empty:
            blas.launch(FINISH, y, y, ending)
    return ""


@functools.cache
def _plans_of(routines: Routines) -> Plans:
    return Plans(int(cast(CublasRoutines, routines).stream), routines.recorder)


def _in_c_order(array: DeviceArray) -> DeviceArray:
    """Along dimensions of size 1 too: cuDNN reads the layout from all the strides."""
    return dense(array.address, array.shape, False, array.dtype)


def _batches(x: DeviceArray, y: DeviceArray, space: Space) -> Boxes:
    """The float16 engines work on a copy of both arrays with the channels last, and at least eight of them."""
    images = x.shape[0]
    copies = sum([a.nbytes // a.shape[1] * (-(-a.shape[1] // 8) * 8) for a in (x, y)]) if x.dtype == FLOAT16 else 0
    fitting = images * space.nbytes // max(copies * 5 // 4, space.nbytes, 1)
    return Boxes((images,), min(fitting, images * _LARGEST_ARRAY // max(x.size, y.size)))
