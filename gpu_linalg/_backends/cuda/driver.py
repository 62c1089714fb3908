"""The CUDA driver's calls, with its error codes turned into device faults."""

from typing import Any

from cuda.bindings import driver as cu

from gpu_linalg._backends.cuda.compatibility import Capability, reinstall, suitable_cuda
from gpu_linalg._backends.errors import DeviceFault, DeviceLost, OutOfDeviceMemory, Unsupported

__all__ = [
    "attribute",
    "capabilities",
    "capability_of",
    "checked",
    "cu",
    "handle_fault",
    "library_fault",
    "reinstall_command",
    "start",
    "version",
]

_SUCCESS = cu.CUresult.CUDA_SUCCESS
# A library's first handle may load all its kernels.
_AMPLE_FOR_A_HANDLE = 1 << 30


def checked(outcome: tuple[Any, ...]) -> Any:
    """The first value of a call that succeeded."""
    if outcome[0] == _SUCCESS:
        return outcome[1] if len(outcome) > 1 else None
    # A sticky error kills the context, and no other is expected of a sound device.
    raise (OutOfDeviceMemory if outcome[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceLost)(outcome[0].name)


def library_fault(message: str, allocation_failed: bool) -> DeviceFault:
    """cuBLAS and cuSOLVER load kernels as they go, and word a shortage there as an internal or execution failure."""
    code, free, _ = cu.cuMemGetInfo()
    short = allocation_failed or (code == _SUCCESS and free < 128 << 20)
    return (OutOfDeviceMemory if short else DeviceLost)(message)


def handle_fault(library: str, error: Exception) -> DeviceFault:
    """A full card and one that the library cannot use give the same codes, so the free memory decides."""
    cause = f"no {library} handle could be created ({error})"
    if checked(cu.cuMemGetInfo()) < _AMPLE_FOR_A_HANDLE:
        return OutOfDeviceMemory(cause)
    cause += " though the card has free memory, so this release may not support the card or the driver"
    return Unsupported(cause, reinstall_command())


def reinstall_command() -> str:
    """For the latest libraries that suit this driver and its cards."""
    return reinstall(suitable_cuda(version(), capabilities()), upgrade=True)


def start() -> str:
    checked(cu.cuInit(0))
    return version()


def version() -> str:
    """The newest CUDA that the driver supports."""
    number = checked(cu.cuDriverGetVersion())
    return f"{number // 1000}.{number % 1000 // 10}"


def capabilities() -> list[Capability]:
    return [capability_of(checked(cu.cuDeviceGet(ordinal))) for ordinal in range(checked(cu.cuDeviceGetCount()))]


def capability_of(device: Any) -> Capability:
    return attribute(device, "COMPUTE_CAPABILITY_MAJOR"), attribute(device, "COMPUTE_CAPABILITY_MINOR")


def attribute(device: Any, name: str) -> int:
    return int(checked(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)))
