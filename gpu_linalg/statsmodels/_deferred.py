"""Attributes that statsmodels computes at once, and that here wait until they are read."""

from collections.abc import Callable
from typing import Any


class Deferred(property):
    """The value lies in the model's `__dict__` under its own name, as in statsmodels' pickles."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        name = compute.__name__

        def read(model: Any) -> Any:
            state = vars(model)
            if name not in state:
                if model.exog is None:  # `remove_data` drops X, and then looks at what else there is
                    return None
                state[name] = compute(model)
            return state[name]

        def write(model: Any, value: Any) -> None:
            vars(model)[name] = value

        def forget(model: Any) -> None:
            vars(model).pop(name, None)

        super().__init__(read, write, forget)
        self.__doc__ = compute.__doc__
