"""Choosing and running one of cuDNN's engines, of those that are as exact as gemm and repeat their bits."""

import functools
import math
from ctypes import byref, c_void_p
from typing import NamedTuple

from gpu_linalg._backends.cuda.routines import DATA_TYPES
from gpu_linalg._backends.device.array import FLOAT32, FLOAT64, DeviceArray, sum_type
from gpu_linalg._backends.device.replay import Recorder
from gpu_linalg.nn._conv.cudnn import backend
from gpu_linalg.nn._conv.cudnn.backend import DESCRIPTOR, INT64, Declined, Descriptor
from gpu_linalg.nn._conv.window import Axis, Quantity, Window
from gpu_linalg.nn._space import Space

# The numbers here are those of cudnn_graph.h. First the kinds of descriptor.
_CONVOLUTION, _ENGINE, _CONFIGURATION, _HEURISTIC, _PLAN, _GRAPH, _POINTERS, _TENSOR = 1, 2, 3, 4, 5, 15, 16, 17
# Each operation's kind, its first attribute (alpha; then beta, the convolution and w), and those of x and y.
_OPERATIONS = {"y": (10, 700, 704, 705), "dx": (12, 706, 710, 711)}
_CROSS_CORRELATION, _INSTANT = 1, 0
# Inputs or sums in a narrower type, FFT, atomics, and Winograd's algorithm. For float32 the tensor cores mean TF32.
_UNWANTED_NOTES, _TENSOR_CORES = frozenset({1, 2, 3, 4, 5, 6, 7, 8}), 0
_COMPILED_AT_RUN_TIME = 0
_MOST_ENGINES, _MOST_NOTES, _MOST_PLANS, _ALIGNMENT = 32, 16, 256, 256


class _Problem(NamedTuple):
    result: Quantity
    window: Window
    arrays: tuple[DeviceArray, ...]  # x, w and y, each with its alignment in place of its address
    workspace: int


class Plans:
    """One worker's handle, opened when first needed."""

    def __init__(self, stream: int, recorder: Recorder) -> None:
        self._stream, self._recorder, self._handle = stream, recorder, c_void_p()
        self._plan = functools.lru_cache(_MOST_PLANS)(self._plan_or_refusal)

    def run(
        self, result: Quantity, x: DeviceArray, w: DeviceArray, y: DeviceArray, window: Window, space: Space
    ) -> str:
        """Returns nothing, or why cuDNN declined."""
        workspace = -(-space.address // _ALIGNMENT) * _ALIGNMENT
        arrays = tuple([array._replace(address=math.gcd(array.address, 16)) for array in (x, w, y)])
        plan = self._plan(_Problem(result, window, arrays, max(space.end - workspace, 0)))
        if isinstance(plan, str):
            return plan
        places = {1000: (INT64, range(3)), 1001: (backend.POINTER, [x.address, w.address, y.address])}
        try:
            pointers = Descriptor(_POINTERS, places | {1003: (backend.POINTER, [workspace])})
            self._recorder.run(backend.call, "cudnnBackendExecute", self._handle, plan, pointers)
        except Declined as refusal:
            return str(refusal)
        return ""

    def _plan_or_refusal(self, problem: _Problem) -> Descriptor | str:
        try:
            if not self._handle:
                backend.call("cudnnCreate", byref(self._handle))
                backend.call("cudnnSetStream", self._handle, c_void_p(self._stream))
            graph = Descriptor(
                _GRAPH, {800: (backend.HANDLE, [self._handle]), 801: (DESCRIPTOR, [_operation(problem)])}
            )
            heuristic = Descriptor(_HEURISTIC, {200: (backend.HEURISTIC_MODE, [_INSTANT]), 201: (DESCRIPTOR, [graph])})
            configurations = heuristic.get(202, DESCRIPTOR, [Descriptor(_CONFIGURATION) for _ in range(_MOST_ENGINES)])
        except Declined as refusal:
            return str(refusal)
        for configuration in configurations:
            if plan := self._plan_of(configuration, problem):
                return plan
        return "cuDNN has no exact engine for this within the workspace"

    def _plan_of(self, configuration: Descriptor, problem: _Problem) -> Descriptor | None:
        unwanted = _UNWANTED_NOTES | ({_TENSOR_CORES} if problem.arrays[0].dtype == FLOAT32 else set())
        try:
            (engine,) = configuration.get(300, DESCRIPTOR, [Descriptor(_ENGINE)])
            if unwanted.intersection(engine.get(1303, backend.NUMERICAL_NOTE, [0] * _MOST_NOTES)):
                return None
            if _COMPILED_AT_RUN_TIME in engine.get(1305, backend.BEHAVIOUR_NOTE, [0] * _MOST_NOTES):
                return None
            plan = Descriptor(_PLAN, {400: (backend.HANDLE, [self._handle]), 401: (DESCRIPTOR, [configuration])})
            return plan if plan.get(402, INT64, [0])[0] <= problem.workspace else None
        except Declined:
            return None


def _operation(problem: _Problem) -> Descriptor:
    kind, first, x_name, y_name = _OPERATIONS[problem.result]
    wide = sum_type(problem.arrays[0].dtype)
    factor = backend.DOUBLE if wide == FLOAT64 else backend.FLOAT
    x, w, y = (_tensor(number, array) for number, array in enumerate(problem.arrays))
    # cuDNN wants at least two spatial dimensions.
    axes = [Axis(1, 1, 1, 1, 1, 0)] * (len(problem.window.axes) == 1) + list(problem.window.axes)
    convolution = {
        100: (backend.DATA_TYPE, [DATA_TYPES[wide.char]]),
        101: (backend.CONVOLUTION_MODE, [_CROSS_CORRELATION]),
        106: (INT64, [len(axes)]),
        102: (INT64, [axis.dilation for axis in axes]),
        103: (INT64, [axis.stride for axis in axes]),
        104: (INT64, [axis.before for axis in axes]),
        105: (INT64, [axis.before for axis in axes]),
    }
    parts = {first + 2: Descriptor(_CONVOLUTION, dict(convolution)), first + 3: w, x_name: x, y_name: y}
    described = {name: (DESCRIPTOR, [part]) for name, part in parts.items()}
    return Descriptor(kind, {**described, first: (factor, [1]), first + 1: (factor, [0])})


def _tensor(number: int, array: DeviceArray) -> Descriptor:
    shape, strides = list(array.shape), list(array.strides)
    if array.ndim == 3:
        shape.insert(2, 1)
        strides.insert(2, shape[3] * strides[2])
    sizes = {900: [array.address], 902: shape, 903: strides, 906: [number]}
    described = {name: (INT64, values) for name, values in sizes.items()}
    return Descriptor(_TENSOR, {901: (backend.DATA_TYPE, [DATA_TYPES[array.dtype.char]]), **described})
