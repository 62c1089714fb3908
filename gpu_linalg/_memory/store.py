"""The data behind a resident array: a host array, and copies of its rows on the devices."""

import os
import threading
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpu_linalg._backends.device.array import DType, dense, device_type, is_column_major
from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg._memory import spares
from gpu_linalg._memory.card_memory import CardMemory
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.layout import Part, RowLayout
from gpu_linalg._memory.room import VECTOR_BYTES, Occasion
from gpu_linalg._memory.shard import Current, Export, Shard
from gpu_linalg._memory.store_state import Contents
from gpu_linalg._memory.store_transfers import StoreTransfers
from gpu_linalg._memory.tally import Tally
from gpu_linalg.policy import Policy


class Store(StoreTransfers):
    """Its state changes only in the transitions here and in `StoreTransfers`. These place, write, lend and close it."""

    source: "weakref.ref[Store] | None" = None  # of a result on the host: the array that its steps began with
    # Of a matrix: what a started GPU would have saved its latest calls, by operation and rows.
    forgone: Mapping[tuple[str, int], float] = {}

    def __init__(
        self,
        array: NDArray[Any],
        *,
        owned: bool,
        contents: Contents = "values",
        dtype: DType | None = None,
        on_close: Callable[[], None] | None = None,
    ) -> None:
        super().__init__(array, owned, contents, dtype)
        self._on_close = on_close
        self._release = weakref.finalize(self, _release, self._shards, on_close)
        self._release.atexit = False  # the driver may be gone by then
        _STORES.add(weakref.ref(self, _STORES.discard))

    @staticmethod
    def bundle(stores: Sequence["Store"]) -> None:
        """These new ones hold the columns of one matrix, however narrow, and are always given one layout."""
        references = tuple([weakref.ref(store) for store in stores])
        breadth = max(sum([store.row_bytes for store in stores]), VECTOR_BYTES + 1)
        for store in stores:
            store._bundle, store._bundle_breadth = references, breadth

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

    def settle(self, occasion: Occasion | None, leader: Self | None) -> None:
        """Its placement is over. Without an `occasion`, the next call tries again."""
        self._placed = occasion
        if occasion and occasion.offered:
            self._refused = None if self.layout == occasion.offered else occasion.offered
        self.follow(leader)
        self._changed()

    def follow(self, leader: Self | None) -> None:
        """From now on, if it has that one's layout."""
        self._leader = weakref.ref(leader) if leader and self.layout == leader.layout else None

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

    def take_over(self, other: Self) -> None:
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

    def exchange(self, other: Self) -> None:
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

    def _add_shard(self, claimed: Worker, part: Part, policy: Policy) -> None:
        first, last = self.span_of(part.start, part.stop)
        # Ragged rows may have no entries, and a device has no empty allocation.
        buffer = claimed.allocate(max(1, self.sizes.between(part.start, part.stop)), policy)
        array = dense(buffer.address, (last - first, *self.array.shape[1:]), is_column_major(self.array), self.dtype)
        self._shards.insert(sum([shard.start <= part.start for shard in self._shards]), Shard(*part, buffer, array))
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
