"""Which rows lie on which worker. Arrays of equal layouts meet in a call without moving."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from gpu_linalg._backends.device.array import DType, type_name
from gpu_linalg._memory.gpu import Gpu, Worker
from gpu_linalg._memory.row_sizes import RowSizes

Span = tuple[int, int]


class Part(NamedTuple):
    worker: Worker
    start: int
    stop: int


class RowLayout(NamedTuple):
    """The rows that are in no part lie on the host alone."""

    rows: int
    parts: tuple[Part, ...] = ()  # in the order of their rows

    @property
    def gaps(self) -> list[Span]:
        starts, stops = [0, *(part.stop for part in self.parts)], [*(part.start for part in self.parts), self.rows]
        return [(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]

    @property
    def rows_on_host(self) -> int:
        return sum([stop - start for start, stop in self.gaps])

    def window(self, start: int, rows: int) -> "RowLayout":
        """The layout of an array that has these rows of it."""
        cuts = [(part.worker, max(part.start - start, 0), min(part.stop - start, rows)) for part in self.parts]
        return RowLayout(rows, tuple([Part(*cut) for cut in cuts if cut[1] < cut[2]]))

    def rows_on(self, gpu: Gpu) -> int:
        return sum([stop - start for worker, start, stop in self.parts if worker.gpu is gpu])

    def filled(
        self, workers: Sequence[Worker], capacities: Sequence[int], dtype: DType, sizes: RowSizes
    ) -> "RowLayout":
        """With its gaps divided among the workers by their speed in the type, as far as each has room for mean rows."""
        parts, speeds = list(self.parts), [worker.gpu.speeds[type_name(dtype)] for worker in workers]
        for start, stop in self.gaps:
            spans = divide(sizes, start, stop, speeds, capacities)
            capacities = [most - sizes.in_mean_rows(*span) for most, span in zip(capacities, spans, strict=True)]
            parts += [Part(worker, *span) for worker, span in zip(workers, spans, strict=True) if span[0] < span[1]]
        return RowLayout(self.rows, tuple(sorted(parts, key=lambda part: part.start)))


def divide(
    sizes: RowSizes, start: int, stop: int, weights: Sequence[float], capacities: Sequence[int] | None = None
) -> list[Span]:
    """Consecutive ranges whose bytes are in proportion to the weights. Capacities count rows of the mean size."""
    if not sizes.ragged:
        return list(itertools.pairwise(itertools.accumulate(split(stop - start, weights, capacities), initial=start)))
    length = sizes.in_mean_rows(start, stop)
    most = capacities or [length] * len(weights)
    return list(itertools.pairwise(sizes.edges(start, stop, split(length, weights, most), most)))


def split(length: int, weights: Sequence[float], capacities: Sequence[int] | None = None) -> list[int]:
    """Lengths in proportion to the weights. What one cannot hold goes to the others, as far as they can."""
    capacities = capacities or [length] * len(weights)
    lengths = [0] * len(weights)
    remaining = sum(weights)
    for index in sorted(range(len(weights)), key=lambda i: capacities[i] / weights[i]):
        lengths[index] = min(capacities[index], length, math.ceil(length * weights[index] / remaining - 1e-6))
        length -= lengths[index]
        remaining = max(remaining - weights[index], min(weights))
    for index, capacity in enumerate(capacities):  # what rounding left over
        extra = min(length, capacity - lengths[index])
        lengths[index] += extra
        length -= extra
    return lengths
