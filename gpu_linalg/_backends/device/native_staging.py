"""Staging by threads that stay in `native_staging.c`, and so never need the GIL. They copy bytes, and convert none."""

import ctypes
import functools
import threading
from contextlib import ExitStack, suppress
from ctypes import POINTER, c_bool, c_int, c_size_t, c_ssize_t, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_linalg._backends import native_files
from gpu_linalg._backends.device.protocol import Device, DriverCalls, Event, Pinned, Stream
from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg._backends.native_loading import open_built
from gpu_linalg._backends.nvtx_ranges import stage
from gpu_linalg._loading import once, sheltered, start_daemon

_SLOTS_PER_THREAD = 2
# NumPy's strided loops beat a `memcpy` for each run that is shorter, in bytes.
_SHORTEST_RUN = 64
_PIECE_ALIGNMENT = 4096
# A wait comes back to Python this often, so that signal handlers run.
_WAIT_MILLISECONDS = 10


class _Copy(ctypes.Structure):
    """`struct copy`."""

    _fields_ = (
        ("host", c_void_p),
        ("run", c_size_t),
        ("stride", c_ssize_t),
        ("device", c_uint64),
        ("nbytes", c_size_t),
        ("piece", c_size_t),
        ("stream", c_void_p),
        ("download", c_bool),
        ("past_cache", c_bool),
        ("error", c_int),
        ("running", c_int),
        ("taken", c_size_t),
        ("next", c_void_p),
    )


def open_library() -> ctypes.CDLL:
    """Raises `OSError` if it was not built, or not for this machine."""
    queue, copy = c_void_p, POINTER(_Copy)
    signatures = {
        "staging_open": (None, queue, c_void_p),
        "staging_serve": (None, queue, c_void_p, c_size_t),
        "staging_dismiss": (None, queue, c_int),
        "staging_submit": (None, queue, copy),
        "staging_wait": (c_bool, queue, copy, c_int),
        "staging_abandon": (None, queue, copy),
    }
    return open_built(native_files.STAGING, signatures)


@once
def native_library() -> ctypes.CDLL | None:
    try:
        return open_library()
    except OSError:  # `doctor` gives the cause
        return None


class _Queue:
    """`struct queue`, and what must stay allocated while it points there."""

    def __init__(self, library: ctypes.CDLL, calls: DriverCalls) -> None:
        self.library, self.check = library, calls.check
        self.memory = (c_uint64 * -(-c_size_t.in_dll(library, "staging_queue_bytes").value // 8))()
        # Held here, since a second signal can unwind a caller before it has abandoned its copies.
        self.in_use: dict[NativeCopy, tuple[NDArray[Any], Stream]] = {}
        library.staging_open(self.memory, (c_void_p * 4)(calls.upload, calls.download, calls.record, calls.synchronize))


class NativeCopy:
    """One array on its way. Whoever may have to abandon it takes hold of it before `start`."""

    def __init__(self, queue: _Queue, fields: _Copy) -> None:
        self._queue, self._fields = queue, fields

    def start(self, host: NDArray[Any], stream: Stream) -> None:
        queue = self._queue
        queue.in_use[self] = host, stream
        queue.library.staging_submit(queue.memory, self._fields)

    def wait(self) -> None:
        queue = self._queue
        with stage("download" if self._fields.download else "upload"):
            while not queue.library.staging_wait(queue.memory, self._fields, _WAIT_MILLISECONDS):
                pass
        queue.in_use.pop(self, None)
        queue.check(self._fields.error)

    def abandon(self) -> None:
        queue = self._queue
        queue.library.staging_abandon(queue.memory, self._fields)
        queue.in_use.pop(self, None)


class _Slot(NamedTuple):
    buffer: Pinned
    event: Event


class NativeStager:
    """One card's native threads, started when the first copy that suits them arrives."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._queue: _Queue | None = None
        self._unused: list[list[_Slot]] = []  # those of each thread that is yet to start
        self._threads: list[threading.Thread] = []

    def prepare(
        self, stream: Stream, address: int, host: NDArray[Any], *, download: bool, together: int, threads: int
    ) -> NativeCopy | None:
        """The copy between `host`, in C order, and a gapless array of its type. None if Python has to make it."""
        runs = _runs_of(host)
        if runs is None or (download and not host.flags.writeable) or (library := native_library()) is None:
            return None
        if len(self._threads) < threads:
            sheltered(functools.partial(self._start_threads, library, threads))
        if self._queue is None or not self._threads:
            return None
        least, most = self._device.link.native_piece
        share = max(host.nbytes, together) // (threads * _SLOTS_PER_THREAD)
        piece = min(max(share - share % _PIECE_ALIGNMENT, least), most)
        past_cache = _bypasses_cache(piece, most, download=download)
        fields = _Copy(host.ctypes.data, *runs, address, host.nbytes, piece, stream.address, download, past_cache)
        return NativeCopy(self._queue, fields)

    def stop(self) -> None:
        threads, self._threads = self._threads, []
        if self._queue is not None:
            self._queue.library.staging_dismiss(self._queue.memory, len(threads))
        for thread in threads:
            thread.join()

    def _start_threads(self, library: ctypes.CDLL, wanted: int) -> None:
        """A caller that is importing holds no lock, so two may be here at once. That only makes spare threads."""
        device = self._device
        with device.activate():
            fresh = self._queue or _Queue(library, device.driver_calls())
            queue = self._queue = self._queue or fresh
            if (missing := wanted - len(self._threads) - len(self._unused)) > 0:
                pinned = device.allocate_pinned(missing * _SLOTS_PER_THREAD * device.link.native_piece[1])
                for buffers in pinned.reshape(missing, _SLOTS_PER_THREAD, -1):
                    self._unused.append([_Slot(buffer, device.create_event()) for buffer in buffers])
        unused, self._unused = self._unused, []
        while unused:
            own = unused.pop()
            if not (thread := start_daemon("gpu_linalg staging", self._serve, queue, own)):
                self._unused += [own, *unused]
                return
            self._threads.append(thread)

    def _serve(self, queue: _Queue, slots: list[_Slot]) -> None:
        addresses = [address for buffer, event in slots for address in (buffer.ctypes.data, event.address)]
        with ExitStack() as stack, np.errstate(all="ignore"):  # a simulated device computes on the thread that waits
            with suppress(DeviceFault):  # each piece then fails too, and tells the thread that waits for it
                stack.enter_context(self._device.activate())
            queue.library.staging_serve(queue.memory, (c_void_p * len(addresses))(*addresses), len(slots))


def _bypasses_cache(piece: int, largest_piece: int, *, download: bool) -> bool:
    """Whether a copy in such pieces writes straight to memory.

    A card reads fastest from the shared cache, and slowest from a core's own, where small pieces would stay. A large
    download would leave the cache before anything read it.
    """
    return piece == largest_piece if download else piece < largest_piece // 2


def _runs_of(host: NDArray[Any]) -> tuple[int, int] | None:
    """The length of its gapless runs and the step between them, in bytes, if they are long and evenly spaced."""
    axes = [(size, stride) for size, stride in zip(host.shape, host.strides, strict=True) if size > 1]
    run = host.itemsize
    while axes and axes[-1][1] == run:
        run *= axes.pop()[0]
    step = span = axes[-1][1] if axes else run
    while axes and axes[-1][1] == span:
        span *= axes.pop()[0]
    return (run, step) if not axes and run >= _SHORTEST_RUN else None
