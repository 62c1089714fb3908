"""Imports and other set-up that wait for their first use, safe from forks and signal handlers.

Half an import is of no use to anyone: a forked child would wait for its lock for ever, a signal handler would find half
a module, and an exception from one can leave a package broken for good. So the work is done on a thread of its own,
where no handler runs, and `fork` waits for it.
"""

import _thread

# These two hold a lock during a fork. Imported first, they take it after the wait, so loading can still have it.
# Python also refuses to import the first, which SciPy needs, once the main thread has ended.
import concurrent.futures.thread  # noqa: F401
import functools
import importlib
import logging  # noqa: F401
import os
import queue
import threading
import traceback
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

_loading = threading.RLock()


class _Current(threading.local):
    has_lock = False


_current = _Current()


def once(function: _Function) -> _Function:
    """As `functools.cache`, for a function that imports or loads something."""
    cached = functools.cache(function)  # whoever was second in the queue finds the result here

    @functools.wraps(function)
    def first_use(*arguments: Any) -> Any:
        return sheltered(functools.partial(cached, *arguments))

    return cast(_Function, functools.cache(first_use))


@functools.cache
def load(module: str) -> Any:
    """The module, imported at its first use. An import statement inside a function is safe after this."""
    return sheltered(functools.partial(importlib.import_module, module))


def sheltered(work: Callable[[], Any]) -> Any:
    """The result of `work`, which runs to its end even if this thread is interrupted."""
    if _current.has_lock or _is_importing():
        return work()
    outcomes: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    process = os.getpid()
    try:
        _thread.start_new_thread(_load, (work, outcomes))  # `Thread.start` takes locks that a handler could meet
    except RuntimeError:  # no more threads to be had
        return work()
    while os.getpid() == process:
        try:
            result, error = outcomes.get(timeout=0.1)
        except queue.Empty:
            continue
        if error is not None:
            raise error
        return result
    return sheltered(work)  # a handler has forked, and this is the child


def _load(work: Callable[[], Any], outcomes: queue.SimpleQueue[tuple[Any, BaseException | None]]) -> None:
    _current.has_lock = True
    try:
        with _loading:
            result = work()
    except BaseException as error:
        outcomes.put((None, error))
    else:
        outcomes.put((result, None))


def _is_importing() -> bool:
    """Such a thread holds the locks of modules that another thread might have to wait for."""
    return any(frame.f_code.co_filename == "<frozen importlib._bootstrap>" for frame, _ in traceback.walk_stack(None))


if hasattr(os, "register_at_fork"):
    # Functions written in C, which no signal handler can cut short. A thread keeps its identity in the child.
    os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)
    _taken, _given_up = (functools.partial(setattr, _current, "has_lock", flag) for flag in (True, False))
    os.register_at_fork(before=_taken, after_in_parent=_given_up, after_in_child=_given_up)
