"""Running one task for each worker at the same time."""

import contextvars
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from gpu_linalg._memory.gpu import Worker
from gpu_linalg._signals import start_thread


class _OnWorker(Protocol):
    @property
    def worker(self) -> Worker: ...


Item = TypeVar("Item", bound=_OnWorker)
Result = TypeVar("Result")

_NEVER = threading.Event()


def run_all(task: Callable[[Item, threading.Event], Result], items: Sequence[Item]) -> list[Result]:
    """The first item runs in the calling thread. On an error or Ctrl-C the event is set, and all tasks are awaited.

    Plain threads, because an executor takes no work once the main thread has ended.
    """
    # A signal handler cannot wait for threads that wait for the claim that it has interrupted.
    if len(items) == 1 or any(item.worker.is_locked_here for item in items):
        return [task(item, _NEVER) for item in items]
    cancelled = threading.Event()
    running = [threading.Lock() for _ in items]
    # These are emptied at the end: a thread may start after the call has returned, and must keep no array alive.
    waiting = {index: functools.partial(task, item, cancelled) for index, item in enumerate(items)}
    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    caller = threading.get_ident()

    def run_once(index: int) -> None:
        with running[index]:
            try:
                if index in waiting and not cancelled.is_set():
                    results[index] = waiting.pop(index)()
            except BaseException as error:
                if threading.get_ident() == caller:
                    raise
                errors.append(error)
                cancelled.set()

    try:
        for index in range(1, len(items)):
            start_thread(contextvars.copy_context().run, run_once, index)
        # This waits for each thread in turn, or does its task if it has not begun.
        for index in range(len(items)):
            run_once(index)
    except BaseException:
        _cancel(cancelled, running)
        raise
    else:
        if errors:
            raise errors.pop()
        return [results[index] for index in range(len(items))]
    finally:
        for held in (waiting, results, errors):
            held.clear()


def _cancel(cancelled: threading.Event, running: Sequence[threading.Lock]) -> None:
    while True:
        try:
            cancelled.set()
            for lock in running:
                with lock:
                    pass
            return
        except BaseException:  # a second signal has to wait too: they may be writing the caller's array
            continue
