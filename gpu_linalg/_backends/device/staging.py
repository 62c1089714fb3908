"""Transfers between NumPy arrays and a device, through small pinned buffers that several threads fill.

The driver copies pageable memory on one thread, at a fraction of the link's speed. Large copies that need no
conversion go to the native threads, if their library was built. The Python threads here make the rest.
"""

import bisect
import itertools
import math
import mmap
import queue
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_linalg._backends.device.array import ITEM_BYTES, DeviceArray, DType
from gpu_linalg._backends.device.native_staging import NativeCopy, NativeStager
from gpu_linalg._backends.device.pieces import Piece, bytes_of, in_device_order, pieces_of
from gpu_linalg._backends.device.protocol import Device, Event, Pinned, Stream
from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg._backends.nvtx_ranges import stage
from gpu_linalg._loading import sheltered, start_daemon

Move = Callable[["Lane", Stream, int, DType, NDArray[Any]], None]
Pairs = Sequence[tuple[DeviceArray, NDArray[Any]]]

# Waking a thread and handing it the GIL takes as long as copying this fraction of the least piece.
_WAKE_IN_PIECES = 0.25


class Lane:
    """Two pinned buffers, for one thread at a time: it fills one while the other is on the link."""

    def __init__(self, device: Device, *, alone: bool = False) -> None:
        """One that works `alone` never hands pieces to the card's threads."""
        self.alone = alone
        self._device = device
        self._slots: list[tuple[Pinned, Event]] = []
        self._inbox: Pinned | None = None

    def upload(self, stream: Stream, address: int, dtype: DType, piece: NDArray[Any]) -> None:
        buffer, in_flight = self._next_slot(piece.size, dtype)
        np.copyto(buffer.reshape(piece.shape), piece, casting="unsafe")
        stream.upload(address, buffer)
        stream.record(in_flight)

    def download(self, stream: Stream, address: int, dtype: DType, piece: NDArray[Any], early: bool = False) -> None:
        """`early` says that the device may still be computing it."""
        buffer, in_flight = self._next_slot(piece.size, dtype)
        stream.download(buffer, address)
        stream.record(in_flight)
        if early:  # the wait then hides the page faults and the cache misses
            piece.fill(0)
        in_flight.synchronize()
        with np.errstate(all="ignore"):  # a float32 sum may overflow float16
            np.copyto(piece, buffer.reshape(piece.shape))

    def download_early(self, stream: Stream, address: int, dtype: DType, piece: NDArray[Any]) -> None:
        self.download(stream, address, dtype, piece, early=True)

    def touch(self, stream: Stream, address: int, dtype: DType, piece: NDArray[Any]) -> None:
        """Take the page faults of a download that is still to come."""
        if piece.flags.c_contiguous:
            piece.reshape(-1)[:: mmap.PAGESIZE // piece.itemsize] = 0

    def inbox_for(self, arrays: Sequence[DeviceArray]) -> list[tuple[Pinned, NDArray[Any]]]:
        """Pinned memory for small gapless arrays, as bytes and in each one's form; nothing if they are not small.

        It is the same for every caller, so each waits for its downloads and reads them while it has the lane.
        """
        sizes, capacity = [-(-array.nbytes // ITEM_BYTES) * ITEM_BYTES for array in arrays], self._device.link.piece[0]
        if not arrays or sum(sizes) > capacity:
            return []
        if self._inbox is None:
            self._inbox = self._device.allocate_pinned(capacity)
        places = []
        for array, start in zip(arrays, itertools.accumulate(sizes, initial=0), strict=False):
            space = self._inbox[start : start + array.nbytes]
            strides = [stride * array.dtype.itemsize for stride in array.strides]
            places.append((space, np.ndarray(array.shape, array.dtype, space, 0, strides)))
        return places

    def _next_slot(self, size: int, dtype: DType) -> tuple[Pinned, Event]:
        while len(self._slots) < 2:
            event = self._device.create_event()
            self._slots.append((self._device.allocate_pinned(self._device.link.piece[1]), event))
        self._slots.reverse()
        buffer, in_flight = self._slots[0]
        in_flight.synchronize()
        return buffer[: size * dtype.itemsize].view(dtype), in_flight


class Transfer:
    """Pieces handed to the threads. An upload is done once queued on its stream, a download once in the array."""

    def __init__(self) -> None:
        # No lock: the threads would wait for it while a signal handler's call waits for them.
        self._changes: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._expected: list[None] = []  # an entry for each piece that is not done
        self._running: set[Lane] = set()
        self._stopped = False
        self._error: BaseException | None = None
        self.native_copies: list[NativeCopy] = []

    def wait(self) -> None:
        for copy in self.native_copies:
            copy.wait()
        while self._expected and not self._stopped:
            self._changes.get()
        if self._error is not None:
            raise self._error

    def abandon(self) -> None:
        """Skip the pieces not begun, and wait until no thread touches the array."""
        self._stopped = True
        while self.native_copies or self._running:
            try:
                if self.native_copies:
                    self.native_copies[-1].abandon()
                    del self.native_copies[-1]
                elif self._running:
                    self._changes.get()
            except BaseException:  # a second signal has to wait too
                continue

    def expect(self, pieces: int) -> None:
        self._expected += [None] * pieces

    def run(self, move: Move, idle_lanes: list[Lane], stream: Stream, piece: Piece) -> None:
        lane = idle_lanes.pop()
        self._running.add(lane)  # before it looks at the flag, which `abandon` sets before it looks here
        try:
            if not self._stopped:
                with stage(move.__name__):
                    move(lane, stream, *piece)
        except BaseException as error:  # raised again in the thread that waits
            self._error, self._stopped = error, True
        self._running.remove(lane)
        idle_lanes.append(lane)
        self._expected.pop()
        if not self._expected or self._stopped:
            self._changes.put(None)


class Stager:
    """One card's copying threads, started when the first large transfer arrives."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._wanted = min(2, device.link.threads)
        self._jobs: queue.SimpleQueue[tuple[Transfer, Move, Stream, Piece] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        # Pinning a lane's buffers takes milliseconds, so a thread takes the one used last, and not one of its own.
        self._idle_lanes: list[Lane] = []
        self._native = NativeStager(device)

    def allow(self, threads: int) -> None:
        """Its part of the cores under some choice of cards. Threads that have started stay, so the largest holds."""
        self._wanted = max(self._wanted, min(threads, self._device.link.threads))

    def submit(
        self,
        transfer: Transfer,
        move: Move,
        own: Lane,
        stream: Stream,
        array: DeviceArray,
        host: NDArray[Any],
        together: int = 0,
    ) -> None:
        """Move `host` to or from a gapless `array`, as part of `together` bytes that move at about the same time.

        Waking threads costs more than a small copy, which the caller makes through its `own` lane.
        """
        if self._went_native(transfer, move, own, stream, array, host, together):
            return
        host = in_device_order(host, array)
        link = self._device.link
        least, most = link.piece
        nbytes = array.nbytes
        if nbytes <= least:
            move(own, stream, array.address, array.dtype, host)
            return
        if own.alone or not self._has_threads():
            for piece in pieces_of(array.address, array.dtype, host, most // array.dtype.itemsize):
                move(own, stream, *piece)
            return
        # Each piece costs a hand-off of the GIL, so they are only as small as it takes to give every thread one.
        size = min(max(max(nbytes, together) // self._wanted, least), most)
        pieces = list(pieces_of(array.address, array.dtype, host, size // array.dtype.itemsize))
        self._hand_over(transfer, move, stream, pieces)

    def move(self, move: Move, own: Lane, stream: Stream, pairs: Pairs) -> None:
        """Move each pair and wait. If this raises, nothing is left running on the threads or on the stream."""
        transfer, together = None, _bytes_in(pairs)
        try:
            if together <= self._device.link.piece[0]:
                for array, host in pairs:
                    move(own, stream, array.address, array.dtype, in_device_order(host, array))
                return
            transfer = Transfer()
            left = [pair for pair in pairs if not self._went_native(transfer, move, own, stream, *pair, together)]
            kept, handed = self._divided(left, own)
            self._hand_over(transfer, move, stream, handed)
            for piece in kept:
                move(own, stream, *piece)
            transfer.wait()
        except BaseException:
            if transfer is not None:
                transfer.abandon()
            with suppress(DeviceFault):  # a copy cut off from its event could land in a buffer that is in use again
                stream.synchronize()
            raise

    def stop(self) -> None:
        self._native.stop()
        threads, self._threads = self._threads, []
        for _ in threads:
            self._jobs.put(None)
        for thread in threads:
            thread.join()

    def _went_native(
        self,
        transfer: Transfer,
        move: Move,
        own: Lane,
        stream: Stream,
        array: DeviceArray,
        host: NDArray[Any],
        together: int,
    ) -> bool:
        """Hand the copy to the native threads, if it is one for them."""
        link = self._device.link
        if own.alone or host.nbytes <= link.native_piece[0] or max(host.nbytes, together) <= link.piece[0]:
            return False
        if host.dtype != array.dtype or move is Lane.touch:
            return False
        host, download = in_device_order(host, array), move is not Lane.upload
        copy = self._native.prepare(
            stream, array.address, host, download=download, together=together, threads=self._wanted
        )
        if copy is not None:
            transfer.native_copies.append(copy)
            copy.start(host, stream)
        return copy is not None

    def _divided(self, pairs: Pairs, own: Lane) -> tuple[list[Piece], list[Piece]]:
        """The caller's pieces and the threads'. With t at work, the time is that of t wakings and 1/t of the bytes."""
        least, most = self._device.link.piece
        together, wake = _bytes_in(pairs), least * _WAKE_IN_PIECES
        lanes = min(math.isqrt(int(together / wake)), self._wanted) if together > least else 1
        size = min(together // lanes + least // 32, most)  # a little over, as pieces are whole rows
        pieces: list[Piece] = []
        for array, host in pairs:
            if host.size:
                ordered = np.atleast_1d(in_device_order(host, array))
                pieces += pieces_of(array.address, array.dtype, ordered, size // array.dtype.itemsize)
        if together <= least or own.alone or not self._has_threads():
            return pieces, []
        pieces.sort(key=bytes_of)
        count = bisect.bisect(list(itertools.accumulate(map(bytes_of, pieces))), size)
        return pieces[:count], pieces[count:]

    def _hand_over(self, transfer: Transfer, move: Move, stream: Stream, pieces: Sequence[Piece]) -> None:
        transfer.expect(len(pieces))
        for piece in pieces:
            self._jobs.put((transfer, move, stream, piece))

    def _has_threads(self) -> bool:
        if len(self._threads) < self._wanted:
            sheltered(self._start_threads)
        return bool(self._threads)

    def _start_threads(self) -> None:
        for _ in range(len(self._threads), self._wanted):
            if thread := start_daemon("gpu_linalg staging", self._serve):
                self._threads.append(thread)

    def _serve(self) -> None:
        self._idle_lanes.insert(0, Lane(self._device))
        with ExitStack() as stack, np.errstate(all="ignore"):
            with suppress(DeviceFault):  # each piece then fails too, and tells the thread that waits for it
                stack.enter_context(self._device.activate())
            while (job := self._jobs.get()) is not None:
                job[0].run(job[1], self._idle_lanes, *job[2:])
                del job  # an idle thread must not keep the caller's array alive


def _bytes_in(pairs: Pairs) -> int:
    return sum([host.size * array.dtype.itemsize for array, host in pairs])
