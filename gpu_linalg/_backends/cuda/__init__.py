"""NVIDIA GPUs. Nothing of CUDA is imported until `find_devices` is called."""

from collections.abc import Callable, Sequence

from gpu_linalg._backends import nvtx_ranges
from gpu_linalg._backends.device.protocol import Device
from gpu_linalg.diagnostics._emit import event
from gpu_linalg.policy import get_policy

INSTALL_HINT = "install NVIDIA's libraries with the package's cu13 or cu12 extra, to match the driver"


def find_devices() -> tuple[Sequence[Device], str]:
    """Start CUDA. Returns the cards, or none and the cause."""
    if problem := load_library("driver", _start_driver):
        return (), f"no usable NVIDIA driver or GPU ({problem})"
    if problem := load_library("cuBLAS", _load_cublas):
        return (), f"cuBLAS did not load ({problem}); {INSTALL_HINT}"
    from gpu_linalg._backends.cuda.device import list_devices

    nvtx_ranges.enable()
    return list_devices()


def load_library(name: str, load: Callable[[], str]) -> str:
    """Log that a library loaded, or why not. Returns the cause of a failure."""
    try:
        version = load()
    except Exception as error:  # the bindings raise many unrelated types for a missing or mismatched library
        cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        event("library", f"{name} did not load: {cause}", log=get_policy().log, name=name, loaded=False, version=None)
        return cause
    event("library", f"{name} {version} loaded", log=get_policy().log, name=name, loaded=True, version=version)
    return ""


def _start_driver() -> str:
    from gpu_linalg._backends.cuda.driver import start

    return start()


def _load_cublas() -> str:
    from gpu_linalg._backends.cuda.routines import cublas_version

    return cublas_version()
