"""The data behind a resident array: a host array, and copies of its rows on the devices."""

import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gpu_linalg._backends.device.array import ITEM_BYTES, DType, dense, device_type, is_column_major, is_narrower
from gpu_linalg._backends.device.staging import Lane
from gpu_linalg._backends.errors import DeviceError, DeviceFault, OutOfDeviceMemory
from gpu_linalg._memory import spares
from gpu_linalg._memory.card_memory import CardMemory
from gpu_linalg._memory.gpu import Gpu, Worker
from gpu_linalg._memory.layout import Part, RowLayout, Span
from gpu_linalg._memory.parallel import run_all
from gpu_linalg._memory.room import VECTOR_BYTES, Occasion
from gpu_linalg._memory.row_sizes import RowSizes
from gpu_linalg._memory.shard import Current, Export, Shard
from gpu_linalg._memory.tally import Tally
from gpu_linalg.policy import Policy

# Zeros need no upload. A call that began to overwrite the array and failed leaves it spoiled.
Contents = Literal["zeros", "values", "spoiled", "closed"]


class Store:
    """Its state changes only in the transitions below, each of which ends by renewing its `layout` and `signature`."""

    replicated = False  # whether each worker holds all the rows, instead of a share
    layout: RowLayout
    signature: str
    source: "weakref.ref[Store] | None" = None  # of a result on the host: the array that its steps began with

    def __init__(
        self,
        array: NDArray[Any],
        *,
        owned: bool,
        contents: Contents = "values",
        dtype: DType | None = None,
        on_close: Callable[[], None] | None = None,
    ) -> None:
        """`dtype` is the type on the devices, where that is not to be the usual one."""
        usual = device_type(array.dtype)
        # Small integers keep their size, unless their devices turn out to have no kernel that widens them.
        self.narrowed = dtype is None and is_narrower(array.dtype, usual)
        self.array, self.owned = array, owned
        self.dtype = dtype or (array.dtype.newbyteorder("=") if self.narrowed else usual)
        convertible = dtype is not None or array.dtype.kind in "biu" or array.dtype.char in "dfe"
        self.placeable = array.ndim > 0 and array.size > 0 and convertible
        self._contents = contents
        self._pinned = False  # to its cards: it has been an `out`, or its memory is another library's
        self._lent = False  # another library has seen its device memory, which may therefore not move
        self._shards: list[Shard] = []
        self._leader: weakref.ref[Store] | None = None
        self._bundle: tuple[weakref.ref[Store], ...] = ()
        self._bundle_breadth = 0
        self._placed: Occasion | None = None
        self._refused: RowLayout | None = None  # a leader's layout, for which it had no room
        self._reserve = 0
        self.lock = threading.RLock()
        self._on_close = on_close
        self._release = weakref.finalize(self, _release, self._shards, on_close)
        self._release.atexit = False  # the driver may be gone by then
        self._description = f"{array.shape} {array.strides} {array.dtype.str} {self.dtype.str} {owned} {type(self)}"
        self.kind = array.shape, array.dtype, is_column_major(array)  # what the pool of temporaries sorts by
        self._changed()
        _STORES.add(weakref.ref(self, _STORES.discard))

    @property
    def shards(self) -> tuple[Shard, ...]:
        return tuple(self._shards)

    @property
    def rows(self) -> int:
        return len(self.array) if self.array.ndim else 0

    @property
    def row_bytes(self) -> int:
        return self.array.size // len(self.array) * self.dtype.itemsize

    @property
    def sizes(self) -> RowSizes:
        return RowSizes(self.rows, self.row_bytes)

    @property
    def breadth(self) -> int:
        """The bytes that a row counts as. The broadest array leads, and tells matrices from vectors."""
        if self._bundle or self.array.ndim < 2 or self.dtype.kind == "f":
            return self._bundle_breadth or self.row_bytes
        return self.row_bytes // self.dtype.itemsize * ITEM_BYTES  # its products are in floats

    @property
    def bundled(self) -> bool:
        return bool(self._bundle)

    @property
    def members(self) -> list["Store"]:
        """Those that are placed with it, itself among them."""
        return [store for reference in self._bundle if (store := reference()) is not None] or [self]

    @staticmethod
    def bundle(stores: Sequence["Store"]) -> None:
        """These new ones hold the columns of one matrix, however narrow, and are always given one layout."""
        references = tuple([weakref.ref(store) for store in stores])
        breadth = max(sum([store.row_bytes for store in stores]), VECTOR_BYTES + 1)
        for store in stores:
            store._bundle, store._bundle_breadth = references, breadth

    def span_of(self, start: int, stop: int) -> Span:
        """Where these rows lie along the array's first dimension."""
        return start, stop

    @property
    def closed(self) -> bool:
        return self._contents == "closed"

    @property
    def host(self) -> NDArray[Any]:
        array = self.array  # read first, since closing replaces it
        if self._contents == "closed":
            raise ValueError("this resident array is closed")
        return array

    @property
    def occasion(self) -> Occasion | None:
        return self._placed

    @property
    def reserve(self) -> int:
        """What a call that evicted it needed on a card."""
        return self._reserve

    @property
    def lent(self) -> bool:
        return self._lent

    @property
    def reusable(self) -> bool:
        """As another result, once its handles have gone."""
        return not self._lent and self._contents != "closed"

    @property
    def exported(self) -> bool:
        return any(shard.exported for shard in self.shards)

    @property
    def evictable(self) -> bool:
        """Whether its devices hold nothing that the host lacks, or that another library uses."""
        return not (self._pinned or self.exported or self.bytes_to_fetch())

    @property
    def leader(self) -> "Store":
        """The array whose layout it shares, while that is on the devices; otherwise itself."""
        leader = self._leader() if self._leader else None
        return leader if leader is not None and leader._shards else self

    def is_placed_for(self, workers: Sequence[Worker]) -> bool:
        return (placed := self._placed) is not None and placed.workers == workers

    def is_whole_on(self, workers: Sequence[Worker]) -> bool:
        return not self.layout.gaps

    def limit_has_risen(self, workers: Sequence[Worker], policy: Policy) -> bool:
        """Since some rows found no room."""
        placed = self._placed
        return (
            placed is not None
            and Occasion.of(workers, None, policy).limit > placed.limit
            and (self._refused is not None or not self.is_whole_on(workers))
        )

    def bytes_apart_from(self, leader: "Store") -> int:
        """What each call beside it has to send, if an earlier one found no room to follow it."""
        if self._placed is None or self._refused != leader.layout:
            return 0
        return self._bytes_outside([part for part in leader.layout.parts if self.shard_with(*part)])

    def bytes_to_upload(self, workers: Sequence[Worker]) -> int:
        """What a call on these workers has to send. A first placement is free: the array is declared reused."""
        if not self.is_placed_for(workers):
            return 0
        return self._bytes_outside([s.part for s in self.shards if s.current != "host" and s.worker in workers])

    def bytes_to_fetch(self) -> int:
        return sum([shard.buffer.nbytes for shard in self.shards if shard.current == "device"])

    def bytes_on(self, memory: CardMemory) -> int:
        """What it takes of the card's memory limit."""
        return sum([s.buffer.nbytes for s in self.shards if s.worker.gpu.memory is memory and s.buffer.keeper is None])

    def shard_with(self, worker: Worker, start: int, stop: int) -> Shard | None:
        for shard in self._shards[:]:
            if shard.worker is worker and shard.start <= start and stop <= shard.stop:
                return shard
        return None

    def results_on(self, gpu: Gpu) -> list[Shard]:
        """The rows whose values are on this card alone."""
        return [shard for shard in self.shards if shard.worker.gpu is gpu and shard.current == "device"]

    def overlaps(self, other: "Store") -> bool:
        """Device memory that it has lent may have come back as another array."""
        return other is self or (self._lent and any(own.overlaps(its) for own in self.shards for its in other.shards))

    def widen(self) -> None:
        """Devices are to hold it in the type that they compute in. It is on none yet. Needs the `lock`."""
        self.narrowed, self.dtype = False, device_type(self.array.dtype)
        self._description += " widened"
        self._changed()

    def leave_lost_cards(self) -> None:
        """Except for rows whose only values were there. Needs the `lock`."""
        self._drop([shard for shard in self.shards if not shard.worker.gpu.usable and shard.current != "device"])

    def move_to(self, layout: RowLayout, policy: Policy, tally: Tally) -> None:
        """Rows that change their worker go through the host, and wait for an `upload`. Needs the `lock`."""
        for shard in [shard for shard in self.shards if shard.part not in layout.parts]:
            if shard.current == "device":
                self.fetch(tally, (shard.start, shard.stop))
            self._drop([shard])
            shard.worker.free_pending()
        present = self.layout.parts
        for part in layout.parts:
            try:
                if part not in present:
                    part.worker.run(self._add_shard, part, policy)
            except DeviceFault as fault:
                tally.note_fault(part.worker.gpu, fault)

    def settle(self, occasion: Occasion | None, leader: "Store | None") -> None:
        """Its placement is over. Without an `occasion`, the next call tries again."""
        self._placed = occasion
        if occasion and occasion.offered:
            self._refused = None if self.layout == occasion.offered else occasion.offered
        self.follow(leader)
        self._changed()

    def follow(self, leader: "Store | None") -> None:
        """From now on, if it has that one's layout."""
        self._leader = weakref.ref(leader) if leader and self.layout == leader.layout else None

    def upload(self, workers: Sequence[Worker], tally: Tally) -> None:
        """Bring the workers' rows up to date."""
        with self.lock:
            self._check_readable()
            if stale := [shard for shard in self.shards if shard.current == "host" and shard.worker in workers]:
                self._upload(stale, tally)

    def presume_uploaded(self) -> None:
        """For stand-ins, which hold no memory."""
        self._mark(self.shards, "both")

    def fetch(self, tally: Tally, rows: Span | None = None) -> None:
        """Bring the host array up to date, or at least these rows of it."""
        with self.lock:
            self._check_readable()
            for shard in self.shards:
                if shard.current != "device" or (rows and not (rows[0] < shard.stop and shard.start < rows[1])):
                    continue
                gpu = shard.worker.gpu
                if gpu.inherited:
                    raise DeviceError("this result is on a GPU of the parent process; read it before forking")
                if (fault := self._download(shard)) is not None:
                    tally.note_fault(gpu, fault)
                    gpu.loss_raised = not gpu.usable
                    raise DeviceError(f"this result exists only on GPU {shard.worker.ordinal}, which failed: {fault}")
                tally.bytes_out += shard.buffer.nbytes

    def rescue_from(self, gpu: Gpu) -> None:
        """Copy its results there to the host. One that is lost raises when it is read."""
        if self.results_on(gpu):
            with self.lock:
                for shard in self.results_on(gpu):
                    self._download(shard)

    def evict(self, memory: CardMemory, reserve: int, *, overwritten: bool) -> None:
        """Take its rows off a card. Its next placement leaves `reserve` bytes, so that this happens once."""
        with self.lock:
            if self.evictable or (overwritten and not self.exported):
                self._reserve, self._placed = max(self._reserve, reserve), None
                self._drop([s for s in self.shards if s.worker.gpu.memory is memory and s.current != "device"])

    def adopt(self, shard: Shard) -> None:
        """Another library's device memory holds all its values."""
        self._pinned = self._lent = True
        self._shards.append(shard)
        self._mark([shard], "device")

    def lend(self, shard: Shard, tally: Tally) -> Export | None:
        """Bring a shard up to date, and keep it in place for another library. None if it is gone."""
        with self.lock:
            self._lent = True
            self.upload([shard.worker], tally)
            if shard not in self._shards:
                return None
            if self.owned:  # the other library may write to it
                self._contents = "values"
            self._mark([shard] if self.owned else [], "device")
            return shard.lend()

    def overwrite(self, kept: Collection[Shard] = ()) -> None:
        """A call's result is in the `kept` shards, and in the host array for all other rows."""
        with self.lock:
            if self.closed:
                return
            changed = self._contents != "values" or not self._pinned
            self._contents, self._pinned = "values", True
            for shard in self._shards:
                current: Current = "device" if shard in kept else "host"
                changed, shard.current = changed or shard.current != current, current
                if shard.worker.gpu.failure is not None:  # only a lost result kept these rows from moving
                    changed, self._placed = True, None
            if changed:
                self._changed()

    def spoil(self) -> None:
        """Its old values are gone, and the host array may hold still older ones."""
        with self.lock:
            self.overwrite()
            if self._shards:
                self._contents = "spoiled"
                self._changed()

    def take_over(self, other: "Store") -> None:
        """The values and the device memory of a store of the same shape, which is left with none."""
        with self.lock:
            self._check_readable()
            self.overwrite()
            kept = tuple([shard.part for shard in other.shards if shard.current == "device"])
            for start, stop in RowLayout(len(self.array), kept).gaps:
                self.array[start:stop] = other.array[start:stop]
            self._drop(self.shards)
            while other._shards:
                self._shards.append(other._shards.pop(0))
            self._placed, self._leader = None if self.layout.gaps else other._placed, other._leader
            self._changed()

    def exchange(self, other: "Store") -> None:
        """Swap everything with a result of the same shape and type, which no other thread has. Neither is lent."""
        with self.lock:
            self._check_open()
            # No call between these, so no signal either.
            self._shards[:], other._shards[:] = other._shards[:], self._shards[:]
            self.array, self.kind, other.array, other.kind = other.array, other.kind, self.array, self.kind
            self._description, other._description = other._description, self._description
            self._contents, other._contents = other._contents, self._contents
            self._pinned, other._pinned = other._pinned, self._pinned
            self._refused, other._refused = other._refused, self._refused
            self._leader, self._placed, other._leader, other._placed = other._leader, other._placed, None, self._placed
            self.signature, self.layout, other.signature, other.layout = other.signature, other.layout, "", self.layout
            other._changed()

    def close(self) -> None:
        with self.lock:
            try:
                self._contents = "closed"
                self._changed()
                self.array = np.broadcast_to(np.zeros((), self.array.dtype), self.array.shape)
                self._release()
            except BaseException:  # a signal handler's: a finaliser that has begun never runs again
                _release(self._shards, self._on_close)
                raise
            finally:
                self._changed()

    def _changed(self) -> None:
        """The signature is all that a plan depends on. It is text, whose hash Python keeps."""
        self.layout = RowLayout(self.rows, tuple([shard.part for shard in self.shards]))
        rows = [(shard.worker.number, shard.start, shard.stop, shard.current) for shard in self.shards]
        placed = self._placed and (self._placed.limit, [worker.number for worker in self._placed.workers])
        self.signature = f"{self._description} {self._contents} {self._pinned} {self._lent} {placed} {rows}"
        if self._refused is not None:
            self.signature += f" {[(worker.number, start, stop) for worker, start, stop in self._refused.parts]}"

    def _bytes_outside(self, parts: Iterable[Part]) -> int:
        sizes = self.sizes
        return sizes.between(0, sizes.rows) - sum([sizes.between(part.start, part.stop) for part in parts])

    def _host_rows(self, shard: Shard) -> NDArray[Any]:
        return self.array[slice(*self.span_of(shard.start, shard.stop))]

    def _mark(self, shards: Iterable[Shard], current: Current) -> None:
        for shard in shards:
            shard.current = current
        self._changed()

    def _check_open(self) -> None:
        if self._contents == "closed":
            raise ValueError("a resident array was closed while another thread was using it")

    def _check_readable(self) -> None:
        self._check_open()
        if self._contents == "spoiled":
            raise DeviceError("this resident array has no values: the last call that had it as `out` did not finish")

    def _add_shard(self, claimed: Worker, part: Part, policy: Policy) -> None:
        first, last = self.span_of(part.start, part.stop)
        # Ragged rows may have no entries, and a device has no empty allocation.
        buffer = claimed.allocate(max(1, self.sizes.between(part.start, part.stop)), policy)
        array = dense(buffer.address, (last - first, *self.array.shape[1:]), is_column_major(self.array), self.dtype)
        self._shards.insert(sum([shard.start <= part.start for shard in self._shards]), Shard(*part, buffer, array))
        self._changed()

    def _upload(self, shards: list[Shard], tally: Tally) -> None:
        zeros = self._contents == "zeros"
        faults = run_all(
            lambda shard, _: shard.transfer(Lane.upload, None if zeros else self._host_rows(shard)), shards
        )
        failed = {shard: fault for shard, fault in zip(shards, faults, strict=True) if fault is not None}
        for shard in shards:
            if shard not in failed:
                tally.bytes_in += 0 if zeros else shard.array.nbytes
                self._mark([shard], "device" if self.owned and shard.exported else "both")
        if failed:  # a shortage may pass, so the next call tries those rows again
            self._placed = None
            self._drop(failed)
        for shard, fault in failed.items():
            tally.note_fault(shard.worker.gpu, fault)

    def _download(self, shard: Shard) -> DeviceFault | None:
        shared = self.owned and shard.exported  # asked first: the other library may write, and go, during the move
        fault = shard.transfer(Lane.download, self._host_rows(shard))
        if isinstance(fault, OutOfDeviceMemory):
            fault = shard.transfer(Lane.download, self._host_rows(shard))
        if fault is None and not shared:
            self._mark([shard], "both")
        return fault

    def _drop(self, shards: Iterable[Shard]) -> None:
        for shard in shards:
            self._shards.remove(shard)
            shard.release()
        self._changed()


def live_stores() -> list[Store]:
    return [store for reference in _STORES.copy() if (store := reference()) is not None]


def _release(shards: list[Shard], on_close: Callable[[], None] | None) -> None:
    while shards:
        shard = shards.pop()
        shard.worker.gpu.memory.note_opening()
        shard.release()
    if on_close is not None:
        on_close()
    spares.trim()


def _renew_locks() -> None:
    for store in live_stores():
        store.lock = threading.RLock()


# A `WeakSet` cannot be read while another thread adds to it.
_STORES: set[weakref.ref[Store]] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
