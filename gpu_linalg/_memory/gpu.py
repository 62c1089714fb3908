"""One physical card as the dispatcher sees it: its health, its memory account and its workers."""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple, cast

from gpu_linalg._backends.device.protocol import Device, Event, Routines, Stream
from gpu_linalg._backends.device.staging import Lane, Stager
from gpu_linalg._backends.errors import DeviceFault, DeviceLost, OutOfDeviceMemory
from gpu_linalg.diagnostics._emit import event
from gpu_linalg.policy import Policy, get_policy
from gpu_linalg.policy._settings import memory_limit_bytes

# One stripe each is being staged, on the link, computed and brought back.
DEEPEST_PIPELINE = 4
# A larger arena is given back after its call: the card is shared with other libraries.
_LARGEST_IDLE_ARENA = 1 << 30


class NoRoom(OutOfDeviceMemory):
    """A shortage by the library's own reckoning, which evicting rows may end."""


class Buffer(NamedTuple):
    address: int
    nbytes: int
    keeper: object = None  # set if the memory is another library's, which frees it once this is dropped


class Queues(NamedTuple):
    """A worker's streams, and what is bound to them."""

    upload: Stream
    compute: Stream
    download: Stream
    routines: Routines
    handover: Event
    computed: tuple[Event, ...]


class Gpu:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.stager = Stager(device)
        self.workers: list[Worker] = []
        self.used = 0
        self.closings = 0  # of resident arrays and of reservations, each of which may have left room for rows
        self.reservations: dict[int, int] = {}  # bytes that placements leave to running calls, by each one's id
        self.left_to_others: dict[weakref.ref[Any], int] = {}  # bytes of closed arrays that other libraries hold
        self.failure: str | None = None
        self.inherited = False  # by a forked child, which must leave it alone
        self.ended = False  # simulated, and its block is over
        self.loss_raised = False  # whether a caller has been told of results that were lost with it
        self.account = threading.RLock()
        card = device.card
        self.speed = card.multiprocessors * card.clock_hz / card.float32_to_float64_ratio

    @property
    def usable(self) -> bool:
        return self.failure is None and not self.inherited and not self.ended

    @property
    def arena_bytes(self) -> int:
        return sum([worker.arena.nbytes for worker in self.workers if worker.arena is not None])

    def count_in(self, workers: Sequence["Worker"]) -> int:
        """How many of them share this card."""
        return sum([worker.gpu is self for worker in workers])

    def limit(self, policy: Policy) -> int:
        return min(memory_limit_bytes(policy, self.device.card.memory), self.device.card.memory)

    def room(self, policy: Policy) -> int:
        """What the limit leaves beside the resident arrays."""
        with self.account:
            return max(0, self.limit(policy) - self.used + self.arena_bytes)

    def free_room(self, policy: Policy) -> int:
        """The same, but no more than other users of the card leave."""
        if policy.deterministic:
            return self.room(policy)
        with self.device.activate(), self.account:
            free = self.device.free_memory()
            # cuBLAS loads its kernels on first use, into the same memory.
            return min(self.room(policy), free - min(free // 8, 256 << 20) + self.arena_bytes)

    def set_aside(self, cause: str) -> None:
        """Never use the card again. Called outside any worker's claim, since it warns."""
        with self.account:
            first, self.failure = self.failure is None, self.failure or cause
        for worker in self.workers:
            worker.trim()
        if first:
            ordinal = self.device.ordinal
            message = f"GPU {ordinal} is set aside for the rest of this process: {cause}"
            event("device_lost", message, log=get_policy().log, warn=True, device=ordinal)


class Worker:
    """Streams, a BLAS handle and an arena for stripes on one card. `with worker:` claims it for one thread."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.ordinal = gpu.device.ordinal
        self.lane = Lane(gpu.device)
        self.arena: Buffer | None = None
        self.busy = False  # the compute stream may still be running an earlier call
        self._queues: Queues | None = None
        self._compute: Stream | None = None
        # Never taken twice, but this kind knows its holder: Ctrl-C can come between any call and the next line.
        self._lock = threading.RLock()
        self._is_mine: Callable[[], bool] = cast(Any, self._lock)._is_owned
        self._activation: AbstractContextManager[object] | None = None
        self._discarded: deque[Buffer] = deque()

    def __enter__(self) -> Queues:
        try:
            if not self._is_mine():  # it is if Ctrl-C kept the last claim from ending
                self._lock.acquire()
            if self.gpu.failure is not None:
                raise DeviceLost(self.gpu.failure)
            if self._activation is None:
                activation = self.gpu.device.activate()
                activation.__enter__()
                self._activation = activation
            if self._queues is None:
                self._queues = self._open()
        except BaseException:
            self.end_claim()
            raise
        return self._queues

    def end_claim(self, *exception: object) -> None:
        """Does nothing in a thread that has none."""
        if not self._is_mine():
            return
        try:
            activation, self._activation = self._activation, None
            if activation is not None:
                activation.__exit__(None, None, None)
            if self.arena is not None and (self.arena.nbytes > _LARGEST_IDLE_ARENA or self.gpu.failure is not None):
                self._drop_arena()
        finally:
            self._lock.release()
        self._collect()

    __exit__ = end_claim

    def allocate(self, nbytes: int, policy: Policy) -> Buffer:
        """Memory for a resident array; idle arenas make way for it. Needs the claim."""
        try:
            return self._allocate(nbytes, policy)
        except OutOfDeviceMemory:
            if not self.gpu.arena_bytes:
                raise
        self._drop_arena()
        for sibling in self.gpu.workers:
            sibling.trim()
        return self._allocate(nbytes, policy)

    def reserve_arena(self, nbytes: int, budget: int, policy: Policy) -> int:
        """The address of memory for stripes, kept from call to call. Needs the claim."""
        if self.arena is not None and not nbytes <= self.arena.nbytes <= budget:
            self._drop_arena()
        if self.arena is None and nbytes:
            with self.gpu.account:
                self.arena = self.allocate(nbytes, policy)
        return 0 if self.arena is None else self.arena.address

    def discard(self, buffer: Buffer) -> None:
        """Free it now, or when a claim on its card ends. The collector calls this, from inside any other code."""
        self._discarded.append(buffer)
        if not any(worker._activation is not None or worker._is_mine() for worker in self.gpu.workers):
            self._collect()

    def free_pending(self) -> None:
        """Wait for another thread's claim to end, and free what was discarded meanwhile."""
        with self._lock:
            self._free_discarded()
        self._collect()

    def trim(self) -> None:
        """Give the arena back, unless it is in use."""
        if self.arena is not None and self._if_idle(self._drop_arena):
            self._collect()

    def _if_idle(self, action: Callable[[], None]) -> bool:
        if self._is_mine():
            return False
        try:
            if idle := self._lock.acquire(blocking=False):
                action()
        finally:
            try:  # noqa: SIM105  (Ctrl-C could land inside `suppress`)
                self._lock.release()
            except RuntimeError:
                pass
        return idle

    def _open(self) -> Queues:
        device = self.gpu.device
        # On a full card every call gets this far, and must not leave a stream behind.
        compute = self._compute = self._compute or device.create_stream()
        routines = device.create_routines(compute)
        computed = tuple(device.create_event() for _ in range(DEEPEST_PIPELINE))
        upload, download = device.create_stream(), device.create_stream()
        return Queues(upload, compute, download, routines, device.create_event(), computed)

    def _allocate(self, nbytes: int, policy: Policy) -> Buffer:
        gpu = self.gpu
        with gpu.account:
            if gpu.used + nbytes > gpu.limit(policy):
                raise NoRoom(f"{nbytes} more bytes would pass the memory limit")
            buffer = Buffer(gpu.device.allocate(nbytes), nbytes)
            gpu.used += nbytes
            return buffer

    def _drop_arena(self) -> None:
        with self.gpu.account:
            arena, self.arena = self.arena, None
            if arena is not None:
                self._free(arena)

    def _collect(self) -> None:
        for worker in self.gpu.workers:
            while worker._discarded and not self.gpu.inherited and worker._if_idle(worker._free_discarded):
                pass

    def _free_discarded(self) -> None:
        while self._discarded:
            self._free(self._discarded.popleft())

    def _free(self, buffer: Buffer) -> None:
        # A lost device stays lost, so the next command or `synchronize` reports what is passed over here.
        device = self.gpu.device
        with suppress(DeviceFault), device.activate():
            with suppress(DeviceFault):
                if self.busy and self._queues is not None:
                    self._queues.compute.synchronize()
                    self.busy = False
            if buffer.keeper is None:
                device.free(buffer.address)
        if buffer.keeper is None:
            with self.gpu.account:
                self.gpu.used -= buffer.nbytes
