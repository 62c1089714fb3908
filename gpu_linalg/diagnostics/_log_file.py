"""Appends lines to a log that threads and processes share. Nothing here may fail a computation."""

import contextlib
import errno
import functools
import logging
import os
import stat
import sys
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from gpu_linalg._caller import caller
from gpu_linalg._loading import sheltered
from gpu_linalg._signals import reraise_if_from_handler

_MOST_OPEN = 8
_RECHECK_SECONDS = 0.001  # how stale the check for a removed or rotated file may be
_RETRY_SECONDS = 1.0
# Without O_NONBLOCK, opening a named pipe that nobody reads would hang.
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


def _ends_mid_line(path: str) -> int:
    """The file's size if its last line is unfinished, else 0."""
    with Path(path).open("rb") as file:
        if file.seek(0, os.SEEK_END) == 0:
            return 0
        file.seek(-1, os.SEEK_END)
        return 0 if file.read(1) == b"\n" else file.tell()


def _finish_last_line(path: str, descriptor: int) -> None:
    """End a line that a killed writer left, so that it does not swallow the next one."""
    if size := _ends_mid_line(path):
        # A line that another process is writing at this moment looks the same, but not for long.
        # The wait varies, so that processes started together do not each add a line break.
        time.sleep(0.01 + os.urandom(1)[0] / 5000)
        if _ends_mid_line(path) == size:
            os.write(descriptor, b"\n")


def _identity_of(file: str | int) -> tuple[int, int] | None:
    try:
        status = os.stat(file)  # noqa: PTH116 (a Path costs more than the system call)
    except OSError as error:
        reraise_if_from_handler(error)
        return None
    return status.st_dev, status.st_ino


class _OpenFile:
    """Closed with its last reference, so never under a write that a signal handler has interrupted."""

    descriptor: int | None = None
    identity: tuple[int, int] | None = None

    def __init__(self, path: str) -> None:
        try:
            self.descriptor = descriptor = os.open(path, _FLAGS, 0o666)
        except FileNotFoundError:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            self.descriptor = descriptor = os.open(path, _FLAGS, 0o666)
        self.identity = _identity_of(descriptor)
        if sys.platform != "win32":
            os.set_blocking(descriptor, True)
        self._regular = stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._position = 0
        if self._regular:
            with contextlib.suppress(OSError):  # the file may be write-only
                _finish_last_line(path, descriptor)

    def write(self, line: bytes, thorough: bool) -> bool:
        """False if the program has closed the descriptor, as a daemon does. Its number may be another file's now."""
        descriptor = self.descriptor
        if descriptor is None:
            return False
        try:
            # `stat` doubles the cost of a line. Between thorough checks, it is enough to be where the last line ended.
            unmoved = not thorough and self._position and self._position == os.lseek(descriptor, 0, os.SEEK_CUR)
            if not unmoved and _identity_of(descriptor) != self.identity:
                return False
            self._position += len(line)  # unless another process has written too
            # One write in append mode is what keeps the lines of several processes whole.
            while line:
                line = line[os.write(descriptor, line) :]
            if not unmoved:
                self._position = os.lseek(descriptor, 0, os.SEEK_CUR) if self._regular else 0
        except OSError as error:
            if error.errno not in (errno.EBADF, errno.ESPIPE):
                raise
            return False  # the number is free, or is a pipe's, or the program has opened the log itself to read it
        return True

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit this module's names may be gone already.
        if not is_finalizing() and self.descriptor is not None and _identity_of(self.descriptor) == self.identity:
            with contextlib.suppress(OSError):
                os.close(self.descriptor)


class _LogFile:
    def __init__(self, path: str) -> None:
        self._path = path
        self._file: _OpenFile | None = None
        self._next_check = 0.0

    def append(self, line: bytes) -> None:
        now, file = time.monotonic(), self._file
        try:
            if thorough := now >= self._next_check:
                if file is None or _identity_of(self._path) != file.identity:
                    file = self._open()
                self._next_check = now + _RECHECK_SECONDS
            if file is not None and not file.write(line, thorough):
                file.descriptor = None
                self._open().write(line, thorough)
        except (OSError, ValueError) as error:
            reraise_if_from_handler(error)
            self._file, self._next_check = None, now + _RETRY_SECONDS
            raise

    def _open(self) -> _OpenFile:
        """Out of reach of signal handlers, whose exceptions would strand the descriptor."""
        file: _OpenFile = sheltered(functools.partial(_OpenFile, self._path))
        self._file = file
        return file


_lock = threading.RLock()
_files: dict[str, _LogFile] = {}
_complained: set[str] = set()


def write(log: str, line: bytes) -> None:
    """Append a line to `log`, which is "stderr" or a path."""
    try:
        with _lock:
            if log == "stderr":
                if sys.stderr is not None:
                    sys.stderr.write(line.decode())
                return
            file = _files.get(log)
            if file is None:
                if len(_files) >= _MOST_OPEN:
                    _files.pop(next(iter(_files.copy())), None)
                file = _files[log] = _LogFile(log)
            file.append(line)
    except (OSError, ValueError, RuntimeError) as error:  # the last two: a closed or re-entered stream
        reraise_if_from_handler(error)
        _complain(log, error)


def _complain(log: str, error: Exception) -> None:
    with _lock:
        if log in _complained:
            return
        _complained.add(log)
    cause = getattr(error, "strerror", None) or error
    message = f"gpu_linalg cannot write its log to {log!r} ({cause}); calls go on, unlogged"
    file, line, level = caller()
    with contextlib.suppress(OSError, ValueError, RuntimeError):  # stderr itself may be what is broken
        logging.getLogger("gpu_linalg").warning("%s", message, stacklevel=level)
        try:
            warnings.warn(message, RuntimeWarning, stacklevel=level)
        except RuntimeWarning as warning:  # warnings are errors, but the result is worth more than the log
            warnings.showwarning(warning, RuntimeWarning, file, line)


def _after_fork() -> None:
    # The descriptors stay: in append mode, parent and child can share them.
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
