"""Carries records and events from the worker that made them to the caller whose they are."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpu_linalg.diagnostics._emit import Emitter, Held, event, outbox
from gpu_linalg.diagnostics._record import Record, WorkerRecord


class Parcel(NamedTuple):
    worker: str
    entries: Held  # they keep the worker's process and times in the log, since it starts CUDA and works by itself


@contextmanager
def set_aside(worker: str) -> Iterator[Parcel]:
    """What this thread emits inside the block goes into the parcel, and is not counted or logged here."""
    parcel = Parcel(worker, [])
    token = outbox.set(parcel.entries)
    try:
        yield parcel
    finally:
        outbox.reset(token)


def take_in(parcels: Iterable[Parcel], log: str) -> None:
    """Emit the entries as if they were made here."""
    raised: list[RuntimeWarning] = []
    for worker, entries in parcels:
        for entry, origin in entries:
            if isinstance(entry, Record):
                Emitter(WorkerRecord(**{**vars(entry), "worker": worker}), log, origin).emit(entry.elapsed)
                continue
            fields = {**entry.fields, "worker": worker}
            try:
                event(entry.kind, f"{worker}: {entry.message}", log=log, warn=entry.warn, origin=origin, **fields)
            except RuntimeWarning as warning:  # warnings are errors, but the later entries still count
                raised.append(warning)
    if raised:
        raise raised[0]
