"""Loading one of NVIDIA's libraries."""

from collections.abc import Callable

from gpu_linalg._signals import reraise_if_from_handler
from gpu_linalg.diagnostics._emit import event
from gpu_linalg.policy import get_policy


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
