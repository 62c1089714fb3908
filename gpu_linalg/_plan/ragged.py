"""What a plan knows of ragged rows: enough to size any stripe, in a few kilobytes that can be a key."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Ragged(NamedTuple):
    """An operand that lies on one axis, and has any number of entries for each index of it."""

    starts: int  # the position of the operand that says where each row begins
    step: int
    marks: bytes  # with the step, from `Offsets.marks`
    longest: int  # no row has more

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
