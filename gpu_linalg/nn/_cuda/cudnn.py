"""Convolutions in cuDNN 9, through its C interface. Its Python front end builds a graph for every shape."""

import ctypes
import functools
import weakref
from collections.abc import Sequence
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

from gpu_linalg._backends.cuda.driver import library_fault
from gpu_linalg._backends.cuda.routines import DATA_TYPES
from gpu_linalg._backends.device_array import FLOAT16, FLOAT64, DeviceArray, dense, sum_type
from gpu_linalg.nn._device.kernels import Ending, Kernels
from gpu_linalg.nn._device.space import Space
from gpu_linalg.nn._device.views import flipped, is_c_contiguous
from gpu_linalg.nn._tiles import Boxes
from gpu_linalg.nn._window import Axis, Window

_CONVOLUTION, _CROSS_CORRELATION, _NCHW = 0, 1, 0
# The first allows the tensor cores, and the second keeps float32 from being rounded to TF32.
_TENSOR_OP_MATH, _FMA_MATH = 1, 3
# FFT and Winograd's algorithm would lose digits, and spread a NaN to outputs that never read it.
_IMPLICIT_PRECOMP_GEMM = 1
_ALLOCATION_FAILED = (1001, 4003, 4004)
# Statuses below this say that nothing was queued.
_FIRST_FAULT = 4000
_LARGEST_TENSOR, _ALIGNMENT, _MOST_PLANS = 2**31 - 1, 256, 256


class _Declined(Exception):
    """cuDNN does not take this problem."""


@functools.cache
def _library() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = ctypes.CDLL(load_nvidia_dynamic_lib("cudnn").abs_path)
    library.cudnnGetVersion.restype, library.cudnnGetErrorString.restype = c_size_t, ctypes.c_char_p
    return library


def cudnn_version() -> str:
    """Loads the library, and needs no context."""
    number = _library().cudnnGetVersion()
    return f"{number // 10_000}.{number // 100 % 100}.{number % 100}"


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cudnn{name}")(*arguments):
        text = _library().cudnnGetErrorString(status).decode()
        if status < _FIRST_FAULT and status not in _ALLOCATION_FAILED:
            raise _Declined(f"cuDNN answered {text}")
        raise library_fault(f"cuDNN {name}: {text}", status in _ALLOCATION_FAILED)


def _ints(values: Sequence[int]) -> Any:
    return (c_int * len(values))(*values)


class _Plan:
    """The descriptors of one convolution of gapless arrays."""

    def __init__(self, handle: c_void_p, window: Window, dtype: np.dtype[Any], flip: bool) -> None:
        # cuDNN wants at least two spatial dimensions.
        axes = [Axis(1, 1, 1, 1, 1, 0)] * (len(window.axes) == 1) + list(window.axes)
        self._type, groups = DATA_TYPES[dtype.char], window.groups
        self.x = self._tensor((window.batch, groups * window.channels, *[axis.size for axis in axes]))
        self.y = self._tensor((window.batch, groups * window.filters, *[axis.outputs for axis in axes]))
        self.w, self.convolution = self._descriptor("Filter"), self._descriptor("Convolution")
        shape = (groups * window.filters, window.channels, *[axis.taps for axis in axes])
        _call("SetFilterNdDescriptor", self.w, self._type, _NCHW, len(shape), _ints(shape))
        steps = [_ints([getattr(axis, name) for axis in axes]) for name in ("before", "stride", "dilation")]
        mode, wide = _CONVOLUTION if flip else _CROSS_CORRELATION, sum_type(dtype)
        _call("SetConvolutionNdDescriptor", self.convolution, len(axes), *steps, mode, DATA_TYPES[wide.char])
        _call("SetConvolutionGroupCount", self.convolution, groups)
        _call("SetConvolutionMathType", self.convolution, _TENSOR_OP_MATH if dtype == FLOAT16 else _FMA_MATH)
        self.workspace = c_size_t()
        problem = (self.x, self.w, self.convolution, self.y, _IMPLICIT_PRECOMP_GEMM)
        _call("GetConvolutionForwardWorkspaceSize", handle, *problem, byref(self.workspace))
        number = ctypes.c_double if dtype == FLOAT64 else ctypes.c_float
        self.one, self.zero = byref(number(1)), byref(number(0))

    def _tensor(self, shape: tuple[int, ...]) -> c_void_p:
        tensor, strides = self._descriptor("Tensor"), dense(0, shape, False).strides
        _call("SetTensorNdDescriptor", tensor, self._type, len(shape), _ints(shape), _ints(strides))
        return tensor

    def _descriptor(self, kind: str) -> c_void_p:
        descriptor = c_void_p()
        _call(f"Create{kind}Descriptor", byref(descriptor))
        weakref.finalize(self, getattr(_library(), f"cudnnDestroy{kind}Descriptor"), descriptor).atexit = False
        return descriptor


class Cudnn:
    """One worker's handle, opened when first needed."""

    def __init__(self, stream: int, kernels: Kernels) -> None:
        self._stream, self._kernels, self._handle = stream, kernels, c_void_p()
        self._plan = functools.lru_cache(_MOST_PLANS)(self._new_plan)

    def convolve(
        self, x: DeviceArray, w: DeviceArray, out: DeviceArray, window: Window, ending: Ending, space: Space
    ) -> str:
        """Nothing if it ran; otherwise why it could not."""
        flip = not is_c_contiguous(w)
        w = flipped(w) if flip else w
        if not all(is_c_contiguous(array) and array.address % 16 == 0 for array in (x, w, out)):
            return "cuDNN is given only aligned arrays in C order"
        try:
            self._convolve(x, w, out, window, flip, space)
        except _Declined as refusal:
            return str(refusal)
        if not ending.epilogue.is_empty:
            self._kernels.finish(out, out, ending)
        return ""

    def _convolve(
        self, x: DeviceArray, w: DeviceArray, out: DeviceArray, window: Window, flip: bool, space: Space
    ) -> None:
        address = -(-space.address // _ALIGNMENT) * _ALIGNMENT
        images = min(window.batch, _LARGEST_TENSOR * window.batch // max(x.size, out.size))
        while images and self._plan(window._replace(batch=images), x.dtype, flip).workspace.value > space.end - address:
            images //= 2
        if not images:
            raise _Declined("the workspace is too small for cuDNN")
        for (part,) in Boxes((window.batch,), images):
            plan = self._plan(window._replace(batch=part.stop - part.start), x.dtype, flip)
            source, target = (c_void_p(array.rows(part.start, part.stop).address) for array in (x, out))
            method = (plan.convolution, _IMPLICIT_PRECOMP_GEMM, c_void_p(address), c_size_t(space.end - address))
            operands = (plan.x, source, plan.w, c_void_p(w.address))
            _call("ConvolutionForward", self._handle, plan.one, *operands, *method, plan.zero, plan.y, target)

    def _new_plan(self, window: Window, dtype: np.dtype[Any], flip: bool) -> _Plan:
        if not self._handle:
            _call("Create", byref(self._handle))
            _call("SetStream", self._handle, c_void_p(self._stream))
        return _Plan(self._handle, window, dtype, flip)
