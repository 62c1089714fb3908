"""The chunks that this process keeps resident. They live outside Dask's store, which would copy and spill them."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from distributed import Worker, WorkerPlugin

from gpu_linalg._arrays.declaring import resident
from gpu_linalg._arrays.resident import Resident


class Claim(NamedTuple):
    owner: str  # names one `gpu_linalg.dask.Resident`
    key: str  # the repr of the chunk's key in Dask


# By worker as well, since several may share a process.
_held: dict[tuple[str, str], dict[str, Resident]] = {}
# A task that was cancelled too late may still be uploading when its owner closes.
_closed: deque[str] = deque(maxlen=1024)
# Re-entrant, since the collector may close an owner at any point.
_lock = threading.RLock()


def held_form(worker: str, claim: Claim, chunk: Any, *, may_place: bool) -> Any:
    """The chunk's resident handle, or the chunk itself if it has none."""
    handle = _held.get((worker, claim.key), {}).get(claim.owner)
    if handle is not None:
        return handle
    if not may_place or not isinstance(chunk, np.ndarray):
        return chunk
    # A view, so that the array that Dask and the user see keeps its flags.
    fresh = resident(chunk.view())
    with _lock:
        if claim.owner not in _closed:
            handle = _held.setdefault((worker, claim.key), {}).setdefault(claim.owner, fresh)
    if handle is not fresh:
        fresh.close()
    return chunk if handle is None else handle


def release(owner: str) -> None:
    handles = []
    with _lock:
        _closed.append(owner)
        for place, by_owner in _held.copy().items():
            if owner in by_owner:
                handles.append(by_owner.pop(owner))
            if not by_owner:
                _held.pop(place, None)
    _close(handles)


async def release_on_worker(owner: str) -> None:
    """Freeing may wait for a device, which the worker's event loop must not."""
    await asyncio.to_thread(release, owner)


class FollowChunks(WorkerPlugin):
    """Frees a chunk's device memory when Dask takes the chunk off the worker, as it does when a client is gone."""

    name = "gpu-linalg-follow-chunks"
    idempotent = True

    def setup(self, worker: Worker) -> None:
        self._worker = worker

    def transition(self, key: Hashable, start: str, finish: str, **details: Any) -> None:
        if finish in ("released", "forgotten"):
            with _lock:
                by_owner = _held.pop((self._worker.address, repr(key)), None)
            if by_owner:
                asyncio.get_running_loop().run_in_executor(None, _close, list(by_owner.values()))


def _close(handles: list[Resident]) -> None:
    for handle in handles:
        handle.close()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
