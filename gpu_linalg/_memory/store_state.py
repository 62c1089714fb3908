"""What a store holds, and the questions that plans and placement ask of it."""

import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from numpy.typing import NDArray

from gpu_linalg._backends.device.array import ITEM_BYTES, DType, device_type, is_column_major, is_narrower
from gpu_linalg._memory.card_memory import CardMemory
from gpu_linalg._memory.gpu import Gpu, Worker
from gpu_linalg._memory.layout import Part, RowLayout, Span
from gpu_linalg._memory.room import Occasion
from gpu_linalg._memory.row_sizes import RowSizes
from gpu_linalg._memory.shard import Shard
from gpu_linalg.policy import Policy

# Zeros need no upload. A call that began to overwrite the array and failed leaves it spoiled.
Contents = Literal["zeros", "values", "spoiled", "closed"]


class StoreState:
    """No question changes anything. Its subclasses hold the transitions, each of which ends with `_changed`."""

    replicated = False  # whether each worker holds all the rows, instead of a share
    layout: RowLayout
    signature: str

    def __init__(self, array: NDArray[Any], owned: bool, contents: Contents, dtype: DType | None) -> None:
        """`dtype` is the type on the devices, where that is not to be the usual one."""
        usual = device_type(array.dtype)
        # Small integers keep their size, unless their devices turn out to have no kernel that widens them.
        self.narrowed = dtype is None and is_narrower(array.dtype, usual)
        self.array, self.owned = array, owned
        self.dtype = dtype or (array.dtype.newbyteorder("=") if self.narrowed else usual)
        convertible = dtype is not None or array.dtype.kind in "biu" or array.dtype.char in "dfe"
        self.placeable = array.ndim > 0 and array.size > 0 and convertible
        self._contents = contents
        self._pinned = False  # to its cards: it has been an `out`, or its memory is another library's
        self._lent = False  # another library has seen its device memory, which may therefore not move
        self._shards: list[Shard] = []
        self._leader: weakref.ref[Self] | None = None
        self._bundle: tuple[weakref.ref[Self], ...] = ()
        self._bundle_breadth = 0
        self._placed: Occasion | None = None
        self._refused: RowLayout | None = None  # a leader's layout, for which it had no room
        self._reserve = 0
        self.lock = threading.RLock()
        self._description = f"{array.shape} {array.strides} {array.dtype.str} {self.dtype.str} {owned} {type(self)}"
        self.kind = array.shape, array.dtype, is_column_major(array)  # what the pool of temporaries sorts by
        self._changed()

    @property
    def shards(self) -> tuple[Shard, ...]:
        return tuple(self._shards)

    @property
    def rows(self) -> int:
        return len(self.array) if self.array.ndim else 0

    @property
    def row_bytes(self) -> int:
        return self.array.size // len(self.array) * self.dtype.itemsize

    @property
    def sizes(self) -> RowSizes:
        return RowSizes(self.rows, self.row_bytes)

    @property
    def breadth(self) -> int:
        """The bytes that a row counts as. The broadest array leads, and tells matrices from vectors."""
        if self._bundle or self.array.ndim < 2 or self.dtype.kind == "f":
            return self._bundle_breadth or self.row_bytes
        return self.row_bytes // self.dtype.itemsize * ITEM_BYTES  # its products are in floats

    @property
    def bundled(self) -> bool:
        return bool(self._bundle)

    @property
    def members(self) -> list[Self]:
        """Those that are placed with it, itself among them."""
        return [store for reference in self._bundle if (store := reference()) is not None] or [self]

    def span_of(self, start: int, stop: int) -> Span:
        """Where these rows lie along the array's first dimension."""
        return start, stop

    @property
    def closed(self) -> bool:
        return self._contents == "closed"

    @property
    def host(self) -> NDArray[Any]:
        array = self.array  # read first, since closing replaces it
        if self._contents == "closed":
            raise ValueError("this resident array is closed")
        return array

    @property
    def occasion(self) -> Occasion | None:
        return self._placed

    @property
    def reserve(self) -> int:
        """What a call that evicted it needed on a card."""
        return self._reserve

    @property
    def lent(self) -> bool:
        return self._lent

    @property
    def reusable(self) -> bool:
        """As another result, once its handles have gone."""
        return not self._lent and self._contents != "closed"

    @property
    def exported(self) -> bool:
        return any(shard.exported for shard in self.shards)

    @property
    def evictable(self) -> bool:
        """Whether its devices hold nothing that the host lacks, or that another library uses."""
        return not (self._pinned or self.exported or self.bytes_to_fetch())

    @property
    def leader(self) -> Self:
        """The array whose layout it shares, while that is on the devices; otherwise itself."""
        leader = self._leader() if self._leader else None
        return leader if leader is not None and leader._shards else self

    def is_placed_for(self, workers: Sequence[Worker]) -> bool:
        return (placed := self._placed) is not None and placed.workers == workers

    def is_whole_on(self, workers: Sequence[Worker]) -> bool:
        return not self.layout.gaps

    def limit_has_risen(self, workers: Sequence[Worker], policy: Policy) -> bool:
        """Since some rows found no room."""
        placed = self._placed
        return (
            placed is not None
            and Occasion.of(workers, None, policy).limit > placed.limit
            and (self._refused is not None or not self.is_whole_on(workers))
        )

    def bytes_apart_from(self, leader: "StoreState") -> int:
        """What each call beside it has to send, if an earlier one found no room to follow it."""
        if self._placed is None or self._refused != leader.layout:
            return 0
        return self._bytes_outside([part for part in leader.layout.parts if self.shard_with(*part)])

    def bytes_to_upload(self, workers: Sequence[Worker]) -> int:
        """What a call on these workers has to send. A first placement is free: the array is declared reused."""
        if not self.is_placed_for(workers):
            return 0
        return self._bytes_outside([s.part for s in self.shards if s.current != "host" and s.worker in workers])

    def bytes_to_fetch(self) -> int:
        return sum([shard.buffer.nbytes for shard in self.shards if shard.current == "device"])

    def bytes_on(self, memory: CardMemory) -> int:
        """What it takes of the card's memory limit."""
        return sum([s.buffer.nbytes for s in self.shards if s.worker.gpu.memory is memory and s.buffer.keeper is None])

    def shard_with(self, worker: Worker, start: int, stop: int) -> Shard | None:
        for shard in self._shards[:]:
            if shard.worker is worker and shard.start <= start and stop <= shard.stop:
                return shard
        return None

    def results_on(self, gpu: Gpu) -> list[Shard]:
        """The rows whose values are on this card alone."""
        return [shard for shard in self.shards if shard.worker.gpu is gpu and shard.current == "device"]

    def overlaps(self, other: "StoreState") -> bool:
        """Device memory that it has lent may have come back as another array."""
        return other is self or (self._lent and any(own.overlaps(its) for own in self.shards for its in other.shards))

    def _bytes_outside(self, parts: Iterable[Part]) -> int:
        sizes = self.sizes
        return sizes.between(0, sizes.rows) - sum([sizes.between(part.start, part.stop) for part in parts])

    def _changed(self) -> None:
        """The signature is all that a plan depends on. It is text, whose hash Python keeps."""
        self.layout = RowLayout(self.rows, tuple([shard.part for shard in self.shards]))
        rows = [(shard.worker.number, shard.start, shard.stop, shard.current) for shard in self.shards]
        placed = self._placed and (self._placed.limit, [worker.number for worker in self._placed.workers])
        self.signature = f"{self._description} {self._contents} {self._pinned} {self._lent} {placed} {rows}"
        if self._refused is not None:
            self.signature += f" {[(worker.number, start, stop) for worker, start, stop in self._refused.parts]}"
