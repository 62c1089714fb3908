"""The data behind a resident array: a host array, and copies of its rows on the devices."""

import bisect
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpu_linalg._backends.device.array import dense, device_type, is_column_major
from gpu_linalg._backends.device.protocol import Stream
from gpu_linalg._backends.device.staging import Lane, Move, Transfer
from gpu_linalg._backends.errors import DeviceError, DeviceFault, OutOfDeviceMemory
from gpu_linalg._memory.gpu import Gpu, Worker
from gpu_linalg._memory.layout import split
from gpu_linalg._memory.parallel import run_all
from gpu_linalg._memory.shard import Export, Shard
from gpu_linalg._memory.tally import Tally
from gpu_linalg.policy import Policy

_RESERVE_BYTES = 512 << 20


class Store:
    replicated = False  # whether each worker holds all the rows, instead of a share

    def __init__(self, array: NDArray[Any], *, owned: bool, on_close: Callable[[], None] | None = None) -> None:
        self.array = array
        self.owned = owned
        self.closed = False
        self.blank = False  # all zeros, which need no upload
        self.spoiled = False  # by a call that began to overwrite it and failed
        self.fixed = False  # on its devices: it has been an `out`, or its memory is another library's
        self.lent = False  # to another library, now or earlier
        self.shards: list[Shard] = []
        self.dtype = device_type(array.dtype)  # on the devices
        self.placeable = array.ndim > 0 and array.size > 0 and (array.dtype.kind in "biu" or array.dtype.char in "dfe")
        self._placed_for: Sequence[Worker] = ()
        self._reserve = 0  # what a call that evicted it needed on a card
        self._closings_seen: int | None = None  # set while some rows have found no room
        self._limit_seen = 0  # that they found none under
        self._lock = threading.RLock()
        self._release = weakref.finalize(self, _release, self.shards, on_close)
        self._release.atexit = False  # the driver may be gone by then
        _STORES.add(weakref.ref(self, _STORES.discard))

    @property
    def row_bytes(self) -> int:
        return self.array.size // len(self.array) * self.dtype.itemsize

    @property
    def signature(self) -> tuple[Any, ...]:
        return tuple([(shard.worker, shard.start, shard.stop, shard.current) for shard in self.shards])

    @property
    def exported(self) -> bool:
        return any(shard.exported for shard in self.shards[:])

    @property
    def evictable(self) -> bool:
        """Whether its devices hold nothing that the host lacks, or that another library uses."""
        return not (self.fixed or self.exported or self.bytes_to_fetch())

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self.array = np.broadcast_to(np.zeros((), self.array.dtype), self.array.shape)
            self._release()

    def bytes_to_upload(self, workers: Sequence[Worker]) -> int:
        """What a call on these workers has to send. A first placement is free: the array is declared reused."""
        if not workers or workers != self._placed_for:
            return 0
        there = sum([s.stop - s.start for s in self.shards if s.current != "host" and s.worker in workers])
        return (len(self.array) - there) * self.row_bytes

    def limit_has_risen(self, workers: Sequence[Worker], policy: Policy) -> bool:
        """Since some rows found no room."""
        return self._closings_seen is not None and _limit(workers, policy) > self._limit_seen

    def bytes_to_fetch(self) -> int:
        return sum([shard.buffer.nbytes for shard in self.shards[:] if shard.current == "device"])

    def bytes_on(self, gpu: Gpu) -> int:
        """What it takes of the card's memory limit."""
        return sum([s.buffer.nbytes for s in self.shards[:] if s.worker.gpu is gpu and s.buffer.keeper is None])

    def shard_with(self, worker: Worker, start: int, stop: int) -> Shard | None:
        for shard in self.shards:
            if shard.worker is worker and shard.start <= start and stop <= shard.stop:
                return shard
        return None

    def gaps(self, workers: Sequence[Worker]) -> list[tuple[int, int]]:
        """The rows that are on no device."""
        return _between(self.shards, len(self.array))

    def place(self, workers: Sequence[Worker], policy: Policy, tally: Tally, *, upload: bool = True) -> None:
        """Give rows that are on no device to the workers, as far as they fit, and bring their copies up to date."""
        with self._lock:
            if self.spoiled:
                self._check_readable()
            faults = len(tally.faults)
            roomier = self._closings_seen is not None and (
                (self._closings_seen != _closings(workers) and not policy.deterministic)
                or self.limit_has_risen(workers, policy)
            )
            if (roomier or workers != self._placed_for) and not self.closed:
                self._drop([s for s in self.shards if not s.worker.gpu.usable and s.current != "device"])
                for start, stop in self.gaps(workers):
                    self._allocate(start, stop, workers, policy, tally)
                self._placed_for, self._closings_seen = workers, _closings(workers) if self.gaps(workers) else None
                self._limit_seen = _limit(workers, policy)
            if upload and (stale := [s for s in self.shards if s.current == "host" and s.worker in workers]):
                self._upload(stale, tally)
            if len(tally.faults) > faults:  # a shortage may pass, so the next call tries those rows again
                self._placed_for = ()

    def evict(self, gpu: Gpu, reserve: int, *, overwritten: bool) -> None:
        """Take its rows off a card. Its next placement leaves `reserve` bytes, so that this happens once."""
        with self._lock:
            if self.evictable or (overwritten and not self.exported):
                self._drop([shard for shard in self.shards if shard.worker.gpu is gpu and shard.current != "device"])
                self._reserve, self._placed_for = max(self._reserve, reserve), ()

    def lend(self, shard: Shard, tally: Tally) -> Export | None:
        """Bring a shard up to date, and keep it in place for another library. None if it is gone."""
        with self._lock:
            self._check_readable()
            self.lent = True
            if shard.current == "host" and not shard.released:
                self._upload([shard], tally)
            if shard.released:
                return None
            if self.owned:  # the other library may write to it
                self.blank, shard.current = False, "device"
            return shard.lend()

    def fetch(self, tally: Tally) -> None:
        """Bring the host array up to date."""
        with self._lock:
            self._check_readable()
            for shard in [shard for shard in self.shards if shard.current == "device"]:
                gpu = shard.worker.gpu
                if gpu.inherited:
                    raise DeviceError("this result is on a GPU of the parent process; read it before forking")
                if (fault := self._download(shard)) is not None:
                    tally.note_fault(gpu, fault)
                    gpu.loss_raised = not gpu.usable
                    raise DeviceError(f"this result exists only on GPU {shard.worker.ordinal}, which failed: {fault}")
                tally.bytes_out += shard.buffer.nbytes

    def begin_overwrite(self) -> None:
        """From now on the host array counts, until a worker claims its shard with a new result."""
        self.blank, self.spoiled, self.fixed = False, False, True
        for shard in self.shards:
            shard.current = "host"
            if shard.worker.gpu.failure is not None:  # only a lost result kept these rows from moving
                self._placed_for = ()

    def take_over(self, other: "Store") -> None:
        """The values and the device memory of a store of the same shape, which is left with none."""
        with self._lock:
            self._check_readable()
            self.begin_overwrite()
            kept = [shard for shard in other.shards if shard.current == "device"]
            for start, stop in _between(kept, len(self.array)):
                self.array[start:stop] = other.array[start:stop]
            self._drop(self.shards[:])
            while other.shards:
                self.shards.append(other.shards.pop(0))
            self._placed_for, self._closings_seen = () if self.gaps(()) else other._placed_for, None

    def spoil(self) -> None:
        """Its old values are gone, and the host array may hold still older ones."""
        self.begin_overwrite()
        self.spoiled = bool(self.shards)

    def _check_readable(self) -> None:
        if self.closed:
            raise ValueError("a resident array was closed while another thread was using it")
        if self.spoiled:
            raise DeviceError("this resident array has no values: the last call that had it as `out` did not finish")

    def _upload(self, shards: list[Shard], tally: Tally) -> None:
        faults = run_all(lambda shard, _: self._try_move(Lane.upload, shard), shards)
        tally.bytes_in += 0 if self.blank else sum(s.buffer.nbytes for s in shards if s.current != "host")
        self._drop([shard for shard in shards if shard.current == "host"])
        for shard, fault in zip(shards, faults, strict=True):
            if fault is not None:
                tally.note_fault(shard.worker.gpu, fault)

    def _download(self, shard: Shard) -> DeviceFault | None:
        fault = self._try_move(Lane.download, shard)
        return self._try_move(Lane.download, shard) if isinstance(fault, OutOfDeviceMemory) else fault

    def _allocate(self, start: int, stop: int, workers: Sequence[Worker], policy: Policy, tally: Tally) -> None:
        capacities = [self._capacity(worker, workers, policy, tally) for worker in workers]
        lengths = split(stop - start, [worker.gpu.speed for worker in workers], capacities)
        for worker, rows in zip(workers, lengths, strict=True):
            if rows:
                self._add_shard(worker, start, rows, policy, tally)
            start += rows

    def _add_shard(self, worker: Worker, start: int, rows: int, policy: Policy, tally: Tally) -> None:
        try:
            with worker:
                buffer = worker.allocate(rows * self.row_bytes, policy)
                array = dense(buffer.address, (rows, *self.array.shape[1:]), is_column_major(self.array), self.dtype)
                bisect.insort(self.shards, Shard(worker, start, start + rows, buffer, array), key=lambda s: s.start)
        except DeviceFault as fault:
            tally.note_fault(worker.gpu, fault)

    def _capacity(self, worker: Worker, workers: Sequence[Worker], policy: Policy, tally: Tally) -> int:
        gpu = worker.gpu
        try:
            with worker:  # opens it, which takes memory too
                room = gpu.free_room(policy)
        except DeviceFault as fault:
            tally.note_fault(gpu, fault)
            return 0
        room -= max(stripe_reserve(gpu, policy), self._reserve, *gpu.reservations.copy().values())
        return max(0, room) // gpu.count_in(workers) // self.row_bytes

    def _try_move(self, move: Move, shard: Shard) -> DeviceFault | None:
        shared = self.owned and shard.exported  # asked first: the other library may write, and go, during the move
        try:
            with shard.worker as queues:
                self._move(move, shard, queues.compute)
        except DeviceFault as fault:
            return fault.with_traceback(None)  # which would tie this store into a reference cycle
        shard.current = "device" if shared else "both"
        return None

    def _move(self, move: Move, shard: Shard, stream: Stream) -> None:
        worker = shard.worker
        worker.busy = True
        if self.blank:
            stream.zero(shard.buffer.address, shard.buffer.nbytes)
            return
        transfer = Transfer()
        try:
            rows = self.array[shard.start : shard.stop]
            worker.gpu.stager.submit(transfer, move, worker.lane, stream, shard.array, rows)
            transfer.wait()
        except BaseException:
            transfer.abandon()
            with suppress(DeviceFault):  # a copy cut off from its event could land in a buffer that is in use again
                stream.synchronize()
            raise

    def _drop(self, shards: list[Shard]) -> None:
        for shard in shards:
            self.shards.remove(shard)
            shard.release()


def stripe_reserve(gpu: Gpu, policy: Policy) -> int:
    """What resident arrays leave of a card's limit."""
    return min(_RESERVE_BYTES, gpu.limit(policy) // 4)


def results_on(gpu: Gpu) -> list[tuple[Store, Shard]]:
    """The rows whose values are on this card alone."""
    shards = [(store, shard) for store in live_stores() for shard in store.shards[:]]
    return [(store, shard) for store, shard in shards if shard.worker.gpu is gpu and shard.current == "device"]


def rescue_results(gpu: Gpu) -> None:
    """Copy them to the host. One that is lost raises when it is read."""
    for store, shard in results_on(gpu):
        with store._lock:
            if shard in store.shards and shard.current == "device":
                store._download(shard)


def live_stores() -> list[Store]:
    return [store for reference in _STORES.copy() if (store := reference()) is not None]


def _between(shards: list[Shard], rows: int) -> list[tuple[int, int]]:
    starts, stops = [0, *(shard.stop for shard in shards)], [*(shard.start for shard in shards), rows]
    return [(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]


def _closings(workers: Sequence[Worker]) -> int:
    return sum([worker.gpu.closings for worker in workers])


def _limit(workers: Sequence[Worker], policy: Policy) -> int:
    return sum([worker.gpu.limit(policy) for worker in workers])


def _release(shards: list[Shard], on_close: Callable[[], None] | None) -> None:
    while shards:
        shard = shards.pop()
        shard.worker.gpu.closings += 1
        shard.release()
    if on_close is not None:
        on_close()


def _renew_locks() -> None:
    for store in live_stores():
        store._lock = threading.RLock()


# A `WeakSet` cannot be read while another thread adds to it.
_STORES: set[weakref.ref[Store]] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
