"""What the one path sees of a resident array."""

from typing import TypeVar

from gpu_linalg._memory.store import Store
from gpu_linalg._operands.dense import Dense


class Handle:
    __slots__ = ("__weakref__", "_store", "_transposed")

    def __init__(self, store: Store, transposed: bool = False) -> None:
        self._store = store
        self._transposed = transposed

    def _operand(self) -> Dense:
        store = self._store
        array = store.array
        if store.closed:
            raise ValueError("this resident array is closed")
        return Dense(array.T if self._transposed else array, store, self._transposed)


# A resident `out`, which is what its call returns.
Out = TypeVar("Out", bound=Handle)
