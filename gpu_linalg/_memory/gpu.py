"""One physical card: its health, its memory, and the workers that take turns for the threads."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import get_ident
from typing import Any, NamedTuple, TypeVar

from gpu_linalg._backends.device.protocol import Device, Event, Routines, Stream
from gpu_linalg._backends.device.staging import Lane, Stager
from gpu_linalg._backends.errors import DeviceFault, DeviceLost, OutOfDeviceMemory
from gpu_linalg._memory.card_memory import Buffer, CardMemory, Eviction, Tenant
from gpu_linalg._signals import reraise_if_from_handler
from gpu_linalg.diagnostics._emit import event
from gpu_linalg.policy import Policy, get_policy
from gpu_linalg.policy._cards import speed_of
from gpu_linalg.policy._cost import LOWER_PRECISIONS

# One stripe each is being staged, on the link, computed and brought back.
DEEPEST_PIPELINE = 4
# A larger arena is given back after its call: the card is shared with other libraries.
LARGEST_IDLE_ARENA = 1 << 30

Outcome = TypeVar("Outcome")

_worker_numbers = itertools.count()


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
        self.memory = CardMemory(device)
        self.stager = Stager(device)
        self.workers: list[Worker] = []
        self.failure: str | None = None
        self.inherited = False  # by a forked child, which must leave it alone
        self.ended = False  # simulated, and its block is over
        self.loss_raised = False  # whether a caller has been told of results that were lost with it
        self._failing = threading.RLock()
        self.speeds = {dtype: speed_of(device.card, dtype) for dtype in ("float64", *LOWER_PRECISIONS)}

    @property
    def usable(self) -> bool:
        return self.failure is None and not self.inherited and not self.ended

    def count_in(self, workers: Sequence["Worker"]) -> int:
        """How many of them share this card."""
        return sum([worker.gpu is self for worker in workers])

    def carry_out(self, eviction: Eviction, overwritten: Tenant | None) -> None:
        """Needs no claim held, since it waits for those of other threads."""
        for tenant in eviction.tenants:
            tenant.evict(self.memory, eviction.reserve, overwritten=tenant is overwritten)
        for worker in self.workers:
            worker.free_pending()

    def set_aside(self, cause: str) -> None:
        """Never use the card again. Called outside any worker's claim, since it warns."""
        with self._failing:
            first, self.failure = self.failure is None, self.failure or cause
        for worker in self.workers:
            worker.trim()
        if first:
            ordinal = self.device.ordinal
            message = f"GPU {ordinal} is set aside for the rest of this process: {cause}"
            event("device_lost", message, log=get_policy().log, warn=True, device=ordinal)


class Worker:
    """Streams, a BLAS handle and an arena for stripes on one card. `run` claims them for one thread."""

    def __init__(self, gpu: Gpu, *, understudy: bool = False) -> None:
        self.gpu = gpu
        self.ordinal = gpu.device.ordinal
        self.number = next(_worker_numbers)  # a thread that claims several does so in this order
        self.lane = Lane(gpu.device, alone=understudy)  # the threads may be waiting for the interrupted call
        self._busy = False  # the compute stream may still be running what an earlier claim queued
        self._holder: int | None = None
        self._queues: Queues | None = None
        self._compute: Stream | None = None
        self._understudy: Worker | None = None
        # Never taken twice, but this kind refuses to be released by a thread that Ctrl-C kept from taking it.
        self._lock = threading.RLock()
        self._tidiers: dict[int, None] = {}  # threads that may have the lock before they are its holder
        self._discarded: deque[Buffer] = deque()

    @property
    def queues(self) -> Queues:
        """Needs the claim."""
        return self._queues or self._open()

    @property
    def arena(self) -> Buffer | None:
        return self.gpu.memory.arena_of(self)

    @property
    def is_claimed_here(self) -> bool:
        return self._holder == get_ident()

    @property
    def is_locked_here(self) -> bool:
        return self.is_claimed_here or get_ident() in self._tidiers

    def run(self, task: Callable[..., Outcome], *arguments: Any) -> Outcome:
        """Give `task` this worker, claimed and with its device current; inside a claim of it, an understudy."""
        thread, gpu = get_ident(), self.gpu
        if self._holder == thread:
            return self._run_beside(task, arguments)
        try:
            # No Python code takes or releases the lock, so no signal can leave it held.
            with self._lock:
                try:
                    self._holder = thread
                    if gpu.failure is not None:
                        raise DeviceLost(gpu.failure)
                    with gpu.device.activate():
                        if self._queues is None:
                            self._open()
                        self._busy = True
                        return task(self, *arguments)
                finally:
                    self._holder = None
        finally:
            self._tidy()

    def finish(self) -> None:
        """Wait for all that has been queued. Needs the claim."""
        self.queues.compute.synchronize()
        self._busy = False

    def synchronize(self) -> None:
        if self._busy:
            self.run(Worker.finish)

    def allocate(self, nbytes: int, policy: Policy) -> Buffer:
        """Memory for a resident array. Needs the claim."""
        return self._making_way(lambda: self.gpu.memory.allocate(nbytes, policy))

    def reserve_arena(self, nbytes: int, budget: int, policy: Policy) -> int:
        """The address of memory for stripes, kept from call to call. Needs the claim."""
        arena = self.arena
        if arena is not None and nbytes <= arena.nbytes <= budget:
            return arena.address
        self._drop_arena()
        return self._making_way(lambda: self.gpu.memory.open_arena(self, nbytes, policy)).address if nbytes else 0

    def discard(self, buffer: Buffer) -> None:
        """Free it now, or when a claim on its card ends. The collector calls this, from inside any other code."""
        self._discarded.append(buffer)
        if all(worker._holder is None for worker in self.gpu.workers):
            self._tidy()

    def free_pending(self) -> None:
        """Wait for another thread's claim to end, and free what was discarded meanwhile."""
        if not self.is_locked_here:
            self._with_lock(self._free_discarded, wait=True)
            self._tidy()

    def trim(self) -> None:
        """Give the arena back, unless it is in use."""
        if self.arena is not None and self._if_idle(self._drop_arena):
            self._tidy()

    def _open(self) -> Queues:
        device = self.gpu.device
        # On a full card every call gets this far, and must not leave a stream behind.
        compute = self._compute = self._compute or device.create_stream()
        routines = device.create_routines(compute)
        computed = tuple(device.create_event() for _ in range(DEEPEST_PIPELINE))
        upload, download = device.create_stream(), device.create_stream()
        self._queues = Queues(upload, compute, download, routines, device.create_event(), computed)
        return self._queues

    def _wait_if_busy(self) -> None:
        if self._busy and self._queues is not None:
            self._queues.compute.synchronize()

    def _run_beside(self, task: Callable[..., Outcome], arguments: tuple[Any, ...]) -> Outcome:
        """For a signal handler that calls the library: the interrupted call still needs its arena and buffers."""

        def in_turn(worker: Worker) -> Outcome:
            self._wait_if_busy()
            try:
                return task(worker, *arguments)
            finally:
                worker._drop_arena()
                worker.finish()

        self._understudy = self._understudy or Worker(self.gpu, understudy=True)
        return self._understudy.run(in_turn)

    def _making_way(self, allocate: Callable[[], Buffer]) -> Buffer:
        try:
            return allocate()
        except OutOfDeviceMemory:
            if not self.gpu.memory.pooled:
                raise
        self._drop_arena()
        for sibling in self.gpu.workers:
            sibling.trim()
        return allocate()

    def _tidy(self) -> None:
        gpu = self.gpu
        arena = gpu.memory.arena_of(self)
        if arena is not None and (arena.nbytes > LARGEST_IDLE_ARENA or gpu.failure is not None):
            self._if_idle(self._drop_arena)
        for worker in gpu.workers:
            while worker._discarded and worker._if_idle(worker._free_discarded):
                pass

    def _if_idle(self, action: Callable[[], None]) -> bool:
        return not (self.gpu.inherited or self.is_locked_here) and self._with_lock(action, wait=False)

    def _with_lock(self, action: Callable[[], None], *, wait: bool) -> bool:
        thread = get_ident()
        try:
            self._tidiers[thread] = None
            if taken := self._lock.acquire(wait):
                try:
                    self._holder = thread
                    action()
                finally:
                    self._holder = None
        finally:
            del self._tidiers[thread]
            try:
                self._lock.release()
            except RuntimeError as error:  # it was not taken
                reraise_if_from_handler(error)
        return taken

    def _drop_arena(self) -> None:
        if self.arena is not None:
            self._once_unused(lambda: self.gpu.memory.close_arena(self))

    def _free_discarded(self) -> None:
        while self._discarded:
            self._free(self._discarded.popleft())

    def _free(self, buffer: Buffer) -> None:
        """Another library's memory is freed by letting go of `buffer`."""
        self._once_unused(lambda: self.gpu.memory.free(buffer) if buffer.keeper is None else None)

    def _once_unused(self, free: Callable[[], None]) -> None:
        # A lost device stays lost, so the next command or `synchronize` reports what is passed over here.
        with suppress(DeviceFault), self.gpu.device.activate():
            with suppress(DeviceFault):
                self._wait_if_busy()
            free()
