"""Telling a signal handler's exception from a failure of the work that it interrupted."""

import inspect
import traceback


def reraise_if_from_handler(error: BaseException) -> None:
    """For code that gets round an error: a handler may raise any type, and `TimeoutError` is even an `OSError`.

    A handler is known by being given the very frame that it was called from.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__ and error.__traceback__.tb_next):
        names, rest, _, values = inspect.getargvalues(frame)
        extra = values.get(rest) if rest else None
        arguments = (*map(values.get, names), *(extra if isinstance(extra, tuple) else ()))
        if frame.f_back is not None and any(argument is frame.f_back for argument in arguments):
            raise error
