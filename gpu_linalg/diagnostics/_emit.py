"""Hands each record and event to whoever listens: the history, captures, the standard logger and the log."""

import logging
import warnings
from contextvars import ContextVar
from logging import DEBUG
from typing import Any, NamedTuple

from gpu_linalg._caller import caller
from gpu_linalg.diagnostics import _history, _log_file
from gpu_linalg.diagnostics._describe import headline
from gpu_linalg.diagnostics._log_format import Origin, call_line, call_members, event_line, here_and_now
from gpu_linalg.diagnostics._record import Record, finished
from gpu_linalg.diagnostics._text import duration, printable

_logger = logging.getLogger("gpu_linalg")
_logger.addHandler(logging.NullHandler())


class Notice(NamedTuple):
    """The arguments of an `event`."""

    kind: str
    message: str
    warn: bool
    fields: dict[str, Any]


Held = list[tuple[Record | Notice, Origin]]

# While this is set, records and events go there and nowhere else: they are another thread's or process's to emit.
outbox: ContextVar[Held | None] = ContextVar("gpu_linalg_outbox", default=None)

# Bound once: `emit` is a large part of a tiny call's overhead.
_remember = _history.latest.append
_open_captures = _history.captures.get
_open_outbox = outbox.get
_logs = _logger.isEnabledFor


class Emitter:
    """Emits one record, any number of times. The record's own `elapsed` is ignored."""

    __slots__ = ("_log", "_members", "_moved", "_origin", "_tally", "record")

    def __init__(self, record: Record, log: str, origin: Origin | None = None) -> None:
        self.record = record
        self._origin = origin
        self._log = None if log == "off" else log
        self._tally = _history.tally_for(record)
        self._moved = bool(record.bytes_in or record.bytes_out)
        self._members: bytes | None = None
        if record.machine is not None and record.machine.note:
            _history.note_unless_known(record.machine.note)

    def emit(self, elapsed: float) -> None:
        record, tally = self.record, self._tally
        if (held := _open_outbox()) is not None:
            held.append((finished(record, elapsed), here_and_now()))
            return
        with _history.lock:
            _remember((record, elapsed))
            tally.calls += 1
            tally.elapsed += elapsed
            if self._moved:
                tally.bytes_in += record.bytes_in
                tally.bytes_out += record.bytes_out
        for capture in _open_captures():
            if capture.open:
                capture.records.append(finished(record, elapsed))
        if self._log is not None:
            if self._members is None:
                self._members = call_members(record)
            file, line, _ = caller(2)
            _log_file.write(self._log, call_line(self._members, elapsed, file, line, self._origin))
        if _logs(DEBUG):
            _logger.debug(
                "%s in %s. %s",
                printable(headline(record)),
                duration(elapsed),
                record.detail,
                extra={"record": finished(record, elapsed)},
                stacklevel=caller()[2],
            )


def event(
    kind: str, message: str, *, log: str, warn: bool = False, origin: Origin | None = None, **fields: Any
) -> None:
    """Report something that is not a call. With `warn`, this raises if warnings are errors."""
    if (held := _open_outbox()) is not None:
        held.append((Notice(kind, message, warn, fields), here_and_now()))
        return
    transfer = kind in ("upload", "download")
    if transfer:
        moved = int(fields.get("bytes", 0))
        bytes_in, bytes_out = (moved, 0) if kind == "upload" else (0, moved)
        _history.count_transfer(bytes_in, bytes_out, float(fields.get("elapsed", 0.0)))
    elif kind.startswith("device_") or (kind == "library" and not fields.get("loaded")):
        _history.note(message)
    file, line, level = caller()
    if log != "off":
        _log_file.write(log, event_line(kind, message, fields, file, line, origin))
    text = printable(" ".join(message.split()))
    severity = logging.WARNING if warn else DEBUG if transfer else logging.INFO
    _logger.log(severity, "%s", text, extra={"event": {"kind": kind, **fields}}, stacklevel=level)
    if warn:
        warnings.warn(text, RuntimeWarning, stacklevel=level)
