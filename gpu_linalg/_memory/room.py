"""The room for rows on the cards, and the layouts that fit it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gpu_linalg._backends.device.array import DType
from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg._memory.card_memory import Room
from gpu_linalg._memory.gpu import Gpu, Worker
from gpu_linalg._memory.layout import Part, RowLayout
from gpu_linalg._memory.row_sizes import RowSizes
from gpu_linalg._memory.tally import Tally
from gpu_linalg.policy import Policy

# Beside each of its rows a matrix leaves this much for a fit's vectors: eight of float64. No wider array counts as one.
VECTOR_BYTES = 64
_ONE_VECTOR = 8

Rooms = defaultdict[Gpu, Room]


class Occasion(NamedTuple):
    """What an array was last placed under. Until that changes, placing it again would change nothing."""

    workers: Sequence[Worker]
    offered: RowLayout | None
    openings: int
    limit: int

    @classmethod
    def of(cls, workers: Sequence[Worker], offered: RowLayout | None, policy: Policy) -> "Occasion":
        memories = [worker.gpu.memory for worker in workers]
        return cls(workers, offered, sum([m.openings for m in memories]), sum([m.limit(policy) for m in memories]))

    def is_roomier_than(self, earlier: "Occasion", policy: Policy) -> bool:
        """Other arrays come and go, and must not change a deterministic layout."""
        return self.limit > earlier.limit or (self.openings != earlier.openings and not policy.deterministic)


def rooms_on(workers: Sequence[Worker], policy: Policy, reserve: int, tally: Tally) -> Rooms:
    """A card that does not answer has none."""
    rooms: Rooms = defaultdict(Room)
    for worker in workers:
        try:  # under the claim, since opening a worker takes memory too
            rooms[worker.gpu] = worker.run(lambda claimed: claimed.gpu.memory.room_for_rows(policy, reserve))
        except DeviceFault as fault:
            tally.note_fault(worker.gpu, fault)
    return rooms


def capacities_of(workers: Sequence[Worker], rooms: Rooms, row_bytes: int) -> list[int]:
    return [max(0, rooms[worker.gpu].alone) // row_bytes // worker.gpu.count_in(workers) for worker in workers]


def own_layout(
    present: RowLayout,
    sizes: RowSizes,
    breadth: int,
    dtype: DType,
    workers: Sequence[Worker],
    rooms: Rooms,
    vectors_on: Callable[[Gpu], int],
) -> RowLayout:
    """A matrix leaves room for its vectors, but for fewer if that keeps all its rows on the cards.

    `vectors_on` gives the bytes of those that exist already.
    """
    row_bytes = sizes.mean

    def capacities(beside: int, existing: Mapping[Gpu, int]) -> list[int]:
        rows = []
        for worker, alone in zip(workers, capacities_of(workers, rooms, row_bytes), strict=True):
            gpu = worker.gpu
            room = rooms[gpu].with_vectors + existing.get(gpu, 0) - beside * present.rows_on(gpu)
            rows.append(min(alone, max(0, room) // (row_bytes + beside) // gpu.count_in(workers)))
        return rows

    def lacking(beside: int) -> int:
        return sum([sizes.widened(beside).in_mean_rows(*gap) for gap in present.gaps])

    most = min(breadth, VECTOR_BYTES) if breadth > _ONE_VECTOR else 0
    if min(ample := capacities(most, {})) >= lacking(0) and min(ample) >= lacking(most):
        return present.filled(workers, ample, dtype, sizes)
    existing = {gpu: vectors_on(gpu) for gpu in rooms}
    choices = {beside: capacities(beside, existing) for beside in (*range(most, 0, -_ONE_VECTOR), 0)}
    beside = next((beside for beside, rows in choices.items() if sum(rows) >= lacking(beside)), most)
    return present.filled(workers, choices[beside], dtype, sizes.widened(beside))


def replicated_layout(present: RowLayout, row_bytes: int, workers: Sequence[Worker], rooms: Rooms) -> RowLayout:
    """All rows on each worker that has them already, or has room for them."""
    holders, rows = {part.worker for part in present.parts}, present.rows
    pairs = zip(workers, capacities_of(workers, rooms, row_bytes), strict=True)
    added = [Part(worker, 0, rows) for worker, most in pairs if worker not in holders and most >= rows]
    return RowLayout(rows, (*present.parts, *added))


def can_follow(
    present: RowLayout, offered: RowLayout, own: RowLayout, sizes: RowSizes, breadth: int, rooms: Rooms
) -> bool:
    """A matrix gives up no rows on the cards to follow."""
    vector = breadth <= VECTOR_BYTES
    growth: Counter[Gpu] = Counter()
    for sign, layout in ((1, offered), (-1, present)):
        for worker, start, stop in layout.parts:
            growth[worker.gpu] += sign * sizes.between(start, stop)
    asked = {part.worker.gpu for part in offered.parts if part not in present.parts}
    fits = all(growth[gpu] <= (rooms[gpu].with_vectors if vector else rooms[gpu].alone) for gpu in asked)
    return fits and (vector or offered.rows_on_host <= own.rows_on_host)
