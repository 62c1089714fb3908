"""The one owner of a card's memory: its accounts, its reservations, the workers' arenas, and who has to leave."""

import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from gpu_linalg._backends.device.protocol import Device
from gpu_linalg._backends.errors import OutOfDeviceMemory
from gpu_linalg.policy import Policy
from gpu_linalg.policy._settings import memory_limit_bytes

_MOST_STRIPE_RESERVE = 512 << 20
# cuBLAS loads its kernels on first use, into the same memory.
_MOST_LIBRARY_RESERVE = 256 << 20


class NoRoom(OutOfDeviceMemory):
    """A shortage by the library's own reckoning, which evicting rows may end."""


class Buffer(NamedTuple):
    address: int
    nbytes: int
    keeper: object = None  # set if the memory is another library's, which frees it once this is dropped


class Room(NamedTuple):
    """Bytes for resident rows. Vectors beside their matrix may also take half of what is kept for stripes."""

    alone: int = 0
    with_vectors: int = 0


class Tenant(Protocol):
    """A resident array."""

    def bytes_on(self, memory: "CardMemory") -> int: ...
    def evict(self, memory: "CardMemory", reserve: int, *, overwritten: bool) -> None: ...


class Eviction(NamedTuple):
    """What has to leave one card. Planning it changes nothing, so the router and `explain` can ask too."""

    memory: "CardMemory"
    tenants: list[Tenant]
    reserve: int  # what their next placement leaves free
    room: int  # for each of the card's workers, once they have gone


class CardMemory:
    """Whoever allocates or frees has made the device current."""

    def __init__(self, device: Device) -> None:
        self._device = device
        # No lock: a signal handler's call could wait for a worker that waits for it. The GIL keeps each `+=` whole.
        self._held = 0
        self._booked = 0  # that, the arenas, and what is being allocated
        self._openings = 0
        self._arenas: dict[Hashable, Buffer] = {}
        self._reservations: dict[Hashable, int] = {}
        self._left_to_others: dict[weakref.ref[Any], int] = {}

    @property
    def held(self) -> int:
        """By resident arrays."""
        return self._held

    @property
    def pooled(self) -> int:
        """In the workers' arenas, which make way for resident arrays."""
        return sum([arena.nbytes for arena in self._arenas.copy().values()])

    @property
    def openings(self) -> int:
        """Counts the ends of resident arrays and of reservations, each of which may have left room for rows."""
        return self._openings

    def limit(self, policy: Policy) -> int:
        return memory_limit_bytes(policy, self._device.card.memory)

    def room(self, policy: Policy) -> int:
        """What the limit leaves beside the resident arrays."""
        return max(0, self.limit(policy) - self._held)

    def free_room(self, policy: Policy) -> int:
        """The same, but no more than other users of the card leave."""
        if policy.deterministic:
            return self.room(policy)
        with self._device.activate():
            before, free = self.pooled, self._device.free_memory()
        pooled = min(before, self.pooled)  # an arena that came or went meanwhile may have been counted as free
        return min(self.room(policy), free - min(free // 8, _MOST_LIBRARY_RESERVE) + pooled)

    def stripe_reserve(self, policy: Policy) -> int:
        """What resident arrays leave of the limit."""
        return min(_MOST_STRIPE_RESERVE, self.limit(policy) // 4)

    def room_for_rows(self, policy: Policy, reserve: int) -> Room:
        """What resident arrays may take if they leave `reserve`, and whatever running calls have reserved."""
        # Under a lowered limit there is less than none.
        free, stripes = min(self.free_room(policy), self.limit(policy) - self._held), self.stripe_reserve(policy)
        alone = free - max([reserve, stripes, *self._reservations.copy().values()])
        return Room(alone, alone + stripes // 2)

    def allocate(self, nbytes: int, policy: Policy) -> Buffer:
        buffer = self._take(nbytes, policy)
        self._held += nbytes
        return buffer

    def free(self, buffer: Buffer) -> None:
        try:
            self._device.free(buffer.address)
        finally:
            self._held -= buffer.nbytes
            self._booked -= buffer.nbytes

    def arena_of(self, owner: Hashable) -> Buffer | None:
        return self._arenas.get(owner)

    def open_arena(self, owner: Hashable, nbytes: int, policy: Policy) -> Buffer:
        arena = self._arenas[owner] = self._take(nbytes, policy)
        return arena

    def close_arena(self, owner: Hashable) -> None:
        if arena := self._arenas.get(owner):
            del self._arenas[owner]
            self._booked -= arena.nbytes
            self._device.free(arena.address)

    def reserve(self, owner: Hashable, nbytes: int) -> None:
        """Keep placements from taking back what a running call has just had evicted."""
        self._reservations[owner] = max(self._reservations.get(owner, 0), nbytes)

    def end_reservation(self, owner: Hashable) -> None:
        if self._reservations.pop(owner, 0):
            self.note_opening()

    def note_opening(self) -> None:
        self._openings += 1

    def leave_to_others(self, lease: object, nbytes: int) -> None:
        """Memory of a closed array, which no eviction can free while another library holds its lease."""
        self._left_to_others[weakref.ref(lease, self._left_to_others.pop)] = nbytes

    def plan_eviction(
        self, tenants: Sequence[Tenant], movable: Sequence[Tenant], least: int, spare: int, workers: int, policy: Policy
    ) -> Eviction | None:
        """The `movable` go in their order, until each worker has `least` bytes and `spare` more are free."""
        # Not from the account, which also holds memory that other threads are just taking or giving back.
        sizes = {tenant: tenant.bytes_on(self) for tenant in tenants}
        room = self.limit(policy) - sum(sizes.values()) - sum(self._left_to_others.copy().values())
        reserve, leaving = least * workers + spare, []
        for tenant in movable:
            if room < reserve and sizes[tenant]:
                leaving.append(tenant)
                room += sizes[tenant]
        return Eviction(self, leaving, reserve, room // workers) if room >= least * workers else None

    def _take(self, nbytes: int, policy: Policy) -> Buffer:
        limit = self.limit(policy)
        if self._booked + nbytes > limit:  # no call lies between this and the booking, so no other thread runs
            raise NoRoom(f"{nbytes} more bytes would pass the memory limit")
        self._booked += nbytes
        try:
            return Buffer(self._device.allocate(nbytes), nbytes)
        except BaseException:
            self._booked -= nbytes
            raise
