"""What the one path sees of a resident array."""

from typing import TypeVar

from gpu_linalg._memory.store import Store
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.view import View


class Handle:
    __slots__ = ("__weakref__", "_store", "_transposed", "_view")
    _keeps_rows = False  # whether a result with its rows is an array like it, which `_beside` makes

    def __init__(self, store: Store, transposed: bool = False, view: View | None = None) -> None:
        """The view is taken first."""
        if not isinstance(store, Store):
            raise TypeError(f"{type(self).__name__} is not called directly; use gl.asarray(x) or gl.resident(x)")
        self._store = store
        self._transposed = transposed
        self._view = view

    def _operand(self) -> Dense:
        keeper = self if self._keeps_rows else None
        return Dense(self._host_view(), self._store, self._transposed, view=self._view, keeper=keeper)

    def _host_view(self) -> Array:
        """Its values are current only after the store's `fetch`."""
        array = self._store.host if self._view is None else self._view.of(self._store.host)
        return array.T if self._transposed else array


# A resident `out`, which is what its call returns.
Out = TypeVar("Out", bound=Handle)
