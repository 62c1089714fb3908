"""Handing a convolution to cuDNN: its layouts, its batches, and the special values that it gets wrong."""

from gpu_linalg._backends.device_array import FLOAT16, DeviceArray, DType, dense, sum_type
from gpu_linalg._backends.device_blas import DeviceBlas
from gpu_linalg.nn._device.kernels import Ending, kernels_of
from gpu_linalg.nn._device.space import Space
from gpu_linalg.nn._device.views import is_c_contiguous
from gpu_linalg.nn._epilogue import Epilogue
from gpu_linalg.nn._tiles import Boxes
from gpu_linalg.nn._window import Result, Window

_LARGEST_COUNT = 2**31 - 1


def obstacle_to(window: Window, dtype: DType, epilogue: Epilogue) -> str:
    """What is known beforehand."""
    if dtype == FLOAT16 and epilogue not in (Epilogue(), Epilogue(activation="relu")):
        return "cuDNN would round to float16 before the epilogue"
    for axis in window.axes:
        if not 0 <= axis.size + 2 * axis.before - axis.span < axis.stride:
            return "cuDNN pads both sides alike"
        if max(axis.size + 2 * axis.before, axis.stride, axis.dilation) > _LARGEST_COUNT:
            return "cuDNN counts in 32 bits"
    return ""


def convolve(
    blas: DeviceBlas, result: Result, x: DeviceArray, w: DeviceArray, y: DeviceArray, window: Window, ending: Ending
) -> str:
    """Fills `y` or `x`. Returns nothing, or why another algorithm must."""
    kernels = kernels_of(blas.routines)
    if refusal := _refusal_of(x, y):
        return refusal
    filters, space = _like_filters(w, x.dtype, Space.of(blas.scratch))
    if is_c_contiguous(w):
        filters = filters._replace(address=w.address)
    else:
        blas.routines.convert(w, filters)
    for (part,) in _batches(x, y, space):
        inputs, outputs = (_images(array, part) for array in (x, y))
        if refusal := kernels.cudnn(result, inputs, filters, outputs, window.of_batch(inputs.shape[0]), space):
            return refusal
    if result == "dx":  # cuDNN pads dy with zeros, and an infinite weight makes NaN of them
        kernels.spread(y, w, x, window, only_special=True)
    elif not ending.epilogue.is_empty:
        kernels.finish(y, y, ending)
    return ""


def filter_gradient(
    blas: DeviceBlas, x: DeviceArray, dy: DeviceArray, out: DeviceArray, window: Window, whole: bool
) -> str:
    """`whole` says that this stripe is all of the batch."""
    kernels = kernels_of(blas.routines)
    sums, space = _like_filters(out, x.dtype, Space.of(blas.scratch))
    if refusal := _refusal_of(x, dy):
        return refusal
    if x.dtype != sum_type(x.dtype) and not whole:
        return "cuDNN would round each stripe's sum to float16"
    if refusal := kernels.cudnn("dw", _images(x), sums, _images(dy), window, space):
        return refusal
    kernels.finish(sums, out, Ending.adding_to(out) if blas.add else Ending())
    return ""


def _refusal_of(x: DeviceArray, y: DeviceArray) -> str:
    if not (is_c_contiguous(x) and is_c_contiguous(y)):
        return "cuDNN is given only arrays in C order"
    return "cuDNN counts in 32 bits" if max(x.size, y.size) > _LARGEST_COUNT else ""


def _like_filters(w: DeviceArray, dtype: DType, space: Space) -> tuple[DeviceArray, Space]:
    row, rest = space.take(w.size, 1, dtype)
    return dense(row.address, w.shape, False, dtype), rest


def _images(array: DeviceArray, part: slice | None = None) -> DeviceArray:
    """With the strides of C order along dimensions of size 1 too, from which cuDNN reads the layout."""
    rows = array.rows(part.start, part.stop) if part else array
    return dense(rows.address, rows.shape, False, rows.dtype)


def _batches(x: DeviceArray, y: DeviceArray, space: Space) -> Boxes:
    """The float16 engines work on a copy of both arrays with the channels last."""
    copies = 5 * (x.nbytes + y.nbytes) // 4 if x.dtype == FLOAT16 else 0
    return Boxes(x.shape[:1], x.shape[0] * space.nbytes // max(copies, space.nbytes, 1))
