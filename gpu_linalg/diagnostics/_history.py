"""What the process remembers of its calls: the last thousand, the totals, and open captures."""

import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from gpu_linalg.diagnostics._record import Record, finished
from gpu_linalg.diagnostics._summary import Row, Summary

_MOST_NOTES = 32


@dataclass(slots=True)
class Counts:
    calls: int = 0
    elapsed: float = 0.0
    bytes_in: int = 0
    bytes_out: int = 0

    def clear(self) -> None:
        self.calls, self.elapsed, self.bytes_in, self.bytes_out = 0, 0.0, 0, 0


@dataclass(slots=True)
class Capture:
    records: list[Record]
    open: bool = True  # a task started inside the block keeps its context after the block has ended


# Re-entrant, because a signal handler or a finaliser may call the library while it is held.
lock = threading.RLock()
latest: deque[tuple[Record, float]] = deque(maxlen=1000)
captures: ContextVar[tuple[Capture, ...]] = ContextVar("gpu_linalg_captures", default=())
_tallies: dict[tuple[str, str, str, bool], Counts] = {}
_resident = Counts()
_notes: dict[str, None] = {}


def tally_for(record: Record) -> Counts:
    key = (record.op, record.route, record.reason, record.simulated)
    return _tallies.get(key) or _tallies.setdefault(key, Counts())


def count_transfer(bytes_in: int, bytes_out: int, elapsed: float) -> None:
    with lock:
        _resident.bytes_in += bytes_in
        _resident.bytes_out += bytes_out
        _resident.elapsed += elapsed


def note(message: str) -> None:
    if len(_notes) < _MOST_NOTES:
        _notes[message] = None


def note_unless_known(message: str) -> None:
    """After "the driver did not load: X", a call's "no usable GPU (X)" adds nothing."""
    if not any((known.partition(": ")[2] or known) in message for known in _notes.copy()):
        note(message)


@contextmanager
def capture() -> Iterator[list[Record]]:
    """Collect the records of the calls that this thread or task makes inside a `with` block.

    Blocks may nest. To include another thread's calls, run them through `contextvars.copy_context().run`.

    Yields
    ------
    list of Record
        It grows with each call, those that raise included, until the block ends.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> with gl.diagnostics.capture() as records:
    ...     _ = gl.gram(np.ones((10, 2)))
    >>> [(record.op, record.route, record.reason) for record in records]
    [('xtwx', 'cpu', 'below_threshold')]
    """
    this = Capture([])
    captures.set((*captures.get(), this))
    try:
        yield this.records
    finally:
        this.open = False
        # Not a token reset: generators may leave their blocks out of order, or in another context.
        captures.set(tuple(other for other in captures.get() if other.open))


def recent() -> list[Record]:
    """The records of the last thousand calls in this process, from all threads.

    Returns
    -------
    list of Record
        The oldest first.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> _ = gl.matmul(np.ones((4, 3)), np.ones((3, 2)))
    >>> gl.diagnostics.recent()[-1].shape
    ((4, 3), (3, 2))
    """
    with lock:
        calls = latest.copy()
    return [finished(record, elapsed) for record, elapsed in calls]


def summary() -> Summary:
    """The totals of every call in this process, by operation, route and reason.

    Returns
    -------
    Summary
        A snapshot, which prints as a table.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> before = gl.diagnostics.summary()
    >>> _ = gl.gram(np.ones((10, 2)))
    >>> gl.diagnostics.summary().calls - before.calls
    1
    """
    with lock:
        rows = [
            Row(*key, tally.calls, tally.elapsed, tally.bytes_in, tally.bytes_out)
            for key, tally in _tallies.copy().items()
            if tally.calls
        ]
        return Summary(
            rows=tuple(sorted(rows, key=lambda row: -row.elapsed)),
            resident_bytes_in=_resident.bytes_in,
            resident_bytes_out=_resident.bytes_out,
            resident_elapsed=_resident.elapsed,
            notes=tuple(_notes),
        )


def forget() -> None:
    """Start afresh, as a forked child does. Tallies are cleared in place, since emitters hold on to them."""
    global lock
    lock = threading.RLock()
    latest.clear()
    _notes.clear()
    for tally in (*_tallies.values(), _resident):
        tally.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget)
