"""Names this machine's CPU and BLAS, which a calibration is tied to."""

import platform
import re
from pathlib import Path

from gpu_linalg._loading import load, once


@once
def cpu_name() -> str:
    try:
        description = Path("/proc/cpuinfo").read_text(encoding="utf-8", errors="replace")
    except OSError:
        description = ""
    match = re.search(r"^(?:model name|CPU part)\s*: *(.+)$", description, re.MULTILINE)
    return match[1].strip() if match else platform.processor() or platform.machine()


@once
def blas_name() -> str:
    """The BLAS libraries behind NumPy and SciPy, with their versions and the kernels they chose."""
    load("scipy.linalg")  # loads SciPy's BLAS, so the name does not depend on earlier imports
    names = {
        " ".join(str(library[key]) for key in ("internal_api", "version", "architecture") if library.get(key))
        for library in load("threadpoolctl").threadpool_info()
        if library["user_api"] == "blas" and not _bundled_with_another_package(library["filepath"])
    }
    return ", ".join(sorted(names)) or "unknown"


def _bundled_with_another_package(library_path: str) -> bool:
    return re.search(r"(?:site|dist)-packages[\\/](?!numpy|scipy)", library_path) is not None
