"""What planning and running need to know of an operand, whatever its kind."""

from collections.abc import Hashable
from typing import Any, Protocol

from numpy.typing import NDArray

from gpu_linalg._backends.device.array import DType, Ranges
from gpu_linalg._memory.store import Store
from gpu_linalg._operands.labels import Origin
from gpu_linalg._operands.view import View

Array = NDArray[Any]
Shape = tuple[int, ...]


class Operand(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def ndim(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def dtype(self) -> DType: ...

    @property
    def nbytes(self) -> int:
        """On the host."""

    @property
    def form(self) -> str:
        """For the record: "C", "F", "strided" or "sparse"."""

    @property
    def signature(self) -> Hashable:
        """All that a plan for it depends on, which no address is part of."""

    @property
    def values(self) -> Any:
        """What a host kernel is given. A resident operand's are current only after its store's `fetch`."""

    @property
    def buffers(self) -> tuple[Array, ...]:
        """The host memory that it reads."""

    @property
    def store(self) -> Store | None:
        """Set if it is resident."""

    @property
    def device_store(self) -> Store | None:
        """The store, if a kernel can use this view of its rows on a device."""

    @property
    def transposed(self) -> bool:
        """Whether it is its store's transpose, so that the stored rows lie along its last dimension."""

    @property
    def view(self) -> View | None:
        """Set if it is only part of its store, before any transposition."""

    @property
    def keeper(self) -> Any:
        """The `Array` that it is, or None."""

    @property
    def origin(self) -> Origin | None:
        """Set if it was read from a container that may have labels."""

    def cut(self, ranges: Ranges) -> Any:
        """Its `values` inside one (start, stop) for each dimension."""
