"""Living with signal handlers, which run in the main thread between any two steps, and may raise or call anything."""

import _thread
import contextvars
import functools
import inspect
import os
import queue
import sys
import traceback
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def reraise_if_from_handler(error: BaseException) -> None:
    """For code that gets round an error: a handler may raise any type, and `TimeoutError` is even an `OSError`.

    A handler is known by being given the very frame that it was called from.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__ and error.__traceback__.tb_next):
        names, rest, _keywords, values = inspect.getargvalues(frame)
        extra = values.get(rest) if rest else None
        arguments = (*map(values.get, names), *(extra if isinstance(extra, tuple) else ()))
        if frame.f_back is not None and any(argument is frame.f_back for argument in arguments):
            raise error


def start_thread(function: Callable[..., object], *arguments: object) -> bool:
    """In one step, where `Thread.start` takes locks that a handler could meet. False if no thread is to be had."""
    if sys.is_finalizing():  # Python 3.11 would start it, and never let it run
        return False
    try:
        _thread.start_new_thread(function, arguments)
    except RuntimeError as error:
        reraise_if_from_handler(error)
        return False
    return True


def undisturbed(work: Callable[[], Result]) -> Result:
    """The result of `work`, done on a thread where no handler runs. It goes on if this one is interrupted."""
    outcomes: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def report() -> None:
        try:
            outcomes.put((work(), None))
        except BaseException as error:
            outcomes.put((None, error))

    process = os.getpid()
    if start_thread(report):
        while os.getpid() == process:  # in the child of a handler that forks, the thread is gone
            try:
                result, error = outcomes.get(timeout=0.1)
            except queue.Empty:
                continue
            if error is not None:
                raise error
            return cast(Result, result)
    return work()


def in_own_context(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """`numpy.errstate` is undone by Python code, which an exception can skip. Then only a copy is left changed."""

    @functools.wraps(function)
    def isolated(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return contextvars.copy_context().run(function, *args, **kwargs)

    return isolated
