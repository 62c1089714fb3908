"""Streams whose commands run only when someone waits, in a seeded order, so that a missing wait shows."""

import functools
import random
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from gpu_linalg._backends.errors import DeviceLost, OutOfDeviceMemory
from gpu_linalg._signals import undisturbed

Failure = Literal["lost", "out_of_memory"]


@dataclass(eq=False)
class Command:
    queue: deque["Command"] = field(repr=False)
    action: Callable[[], object]
    after: "Command | None" = None
    done: bool = False


class Scheduler:
    """Orders one device's commands and injects its faults."""

    def __init__(self, seed: int) -> None:
        self.lock = threading.RLock()
        self._running = threading.Lock()
        self.commands = 0
        self._random = random.Random(seed)
        self._queues: list[deque[Command]] = []
        self._failures: dict[int, Failure] = {}
        self._lost = False

    def create_queue(self) -> deque[Command]:
        with self.lock:
            self._queues.append(deque())
            return self._queues[-1]

    def fail(self, after: int, error: Failure) -> None:
        with self.lock:
            self._failures[self.commands + after] = error

    def check(self) -> None:
        if self._lost:
            raise DeviceLost("the simulated device was lost")

    def count_command(self, *, queued: bool) -> bool:
        """Raise the fault planned for this command. True means that it is to fail later, when it runs."""
        with self.lock:
            self.check()
            failure = self._failures.pop(self.commands, None)
            self.commands += 1
            if failure == "out_of_memory":
                raise OutOfDeviceMemory("the simulated device ran out of memory")
            if failure == "lost" and not queued:
                self._lose()
            return failure == "lost"

    def submit(self, queue: deque[Command], action: Callable[[], object]) -> None:
        with self.lock:
            doomed = self.count_command(queued=True)
            queue.append(Command(queue, self._lose if doomed else action))

    def mark(self, queue: deque[Command], after: Command | None = None) -> Command:
        """A place in a queue, which is passed only once `after` has been."""
        with self.lock:
            self.check()
            queue.append(mark := Command(queue, lambda: None, after))
            return mark

    def finish(self, target: Command) -> None:
        """As on a real card, no signal handler runs in the middle of a command."""
        self.check()
        if target.done:
            return
        if threading.get_ident() == threading.main_thread().ident:
            undisturbed(functools.partial(self._run_until, target))
        else:
            self._run_until(target)

    def _run_until(self, target: Command) -> None:
        with self._running:
            self.check()
            # Running as little as possible and as much as possible show different races.
            others_first = self._random.choice((0.0, 0.0, 0.5, 1.0))
            while not target.done:
                self.check()
                needed = target.queue[0]
                while needed.after is not None and not needed.after.done:
                    needed = needed.after.queue[0]
                others = [q[0] for q in self._queues if q and q[0] is not needed and _is_ready(q[0])]
                command = self._random.choice(others) if others and self._random.random() < others_first else needed
                command.queue.popleft()
                try:
                    command.action()
                finally:
                    command.done = True

    def _lose(self) -> None:
        self._lost = True
        self.check()


def _is_ready(command: Command) -> bool:
    return command.after is None or command.after.done
