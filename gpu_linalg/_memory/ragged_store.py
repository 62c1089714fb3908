"""A resident array of the entries of ragged rows, such as a sparse matrix's values."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from gpu_linalg._backends.device.array import DType
from gpu_linalg._memory.layout import Span
from gpu_linalg._memory.row_sizes import Offsets, RowSizes
from gpu_linalg._memory.store import Store


class RaggedStore(Store):
    """Its layout counts rows, like those of the arrays beside it, and a shard holds its rows' entries."""

    def __init__(
        self,
        array: NDArray[Any],
        starts: Store,
        *,
        owned: bool,
        dtype: DType,
        on_close: Callable[[], None] | None = None,
    ) -> None:
        self._starts = starts
        super().__init__(array, owned=owned, dtype=dtype, on_close=on_close)
        self.placeable = starts.placeable

    @property
    def rows(self) -> int:
        return self._starts.rows

    @property
    def row_bytes(self) -> int:
        return self.sizes.mean

    @property
    def sizes(self) -> RowSizes:
        return RowSizes(self.rows, 0, ((self._offsets, self.dtype.itemsize),))

    def span_of(self, start: int, stop: int) -> Span:
        return self._offsets.of(start, stop)

    @property
    def _offsets(self) -> Offsets:
        return Offsets(self._starts.array, len(self.array))
