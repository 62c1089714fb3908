"""Imports and other set-up that wait for their first use, safe from forks and signal handlers.

Half an import is of no use to anyone: a forked child would wait for its lock for ever, a signal handler would find half
a module, and an exception from one can leave a package broken for good. So the work is done on a thread of its own,
where no handler runs, and `fork` waits for it.
"""

# These two hold a lock during a fork. Imported first, they take it after the wait, so loading can still have it.
# Python also refuses to import the first, which SciPy needs, once the main thread has ended.
import concurrent.futures.thread  # noqa: F401
import functools
import importlib
import logging  # noqa: F401
import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, TypeVar, cast

from gpu_linalg._signals import reraise_if_from_handler, undisturbed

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
    """The result of `work`, which neither a signal handler nor a fork can cut short."""
    if _current.has_lock or _is_importing():
        return work()
    return undisturbed(functools.partial(_with_lock, work))


def _with_lock(work: Callable[[], Any]) -> Any:
    with _loading:
        try:
            _current.has_lock = True
            return work()
        finally:
            _current.has_lock = False


def start_daemon(name: str, function: Callable[..., object], *arguments: object) -> threading.Thread | None:
    """A thread that is to last. None if none is to be had."""
    if sys.is_finalizing():
        return None
    thread = threading.Thread(target=function, args=arguments, name=name, daemon=True)
    try:
        sheltered(thread.start)
    except RuntimeError as error:
        reraise_if_from_handler(error)
        return None
    return thread


def _is_importing() -> bool:
    """Such a thread holds the locks of modules that another thread might have to wait for."""
    return any(frame.f_code.co_filename == "<frozen importlib._bootstrap>" for frame, _ in traceback.walk_stack(None))


if hasattr(os, "register_at_fork"):
    # Functions written in C, which no signal handler can cut short. A thread keeps its identity in the child.
    os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)
    _taken, _given_up = (functools.partial(setattr, _current, "has_lock", flag) for flag in (True, False))
    os.register_at_fork(before=_taken, after_in_parent=_given_up, after_in_child=_given_up)
