"""The lines of a log: one JSON object each, in ASCII."""

import json
import math
import os
import time
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from gpu_linalg._loading import load
from gpu_linalg._signals import reraise_if_from_handler
from gpu_linalg.diagnostics._record import Record

VERSION = 1

_encode = json.JSONEncoder(
    separators=(",", ":"),
    allow_nan=False,
    default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value),
).encode


def _identify_process() -> None:
    global _process
    # Containers reuse process numbers, so a random tag tells one run from another.
    _process = f'"pid":{os.getpid()},"run":"{os.urandom(4).hex()}","imported":{time.time():.3f}'.encode()


_process = b""
_identify_process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_identify_process)


class Origin(NamedTuple):
    """Where and when a line's call or event ended, if another process writes the line later."""

    process: bytes
    time: float


def here_and_now() -> Origin:
    return Origin(_process, time.time())


def _finite(value: object) -> object:
    """JSON has no infinity: spell it as a string that `float` reads back."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return value


def _members(fields: dict[str, object]) -> bytes:
    try:
        text = _encode(fields)
    except ValueError as error:
        reraise_if_from_handler(error)
        text = _encode(_finite(fields))
    return text[1:-1].encode()


@lru_cache(maxsize=256)
def _quoted(file: str) -> bytes:
    return _encode(file).encode()


@cache
def _number_encoder() -> Callable[[float], bytes]:
    """Python's own formatting of the two times would be a tenth of a tiny call."""
    encode: Callable[[float], bytes] = load("msgspec.json").encode
    return encode


def call_members(record: Record) -> bytes:
    """The part of a call's line that stays the same when the call is repeated."""
    fields: dict[str, object] = dict(vars(record), detail=record.detail)
    del fields["elapsed"]
    fields["work"] = record.work and record.work._asdict()
    fields["machine"] = record.machine and record.machine._asdict()
    return _members(fields)


def call_line(members: bytes, elapsed: float, file: str, line: int, origin: Origin | None = None) -> bytes:
    process, ended = origin or (_process, time.time())
    digits = _number_encoder()
    return b'{"version":%d,"kind":"call","time":%b,%b,"file":%b,"line":%d,"elapsed":%b,%b}\n' % (
        VERSION,
        digits(ended),
        process,
        _quoted(file),
        line,
        digits(float(elapsed)),
        members,
    )


def event_line(
    kind: str, message: str, fields: Mapping[str, object], file: str, line: int, origin: Origin | None = None
) -> bytes:
    process, ended = origin or (_process, time.time())
    head: dict[str, object] = {"version": VERSION, "kind": kind, "time": round(ended, 6)}
    rest: dict[str, object] = {"file": file, "line": line, "message": message}
    taken = {*head, *rest, "pid", "run", "imported"}
    # A library's own `version` must not hide that of the format, so it becomes `library_version`.
    rest |= {f"{kind}_{name}" if name in taken else name: value for name, value in fields.items()}
    return b"{%b,%b,%b}\n" % (_members(head), process, _members(rest))
