"""DLPack capsules for device memory.

NumPy reads and writes the capsules and runs their deleters, but only for host memory. So a capsule's device is
relabelled on its way in or out. The arrays that NumPy makes point into the device, and never leave this file.
"""

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._backends import capsules
from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._signals import reraise_if_from_handler

# DLPack's device types.
CPU, CUDA, EXTENSION = 1, 2, 12
HOST_READABLE = (CPU, 3, 11)  # also memory that CUDA or ROCm has pinned

Place = tuple[int, int]  # a device type and an ordinal

_NEWEST_VERSION = (1, 0)
_POINTER = ctypes.sizeof(ctypes.c_void_p)
# Where each kind of capsule keeps its tensor's device: after the data pointer, and after a versioned one's header.
_DEVICE_OFFSETS = {b"dltensor": _POINTER, b"dltensor_versioned": 16 + 3 * _POINTER}
# Only a versioned capsule has flags. They follow its version, its context and its deleter.
_FLAGS_OFFSET, _READ_ONLY = 8 + 2 * _POINTER, 1


class Tensor(NamedTuple):
    """Another library's array. Its memory lives as long as `keeper`."""

    address: int
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]
    dtype: np.dtype[Any]
    read_only: bool  # by its library's word
    keeper: object


def place_of(value: Any) -> Place | None:
    """Where an array lies, unless the host can read it."""
    if isinstance(value, np.ndarray) or not hasattr(type(value), "__dlpack_device__"):
        return None
    try:
        kind, ordinal = value.__dlpack_device__()
    except (BufferError, TypeError, ValueError) as error:  # as for Arrow's booleans, which NumPy can still convert
        reraise_if_from_handler(error)
        return None
    return None if kind in HOST_READABLE else (int(kind), int(ordinal))


def take(producer: Any, stream: int) -> Tensor:
    """The producer makes `stream` wait for the work that fills the array."""
    try:
        capsule = producer.__dlpack__(stream=stream, max_version=_NEWEST_VERSION)
    except TypeError as error:  # it predates versions
        reraise_if_from_handler(error)
        capsule = producer.__dlpack__(stream=stream)
    device, read_only = _device_of(capsule), _is_read_only(capsule)
    place, device[:] = device[:], (CPU, 0)
    try:
        arrays = [np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))]
    finally:
        device[:] = place
    facts = arrays[0].ctypes.data, arrays[0].shape, arrays[0].strides, arrays[0].dtype
    return Tensor(*facts, read_only, keeper=arrays.pop().base)


def capsule_of(
    array: DeviceArray, place: Place, keeper: object, max_version: tuple[int, int] | None, read_only: bool
) -> object:
    """`keeper` lives until the consumer is done. A read-only array raises `BufferError` unless `has_flags`."""
    strides = tuple([stride * array.dtype.itemsize for stride in array.strides])
    interface = {"version": 3, "typestr": array.dtype.str, "data": (array.address, read_only), "shape": array.shape}
    holder = SimpleNamespace(__array_interface__=interface | {"strides": strides}, keeper=keeper)
    capsule = np.asarray(holder).__dlpack__(max_version=max_version)
    _device_of(capsule)[:] = place
    return capsule


def has_flags(max_version: tuple[int, int] | None) -> bool:
    """Whether a consumer can be told that an array is read-only."""
    return max_version is not None and max_version[0] >= 1


def _is_read_only(capsule: object) -> bool:
    """NumPy's own flag does not tell: it is also set for every capsule without flags."""
    name = capsules.name_of(capsule)
    if name != b"dltensor_versioned":
        return False
    return bool(ctypes.c_uint64.from_address(capsules.pointer_of(capsule, name) + _FLAGS_OFFSET).value & _READ_ONLY)


def _device_of(capsule: object) -> Any:
    name = capsules.name_of(capsule)
    if name not in _DEVICE_OFFSETS:
        raise BufferError("__dlpack__ gave a capsule that is used up, or is not DLPack's")
    return (ctypes.c_int32 * 2).from_address(capsules.pointer_of(capsule, name) + _DEVICE_OFFSETS[name])
