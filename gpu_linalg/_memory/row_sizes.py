"""The bytes in a range of rows. Rows are *ragged* if each has its own number of entries, as in a sparse matrix."""

import bisect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MOST_MARKS = 1024


class Offsets(NamedTuple):
    """Where the rows begin in an array that holds their entries, one row after another."""

    starts: NDArray[Any]  # counted from the first of them
    entries: int

    def at(self, row: int) -> int:
        return int(self.starts[row]) - int(self.starts[0]) if row < len(self.starts) else self.entries

    def of(self, start: int, stop: int) -> tuple[int, int]:
        return self.at(start), self.at(stop)

    def marks(self) -> tuple[int, bytes]:
        """A step and, as int64, the entries before every such row, and last all of them."""
        step = max(1, -(-len(self.starts) // _MOST_MARKS))
        sampled = self.starts[::step].astype(np.int64)
        return step, np.append(sampled - sampled[:1], self.entries).tobytes()


class RowSizes(NamedTuple):
    rows: int
    fixed: int  # bytes that every row has
    ragged: tuple[tuple[Offsets, int], ...] = ()  # each with the bytes of an entry

    @classmethod
    def together(cls, all_sizes: Iterable["RowSizes"]) -> "RowSizes":
        rows, fixed, ragged = zip(*all_sizes, strict=True)
        return cls(rows[0], sum(fixed), sum(ragged, ()))

    @property
    def mean(self) -> int:
        """Rounded up, and never 0."""
        return max(1, -(-self.between(0, self.rows) // self.rows))

    def between(self, start: int, stop: int) -> int:
        entries = [(offsets.at(stop) - offsets.at(start)) * itemsize for offsets, itemsize in self.ragged]
        return (stop - start) * self.fixed + sum(entries)

    def widened(self, nbytes: int) -> "RowSizes":
        return self._replace(fixed=self.fixed + nbytes)

    def in_mean_rows(self, start: int, stop: int) -> int:
        """How many rows of the mean size take as much memory as these."""
        return -(-self.between(start, stop) // self.mean)

    def edges(self, start: int, stop: int, wanted: Sequence[int], most: Sequence[int]) -> list[int]:
        """Of consecutive ranges, of the `wanted` lengths in mean rows or just over, but none longer than its `most`."""
        edges, mean, goal = [start], self.mean, 0
        for length, limit in zip(wanted, most, strict=True):
            goal += length * mean
            enough = self._first_row_past(start, stop, goal - 1)
            fitting = self._first_row_past(edges[-1], stop, limit * mean) - 1
            edges.append(max(edges[-1], min(enough, fitting)))
        return edges

    def _first_row_past(self, start: int, stop: int, nbytes: int) -> int:
        """The first end of a range from `start` that has more bytes than this; failing that, `stop` + 1."""
        return start + bisect.bisect_right(range(start, stop + 1), nbytes, key=lambda row: self.between(start, row))
