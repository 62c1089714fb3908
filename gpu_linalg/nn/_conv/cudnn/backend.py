"""The descriptors of cuDNN 9's graph interface, through ctypes: PyTorch's copy of the library is then enough."""

import ctypes
import functools
import weakref
from collections.abc import Sequence
from ctypes import byref, c_int, c_int64, c_void_p
from typing import Any, NamedTuple

from gpu_linalg._backends.cuda.driver import library_fault
from gpu_linalg._backends.errors import DeviceFault

_ALLOCATION_FAILED = (1001, 4003, 4004)
# Statuses from here on may mean that something ran, and failed.
_FIRST_FAULT = 5000


class Declined(DeviceFault):
    """cuDNN does not take this problem. As a fault, it sends a replayed call back to be planned."""


class Kind(NamedTuple):
    """A `cudnnBackendAttributeType_t`."""

    code: int
    element: Any


HANDLE, DATA_TYPE, INT64 = Kind(0, c_void_p), Kind(1, c_int), Kind(3, c_int64)
FLOAT, DOUBLE, POINTER = Kind(4, ctypes.c_float), Kind(5, ctypes.c_double), Kind(6, c_void_p)
CONVOLUTION_MODE, HEURISTIC_MODE, NUMERICAL_NOTE = Kind(7, c_int), Kind(8, c_int), Kind(11, c_int)
DESCRIPTOR, BEHAVIOUR_NOTE = Kind(15, c_void_p), Kind(19, c_int)


@functools.cache
def library() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    loaded = ctypes.CDLL(load_nvidia_dynamic_lib("cudnn").abs_path)
    loaded.cudnnGetVersion.restype, loaded.cudnnGetErrorString.restype = ctypes.c_size_t, ctypes.c_char_p
    return loaded


def call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), name)(*arguments):
        text = library().cudnnGetErrorString(status).decode()
        if status < _FIRST_FAULT and status not in _ALLOCATION_FAILED:
            raise Declined(f"cuDNN answered {text}")
        raise library_fault(f"{name}: {text}", status in _ALLOCATION_FAILED)


class Descriptor:
    """Finalised if it is given attributes, each by its number. It keeps those that it refers to alive."""

    def __init__(self, kind: int, attributes: dict[int, tuple[Kind, Sequence[Any]]] | None = None) -> None:
        self._as_parameter_ = c_void_p()
        self._sources: object = attributes
        call("cudnnBackendCreateDescriptor", kind, byref(self._as_parameter_))
        weakref.finalize(self, library().cudnnBackendDestroyDescriptor, self._as_parameter_).atexit = False
        for name, (of, values) in (attributes or {}).items():
            call("cudnnBackendSetAttribute", self, name, of.code, c_int64(len(values)), _array(of, values))
        if attributes:
            call("cudnnBackendFinalize", self)

    def get(self, name: int, of: Kind, into: Sequence[Any]) -> list[Any]:
        """As many values as it has, up to the length of `into`. Descriptors in `into` are filled."""
        values, count = _array(of, into), c_int64()
        call("cudnnBackendGetAttribute", self, name, of.code, c_int64(len(into)), byref(count), values)
        if of is not DESCRIPTOR:
            return list(values)[: count.value]
        for part in into:
            part._sources = self
        return list(into)[: count.value]


def _array(of: Kind, values: Sequence[Any]) -> Any:
    return (of.element * len(values))(*[getattr(value, "_as_parameter_", value) for value in values])


def cudnn_version() -> str:
    """Loads the library, and needs no context."""
    number = library().cudnnGetVersion()
    return f"{number // 10_000}.{number // 100 % 100}.{number % 100}"
