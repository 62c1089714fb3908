"""The memory of an Array: results beside its rows, views of them, and new values for them."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, Self

from numpy.typing import NDArray

from gpu_linalg._arrays.residency import hold
from gpu_linalg._arrays.resident import Resident
from gpu_linalg._arrays.transfer_events import report_transfer
from gpu_linalg._backends.device.array import DType
from gpu_linalg._memory import spares
from gpu_linalg._memory.store import Store
from gpu_linalg._memory.tally import Tally
from gpu_linalg._operands.protocol import Shape
from gpu_linalg._operands.view import Dimension, View
from gpu_linalg._ops.map import Cast, elementwise
from gpu_linalg._run.host_route import fresh_result


class ArrayBase(Resident):
    __slots__ = ("_base", "_ticket")
    _keeps_rows = True
    _base: "ArrayBase"  # of a view, which must keep the store out of the pool
    _ticket: spares.Ticket  # of a result

    @property
    def T(self) -> Self:
        """A view of the same data: closing either closes both."""
        return self._sharing(not self._transposed, self._view)

    @property
    def _rows_first(self) -> bool:
        """False for the transpose of a matrix, and for an array without dimensions."""
        return self.ndim == 1 or (self.ndim > 1 and not self._transposed)

    @staticmethod
    def _type_on_devices(dtype: DType) -> DType | None:
        """Masks and counts keep their type, so that comparing and adding them is exact."""
        return dtype.newbyteorder("=") if dtype.kind in "biu" else None

    def _beside(self, shape: Shape, dtype: DType, column_major: bool) -> Self:
        """A result for its rows, with unspecified values."""
        own, view = self._store, self._view
        layout = own.layout if view is None else own.layout.window(view.starts[0], shape[0])
        store = spares.take((shape, dtype, column_major), layout)
        if store is None:
            array = fresh_result(shape, dtype, "F" if column_major else "C")
            store = Store(array, owned=True, dtype=self._type_on_devices(dtype))
        elif layout.parts:
            store.follow(own.leader)
        store.source = None if layout.parts else _source_after(own)
        result = type(self)(store)
        result._ticket = spares.ticket_for(result, store)
        return result

    def _with_other_rows(self, shape: Shape) -> Self:
        """A result of its type, with unspecified values, which the call that fills it places."""
        array = fresh_result(shape, self.dtype, "C")
        return type(self)(Store(array, owned=True, dtype=self._type_on_devices(self.dtype)))

    def _holding(self, values: NDArray[Any]) -> Self:
        """A result for its rows that was computed on the host."""
        return hold(type(self), values, copy=True)

    def _sharing(self, transposed: bool, view: View | None) -> Self:
        whole = view == View.whole(self._store.host.shape)
        other = type(self)(self._store, transposed, None if whole else view)
        other._base = getattr(self, "_base", self)
        return other

    def _viewed(self, index: Any) -> Self | None:
        """The view that a basic index picks. None unless the rows stay its first or its last axis."""
        view = self._picked_by(index)
        if view.begins_with_rows:
            return self._sharing(False, view)
        return self._sharing(True, view.T) if view.T.begins_with_rows else None

    def _one_row(self, index: Any) -> Self | None:
        """If a basic index picks from one row only, a view of that with an axis of length 1 before it."""
        view = self._picked_by(index)
        if not view.starts or any(dimension.stored == 0 for dimension in view.dimensions):
            return None
        return self._sharing(False, View(view.starts, (Dimension(0, 1, 1), *view.dimensions)))

    def _picked_by(self, index: Any) -> View:
        self._host_view()[index]  # for NumPy's errors
        view = self._view or View.whole(self._store.array.shape)
        return (view.T if self._transposed else view).indexed(index if type(index) is tuple else (index,))

    def _is_same_view(self, other: object) -> bool:
        place = (self._store, self._transposed, self._view)
        return isinstance(other, ArrayBase) and (other._store, other._transposed, other._view) == place

    def _few_values(self) -> NDArray[Any]:
        """A copy of a view of a few rows, for which the others do not come to the host."""
        view, store = self._view, self._store
        if view is None or not store.bytes_to_fetch():
            return self._current_values().copy()
        (first, *others), (_, step, length) = view.starts, view.dimensions[0]
        low, high = sorted([first, first + step * (length - 1)])
        low = max(low - 1, 0)  # work on a single row is not sent to where it lies
        rows = self._sharing(False, View.whole(store.array.shape).indexed((slice(low, high + 2),)))
        values = View((first - low, *others), view.dimensions).of(elementwise(Cast(self.dtype), rows).numpy())
        return values.T if self._transposed else values

    def _assign(self, values: "ArrayBase") -> None:
        """Take the values of a result of its shape and type, which nobody may use afterwards."""
        store = self._writable_store()
        if self._view is None and not (store.lent or (self._transposed and self.ndim > 1)):
            store.exchange(values._store)
            return
        with self._written_on_host(recorded=bool(store.shards)) as target:
            target[...] = values._current_values()

    @contextmanager
    def _written_on_host(self, recorded: bool = True) -> Iterator[NDArray[Any]]:
        """Its current values, to be changed in place."""
        store = self._writable_store()
        values = self._fetched_on_record() if recorded else self._current_values()
        try:
            yield values
        finally:
            store.overwrite()
            if store.exported:  # the other library reads the device's memory
                began, tally = perf_counter(), Tally()
                store.upload([shard.worker for shard in store.shards], tally)
                report_transfer("upload", self, tally.bytes_in, began)

    def _writable_store(self) -> Store:
        if not self._store.owned:
            raise ValueError("this array borrows its values, and is read-only; make it with asarray(x, copy=True)")
        return self._store


def _source_after(store: Store) -> "weakref.ref[Store]":
    """The earliest array behind a result of `store` that is still open, and on the host alone."""
    earlier = store.source() if store.source else None
    return weakref.ref(store if earlier is None or earlier.layout.parts or earlier.closed else earlier)
