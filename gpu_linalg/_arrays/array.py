"""Resident arrays whose results stay with their rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpu_linalg._arrays.residency import hold
from gpu_linalg._arrays.resident import Resident
from gpu_linalg._backends.device.array import DType
from gpu_linalg._memory import spares
from gpu_linalg._memory.store import Store
from gpu_linalg._operands.protocol import Shape
from gpu_linalg._operands.reading import DeviceTensor, Matrixlike
from gpu_linalg._operands.view import View
from gpu_linalg._run.host_route import fresh_result


class Array(Resident):
    __slots__ = ("_base", "_ticket")
    _keeps_rows = True
    _base: "Array"  # of a view, which must keep the store out of the pool
    _ticket: spares.Ticket  # of a result

    @property
    def T(self) -> "Array":
        """A view of the same data: closing either closes both."""
        return self._sharing(not self._transposed, self._view)

    @staticmethod
    def _type_on_devices(dtype: DType) -> DType | None:
        """Masks and counts keep their type, so that comparing and adding them is exact."""
        return dtype.newbyteorder("=") if dtype.kind in "biu" else None

    def _beside(self, shape: Shape, dtype: DType, column_major: bool) -> "Array":
        """A result for its rows, with unspecified values."""
        own, view = self._store, self._view
        layout = own.layout if view is None else own.layout.window(view.starts[0], shape[0])
        store = spares.take((shape, dtype, column_major), layout)
        if store is None:
            array = fresh_result(shape, dtype, "F" if column_major else "C")
            store = Store(array, owned=True, dtype=self._type_on_devices(dtype))
        elif layout.parts:
            store.follow(own.leader)
        result = Array(store)
        result._ticket = spares.ticket_for(result, store)
        return result

    def _sharing(self, transposed: bool, view: View | None) -> "Array":
        whole = view == View.whole(self._store.host.shape)
        other = Array(self._store, transposed, None if whole else view)
        other._base = getattr(self, "_base", self)
        return other

    def _viewed(self, index: Any) -> "Array | None":
        """The view that a basic index picks. None unless the rows stay its first or its last axis."""
        self._host_view()[index]  # for NumPy's errors
        view = self._view or View.whole(self._store.array.shape)
        view = (view.T if self._transposed else view).indexed(index if type(index) is tuple else (index,))
        if view.begins_with_rows:
            return self._sharing(False, view)
        return self._sharing(True, view.T) if view.T.begins_with_rows else None

    def _assign(self, values: "Array") -> None:
        """Take the values of a result of its shape and type, which nobody may use afterwards."""
        store = self._writable_store()
        if self._view is None and not (store.lent or (self._transposed and self.ndim > 1)):
            store.exchange(values._store)
            return
        with self._written_on_host() as target:
            target[...] = values._current_values()

    @contextmanager
    def _written_on_host(self) -> Iterator[NDArray[Any]]:
        """Its current values, to be changed in place."""
        store = self._writable_store()
        values = self._fetched_on_record()
        try:
            yield values
        finally:
            store.overwrite()

    def _writable_store(self) -> Store:
        if not self._store.owned:
            raise ValueError("this array borrows its values, and is read-only; make it with asarray(x, copy=True)")
        return self._store


def asarray(x: Matrixlike | DeviceTensor, *, copy: bool = False, dtype: DTypeLike | None = None) -> Array:
    if isinstance(x, Array) and not copy and (dtype is None or x.dtype == np.dtype(dtype)):
        return x
    return hold(Array, x, copy, dtype)
