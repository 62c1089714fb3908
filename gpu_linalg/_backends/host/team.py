"""A persistent team of threads that works through numbered tasks, together with the caller.

It has no locks: a signal handler may interrupt the caller anywhere, to raise an exception or to make a call of its own.
"""

import collections
import contextlib
import math
import operator
import os
import queue
import threading
from collections.abc import Callable, Sequence

import numpy as np

from gpu_linalg._backends.host import libraries, pools
from gpu_linalg._backends.host.seating import Seating
from gpu_linalg._loading import start_daemon

# Work is counted in flops. An entry that has to come from memory costs about this many.
ENTRY_COST = 40
# Waking a thread and handing it the GIL takes as long as this much work, and no two threads can do it at once.
THREAD_COST = 5_000_000
# No single call to BLAS does more work than this, since Ctrl-C has to wait for it.
CALL_COST = 6_000_000_000
# More tasks than threads, so that a slow core does not hold the others up.
TASKS_PER_THREAD = 4
# A copy of this many entries stays in the cache. NumPy's threads, which need no GIL, then finish before these do.
SMALL_COPY = 2**19


class _Cancelled(BaseException):
    """Unwinds a task whose job has failed or was interrupted."""


class _Job:
    def __init__(self, task: Callable[[int], None], count: int, blas: Sequence[pools.Pool]) -> None:
        self.task: Callable[[int], None] | None = task
        self.pending = iter(range(count))
        self.blas = blas
        self.team = _team
        self.inside: set[int] = set()
        self.seating = Seating()
        self.departures: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.cancelled = False
        self.errors: list[BaseException] = []

    def work(self, before_each: Callable[[], None]) -> None:
        while not self.cancelled and (task := self.task):
            if (index := next(self.pending, None)) is None:
                return
            before_each()
            task(index)

    def assist(self) -> None:
        # A worker signs in before it takes a task, and the caller looks who is inside only once none can be taken.
        self.inside.add(threading.get_ident())
        _current.job = self
        try:
            for pool in self.blas:
                if pool.limit_this_thread:
                    pool.limit_this_thread(1)
            self.work(self.seating.find_own_core)
        except _Cancelled:
            pass
        except BaseException as error:
            self.errors.append(error)
            self.cancelled = True
        finally:
            _current.job = None
            self.seating.leave()
            self.inside.remove(threading.get_ident())
            self.departures.put(None)

    def wait(self) -> None:
        """Until no task is left to start, and no worker is in one."""
        while (operator.length_hint(self.pending) and not self.cancelled) or self.inside:
            if self.team is not _team:
                self.errors.append(RuntimeError("this process was forked during the call, and has lost its threads"))
                return
            # On Windows, Ctrl-C does not end a wait.
            with contextlib.suppress(queue.Empty):
                self.departures.get(timeout=0.1)


class _Current(threading.local):
    job: _Job | None = None


class _Team:
    def __init__(self) -> None:
        self.invitations: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self.size = 0
        self.idle_deputies: collections.deque[queue.SimpleQueue[_Job]] = collections.deque()

    def invite(self, job: _Job, workers: int) -> None:
        while self.size < workers and self.start(self.invitations):
            self.size += 1
        for _ in range(min(workers, self.size)):
            self.invitations.put(job)

    def depute(self, job: _Job) -> bool:
        """Have a thread take the caller's place, at once, however busy the team is. False if none can be had."""
        try:
            inbox = self.idle_deputies.pop()
        except IndexError:
            if not self.start(inbox := queue.SimpleQueue()):
                return False
        inbox.put(job)
        return True

    def start(self, inbox: queue.SimpleQueue[_Job]) -> bool:
        return start_daemon("gpu_linalg-host", self.serve, inbox) is not None

    def serve(self, inbox: queue.SimpleQueue[_Job]) -> None:
        np.seterr(all="ignore")
        while True:
            inbox.get().assist()
            if inbox is not self.invitations:
                self.idle_deputies.append(inbox)


_current = _Current()
_team = _Team()


def threads_for(cost: float) -> int:
    """The number of threads t that minimises cost / t + t × THREAD_COST."""
    return 1 if cost < 4 * THREAD_COST else min(pools.cpu_threads(), math.isqrt(int(cost // THREAD_COST)))


def least_call_cost(threads: int) -> int:
    """Threads whose calls are shorter than this spend much of their time queueing for the GIL."""
    return 2 * threads * THREAD_COST


def tasks_for(cost: float, threads: int) -> int:
    """Short tasks lose more to the GIL than they gain in balance."""
    rounds = int(cost // (threads * least_call_cost(threads)))
    return threads * min(max(rounds, 1), TASKS_PER_THREAD) if threads > 1 else 1


def checkpoint() -> None:
    """Leave the running task if its job is over. Long tasks call this between blocks."""
    job = _current.job
    if job is not None:
        if job.cancelled:
            raise _Cancelled
        job.seating.find_own_core()


def run(task: Callable[[int], None], count: int, threads: int, *, uses_blas: bool = False) -> None:
    """Call `task` on each of `range(count)`. Whether this returns or raises, no thread is still in one.

    With `uses_blas`, each task's calls to BLAS stay on its own thread. The caller's limits are never changed for that:
    a deputy works in its place or, where BLAS has no limit for one thread, the caller works alone on BLAS's threads.
    """
    threads = min(threads, count)
    blas = libraries.team_pools() if uses_blas else ()
    threaded = [pool for pool in blas if (pool.read() or 1) > 1]
    if not all(pool.limit_this_thread for pool in threaded):
        threads, threaded = 1, []
    needs_deputy = threaded and (threads > 1 or pools.exceed_cores(blas))
    job = _Job(task, count, blas)
    try:
        if not needs_deputy:
            job.seating.note()
        _team.invite(job, threads - 1)
        if not (needs_deputy and _team.depute(job)):
            job.work(job.seating.note)
            job.seating.leave()
        job.wait()
    finally:
        interruption = None
        while True:
            try:
                job.cancelled = True
                job.task = None  # an invitation still in the queue must not keep the operands alive
                job.wait()
                break
            except BaseException as error:  # a second signal must wait for the workers too
                interruption = error
        if interruption is not None:
            raise interruption
    if job.errors:
        raise job.errors.pop(0)


def _after_fork() -> None:
    global _team
    _team = _Team()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
