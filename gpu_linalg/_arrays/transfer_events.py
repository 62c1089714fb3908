"""The log's event for a resident array's upload or download outside any call."""

from time import perf_counter
from typing import Any, Literal

from gpu_linalg._memory.fleet import current_fleet
from gpu_linalg.diagnostics._emit import event
from gpu_linalg.policy import get_policy


class Upload:
    """Made before it is decided on, since deciding may start CUDA."""

    def __init__(self) -> None:
        self._began, self._was_started = perf_counter(), current_fleet().started

    def report(self, handle: Any, nbytes: int) -> None:
        why = "" if self._was_started else "; its time includes the start of CUDA"
        report_transfer("upload", handle, nbytes, self._began, why)


def report_transfer(kind: Literal["upload", "download"], handle: Any, nbytes: int, began: float, why: str = "") -> None:
    if nbytes:
        message = f"{kind} of a resident array of shape {handle.shape}: {nbytes:,} bytes{why}"
        elapsed = perf_counter() - began
        event(
            kind,
            message,
            log=get_policy().log,
            bytes=nbytes,
            devices=handle.devices,
            shape=handle.shape,
            elapsed=elapsed,
        )
