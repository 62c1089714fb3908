"""Vectors that are computed when a formula first asks for them."""

from collections.abc import Callable
from typing import Any


class lazy:
    """`functools.cached_property` without its lock, which in Python 3.11 would make threads fit one at a time."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        value = vars(instance)[self._function.__name__] = self._function(instance)
        return value


def times(a: Any, b: Any) -> Any:
    """A product that makes no pass over the rows for a factor of 1."""
    if type(a) is float and a == 1:
        return b
    return a if type(b) is float and b == 1 else a * b
