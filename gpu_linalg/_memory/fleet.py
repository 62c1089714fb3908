"""The process's GPUs: started late, chosen by the policy, replaced by simulated ones in tests."""

import os
import threading
import weakref
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from gpu_linalg._backends.cuda import find_devices
from gpu_linalg._backends.cuda.link import link_for
from gpu_linalg._backends.device.protocol import Device
from gpu_linalg._memory import spares
from gpu_linalg._memory.gpu import Gpu, Worker
from gpu_linalg._memory.store import live_stores
from gpu_linalg.diagnostics._emit import event
from gpu_linalg.policy import Policy
from gpu_linalg.policy._experience import Experience
from gpu_linalg.policy._facts import DeviceState


class Selection(NamedTuple):
    """The workers that a policy may use, or why there are none."""

    state: DeviceState
    workers: tuple[Worker, ...] = ()
    note: str = ""


NOT_STARTED = Selection("not_started")


class Fleet:
    def __init__(self, simulated: Sequence[Device] | None = None) -> None:
        self.simulated = simulated is not None
        self.started = self.simulated
        self.gpus = [Gpu(device) for device in simulated or ()]
        self.forgone = 0.0
        self.experience: dict[Hashable, Experience] = {}  # by kind of call
        # The plans made for these devices. A new table takes its place when they or a correction change, so
        # late entries are lost.
        self.plans: dict[Hashable, Any] = {}
        self._absence = Selection("no_device", note="there are no simulated devices")
        self._chosen: dict[object, tuple[Worker, ...]] = {}
        self._reported: set[int] = set()  # as unsupported
        self._lock = threading.RLock()
        _FLEETS.add(self)

    def start(self) -> None:
        with self._lock:
            if not self.started:
                self._absence = Selection("forked", note="this process was forked while CUDA was starting")
                devices, note = find_devices()
                gpus = [Gpu(device) for device in devices]
                if not self.started:  # by a signal handler's call, whose arrays may lie on the cards that it found
                    self.gpus, self._absence = gpus, Selection("no_device", note=note)
                    self.started, self.plans = True, {}

    def select(self, policy: Policy) -> Selection:
        """Touches no device."""
        if not self.started:
            return NOT_STARTED
        if not self.gpus:
            return self._absence
        chosen = self._chosen.get(policy.devices)
        if chosen is None:
            chosen = self._choose(policy)
        if not chosen:
            absent = f"the policy names no GPU below the {len(self.gpus)} present"
            return Selection("no_device", note="; ".join(self._refusals(policy).values()) or absent)
        if usable := tuple([worker for worker in chosen if worker.gpu.usable]):
            return Selection("ready", usable)
        return Selection("device_failed", note=f"GPU {chosen[0].ordinal} was set aside: {chosen[0].gpu.failure}")

    def disown(self) -> None:
        """In a forked child: CUDA does not survive a fork, and the parent's memory is not the child's to free."""
        self._lock, self.plans = threading.RLock(), {}
        for gpu in self.gpus:
            gpu.inherited = True
        if self.gpus:
            note = "this process was forked after CUDA started; use the 'spawn' start method to give workers a GPU"
            self.gpus, self._absence = [], Selection("forked", note=note)
        self.started = self.started or self._absence.state == "forked"

    def named_by(self, policy: Policy) -> Sequence[int]:
        return range(len(self.gpus)) if policy.devices == "all" else policy.devices

    def _refusals(self, policy: Policy) -> dict[int, str]:
        devices = [gpu.device for gpu in self.gpus if gpu.device.ordinal in self.named_by(policy)]
        return {
            device.ordinal: f"GPU {device.ordinal} ({device.card.name}) is left out: {device.unsupported}"
            for device in devices
            if device.unsupported
        }

    def _choose(self, policy: Policy) -> tuple[Worker, ...]:
        refusals = self._refusals(policy)
        ordinals = [ordinal for ordinal in self.named_by(policy) if ordinal not in refusals]
        taken: Counter[int] = Counter()
        chosen = []
        with self._lock:
            for ordinal in ordinals:
                if ordinal < len(self.gpus):
                    gpu = self.gpus[ordinal]
                    if taken[ordinal] == len(gpu.workers):
                        gpu.workers.append(Worker(gpu))
                    chosen.append(gpu.workers[taken[ordinal]])
                    taken[ordinal] += 1
            for ordinal in taken:
                self.gpus[ordinal].stager.allow(link_for(len(taken)).threads)
            self._chosen[policy.devices] = tuple(chosen)
        for ordinal in sorted(set(ordinals) - set(taken)):
            message = f"the policy's devices name GPU {ordinal}, but the ordinals here end at {len(self.gpus) - 1}"
            event("device_missing", message, log=policy.log, warn=True, device=ordinal)
        for ordinal, message in refusals.items():
            if ordinal not in self._reported:
                self._reported.add(ordinal)
                # With no card left, each record says it.
                event("device_unsupported", message, log=policy.log, warn=bool(chosen), device=ordinal)
        return tuple(chosen)


_FLEETS: weakref.WeakSet[Fleet] = weakref.WeakSet()
IN_FORCE = [Fleet()]  # the last one counts


def current_fleet() -> Fleet:
    return IN_FORCE[-1]


@contextmanager
def replaced_by(fleet: Fleet) -> Iterator[None]:
    """Put simulated devices in force. Resident arrays that outlive them carry on from the host."""
    IN_FORCE.append(fleet)
    try:
        yield
    finally:
        IN_FORCE.remove(fleet)
        fleet.plans.clear()
        spares.drain()
        for gpu in fleet.gpus:
            for store in live_stores():
                store.rescue_from(gpu)
            gpu.ended = True
            for worker in gpu.workers:
                worker.trim()
            gpu.stager.stop()


def _disown_all() -> None:
    for fleet in _FLEETS:
        fleet.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
