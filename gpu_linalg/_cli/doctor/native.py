"""Whether the parts that are written in C are in use."""

import sys

from gpu_linalg._backends import native_files
from gpu_linalg._backends.device.native_staging import open_library
from gpu_linalg._backends.host import native
from gpu_linalg._cli.doctor.findings import Finding, cause_of

_REBUILD = "install a C compiler such as gcc, then install gpu-linalg again from its source, with --no-cache-dir"


def staging_finding() -> Finding:
    try:
        open_library()
    except OSError as error:
        if sys.platform != "linux":
            return Finding("copying", "Python threads (the native ones need Linux)")
        return _missing("copying", "Python threads, which are slower", native_files.STAGING, error)
    return Finding("copying", "native threads")


def gram_finding() -> Finding:
    try:
        native.open_library()
    except OSError as error:
        if sys.platform == "linux":  # on any processor, since the library's other loops need no BLAS
            return _missing("CPU gram", "Python loop, which is slower", native_files.LOOPS, error)
    if sys.platform != "linux" or not native.suits_the_blas():
        return Finding("CPU gram", "Python loop (the native one needs Linux, and OpenBLAS on AVX-512)")
    return Finding("CPU gram", "native loop")


def _missing(subject: str, instead: str, library: str, error: OSError) -> Finding:
    cause = f"does not load: {cause_of(error)}" if native_files.library_path(library).exists() else "was not built"
    return Finding(subject, f"{instead}; the native library {cause}", "note", _REBUILD)
