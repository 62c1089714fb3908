"""Opens a library that the package's build compiled."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

from gpu_linalg._backends import native_files


def open_built(name: str, signatures: Mapping[str, Sequence[Any]]) -> ctypes.CDLL:
    """A signature is the result's type, then the arguments'. Raises `OSError` if it was not built for this machine."""
    library = ctypes.CDLL(str(native_files.library_path(name)))
    for symbol, (result, *arguments) in signatures.items():
        if (function := getattr(library, symbol, None)) is None:  # as when `CC` names a C++ compiler
            raise OSError(f"it does not export {symbol}")
        function.restype, function.argtypes = result, arguments
    return library
