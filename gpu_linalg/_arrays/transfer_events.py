"""The log's event for a resident array's upload or download outside any call."""

from time import perf_counter
from typing import Any, Literal

from gpu_linalg.diagnostics._emit import event
from gpu_linalg.policy import get_policy


def report_upload(handle: Any, nbytes: int, began: float, was_started: bool) -> None:
    report_transfer("upload", handle, nbytes, began, "" if was_started else "; its time includes the start of CUDA")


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
