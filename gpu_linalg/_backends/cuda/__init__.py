"""NVIDIA GPUs. Nothing of CUDA is imported until `find_devices` is called."""

from collections.abc import Callable, Sequence

from gpu_linalg._backends import nvtx_ranges
from gpu_linalg._backends.cuda.compatibility import driver_mismatch, old_driver
from gpu_linalg._backends.device.protocol import Device
from gpu_linalg._backends.errors import DeviceFault, Unsupported
from gpu_linalg._loading import load
from gpu_linalg._signals import reraise_if_from_handler
from gpu_linalg.diagnostics._emit import event
from gpu_linalg.policy import get_policy


def find_devices() -> tuple[Sequence[Device], str]:
    """Start CUDA. Returns the cards, those that cuBLAS does not support too, or none and the cause."""
    if problem := load_library("driver", _start_driver):
        return (), f"no usable NVIDIA driver or GPU ({problem})"
    try:
        devices = _list_devices()
    except Unsupported as refusal:
        return (), str(refusal)
    except DeviceFault as fault:
        return (), f"the driver could not list its GPUs ({fault})"
    nvtx_ranges.enable()
    return devices, "" if devices else "the driver lists no GPU"


def load_library(name: str, loader: Callable[[], str]) -> str:
    """Log that a library loaded, or why not. Returns the cause of a failure."""
    try:
        version = loader()
    except Exception as error:  # the bindings raise many unrelated types for a missing or mismatched library
        reraise_if_from_handler(error)
        cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        event("library", f"{name} did not load: {cause}", log=get_policy().log, name=name, loaded=False, version=None)
        return cause
    event("library", f"{name} {version} loaded", log=get_policy().log, name=name, loaded=True, version=version)
    return ""


def _list_devices() -> Sequence[Device]:
    from gpu_linalg._backends.cuda import driver

    if refusal := old_driver(driver.version()):
        raise refusal
    if problem := load_library("cuBLAS", _load_cublas):
        raise Unsupported(f"cuBLAS did not load ({problem})", driver.reinstall_command())
    if refusal := driver_mismatch("cuBLAS", _load_cublas(), driver.version()):
        raise refusal
    load("gpu_linalg._backends.cuda.device")
    from gpu_linalg._backends.cuda.device import list_devices

    return list_devices()


def _start_driver() -> str:
    load("gpu_linalg._backends.cuda.driver")
    from gpu_linalg._backends.cuda.driver import start

    return start()


def _load_cublas() -> str:
    load("gpu_linalg._backends.cuda.routines")
    from gpu_linalg._backends.cuda.routines import cublas_version

    return cublas_version()
