"""Reads logs one entry at a time, skipping what is damaged and saying so."""

import contextlib
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import msgspec

from gpu_linalg.diagnostics._log_entries import EVENT_KINDS, CallEntry, EventEntry
from gpu_linalg.diagnostics._log_format import VERSION
from gpu_linalg.diagnostics._log_lines import lines
from gpu_linalg.diagnostics._text import counted

# Not strict, so that "inf" is read as a number.
_decode_call = msgspec.json.Decoder(CallEntry, strict=False).decode
_decode_leading = json.JSONDecoder().raw_decode
_ENTRY_START = re.compile(r'(?=\{\s*"version"\s*:)')


class LogError(ValueError):
    """A log cannot be read at all."""


@dataclass
class _Skipped:
    count: int = 0
    first: str = ""


class LogReader:
    """Iterates over the calls and events of several logs; "-" is standard input."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = list({path if path == "-" else Path(path).resolve(): path for path in paths}.values())
        self.warnings: list[str] = []
        self._entries = 0
        self._skipped: dict[tuple[str, str], _Skipped] = {}

    def __iter__(self) -> Iterator[CallEntry | EventEntry]:
        for path in self.paths:
            try:
                with _opened(path) as file:
                    yield from self._read(path, file)
            except OSError as error:
                raise LogError(f"cannot read {path}: {error.strerror or error}") from error
        for (path, what), skipped in self._skipped.items():
            self.warnings.append(f"{path}: skipped {counted(skipped.count, 'line')} {what}, first at {skipped.first}")
        if self.warnings and not self._entries:
            raise LogError(f"found no gpu_linalg log lines (JSON Lines, plain or gzip): {self.warnings[0]}")

    def _read(self, path: str, file: io.BufferedReader) -> Iterator[CallEntry | EventEntry]:
        for number, line in enumerate(lines(file, lambda text: self.warnings.append(f"{path}: {text}")), 1):
            try:
                call = _decode_call(line)
            except (msgspec.DecodeError, ValueError, RecursionError):
                call = None
            if call is not None and call.version == VERSION and call.kind == "call":
                self._entries += 1
                yield call
            else:
                yield from self._read_slowly(path, number, line.decode(errors="replace"))

    def _read_slowly(self, path: str, number: int, line: str) -> Iterator[CallEntry | EventEntry]:
        """Events, and entries that share their line with something else: a cut-off one, or a progress bar."""
        line = line.strip(" \t\r\n\0\x1a\ufeff")
        whole = _leading_object(line)
        for piece in [line] if whole and line.count('"version"') == 1 else _ENTRY_START.split(line):
            fields = whole if piece is line else _leading_object(piece)
            if fields is not None and "version" in fields and "kind" in fields:
                if entry := self._entry(path, number, fields):
                    yield entry
            elif piece:
                cut = fields is None and (_ENTRY_START.match(piece) or '{"version":'.startswith(piece))
                self._skip(path, "cut off or damaged" if cut else "of other text", f"line {number}")

    def _entry(self, path: str, number: int, fields: dict[str, Any]) -> CallEntry | EventEntry | None:
        version, kind = fields["version"], fields["kind"]
        if isinstance(version, int) and version > VERSION:
            raise LogError(
                f"{path}, line {number}: the log has format version {version}, and this release reads version "
                f"{VERSION}; upgrade gpu-linalg"
            )
        entry: CallEntry | EventEntry | None = None
        try:
            if version != VERSION:
                raise ValueError(f"version {version!r}")
            if kind == "call":
                entry = msgspec.convert(fields, CallEntry, strict=False)
            elif kind in EVENT_KINDS:
                entry = msgspec.convert(fields, EventEntry, strict=False)
            else:
                self._skip(path, "of a kind that this release does not know", f"line {number} ({kind!r:.40})")
        except (msgspec.ValidationError, ValueError) as error:
            self._skip(path, "with a bad field", f"line {number} ({error})")
            return None
        self._entries += 1
        return entry

    def _skip(self, path: str, what: str, where: str) -> None:
        self._skipped.setdefault((path, what), _Skipped(first=where)).count += 1


def _leading_object(text: str) -> dict[str, Any] | None:
    if text.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            return cast(dict[str, Any], _decode_leading(text)[0])
    return None


def _opened(path: str) -> contextlib.AbstractContextManager[io.BufferedReader]:
    if path == "-":
        return contextlib.nullcontext(cast(io.BufferedReader, sys.stdin.buffer))
    return Path(path).open("rb")
