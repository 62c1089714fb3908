"""Names for the pipeline's stages in Nsight, when the optional `nvtx` package is installed."""

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager

from gpu_linalg._loading import load

_UNNAMED = contextlib.nullcontext()
_annotate: Callable[..., AbstractContextManager[object]] | None = None


def enable() -> None:
    """Called when CUDA starts, so that a process that stays on the CPU never loads the package."""
    global _annotate
    with contextlib.suppress(ImportError):
        _annotate = load("nvtx").annotate


def stage(name: str) -> AbstractContextManager[object]:
    return _UNNAMED if _annotate is None else _annotate(name, domain="gpu_linalg")
