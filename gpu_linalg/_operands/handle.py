"""What the one path sees of a resident array."""

from typing import TypeVar

from gpu_linalg._memory.store import Store
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array


class Handle:
    __slots__ = ("__weakref__", "_store", "_transposed")

    def __init__(self, store: Store, transposed: bool = False) -> None:
        self._store = store
        self._transposed = transposed

    def _operand(self) -> Dense:
        return Dense(self._host_view(), self._store, self._transposed)

    def _host_view(self) -> Array:
        """Its values are current only after the store's `fetch`."""
        array = self._store.host
        return array.T if self._transposed else array


# A resident `out`, which is what its call returns.
Out = TypeVar("Out", bound=Handle)
