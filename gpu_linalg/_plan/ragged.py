"""What a plan knows of ragged rows: enough to size any stripe, in a few kilobytes that can be a key."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpu_linalg._memory.row_sizes import Offsets

_MOST_MARKS = 1024


class Ragged(NamedTuple):
    """An operand that lies on one axis, and has any number of entries for each index of it."""

    starts: int  # the position of the operand that says where each row begins
    step: int
    marks: bytes  # as int64, the entries before every `step`-th row, and last all of them
    longest: int  # no row has more

    @classmethod
    def of(cls, starts: int, offsets: Offsets, longest: int) -> "Ragged":
        step = max(1, -(-len(offsets.starts) // _MOST_MARKS))
        sampled = offsets.starts[::step].astype(np.int64)
        return cls(starts, step, np.append(sampled - sampled[:1], offsets.entries).tobytes(), longest)

    def most_in(self, rows: int) -> int:
        """No range of this many rows has more entries."""
        marks = self._marks
        reach = min(len(marks) - 1, -(-(rows - 1) // self.step) + 1)
        return min(int((marks[reach:] - marks[: len(marks) - reach]).max()), rows * self.longest)

    def within(self, start: int, stop: int) -> "Ragged":
        return self._replace(marks=self._marks[start // self.step : -(-stop // self.step) + 1].tobytes())

    @property
    def _marks(self) -> NDArray[Any]:
        return np.frombuffer(self.marks, np.int64)
