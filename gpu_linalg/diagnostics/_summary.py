"""The totals of a process, as values and as a table."""

from dataclasses import dataclass
from typing import NamedTuple

from gpu_linalg.diagnostics._reasons import meaning
from gpu_linalg.diagnostics._text import counted, duration, printable, size, table


class Row(NamedTuple):
    """The calls that share an operation, a route and a reason."""

    op: str
    route: str
    reason: str
    simulated: bool
    calls: int
    elapsed: float
    bytes_in: int
    bytes_out: int


@dataclass(frozen=True, kw_only=True, repr=False)
class Summary:
    """What a process has run so far. It comes from `summary`, and prints as a table.

    Attributes
    ----------
    rows : tuple of named tuples
        One for each `op`, `route`, `reason` and `simulated`, with its `calls`, `elapsed`, `bytes_in` and `bytes_out`.
        The slowest comes first.
    calls : int
        The number of calls.
    elapsed : float
        Their seconds, with those of the resident arrays.
    bytes_in, bytes_out : int
        All that was moved to devices, and from them.
    resident_bytes_in, resident_bytes_out, resident_elapsed
        The part of those totals that resident arrays took outside any call.
    notes : tuple of str
        Libraries that did not load, and devices that are missing or lost.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> _ = gl.gram(np.ones((10, 2)))
    >>> totals = gl.diagnostics.summary()
    >>> isinstance(totals, gl.diagnostics.Summary), ("xtwx", "cpu") in [(row.op, row.route) for row in totals.rows]
    (True, True)
    """

    rows: tuple[Row, ...]  # the slowest first
    resident_bytes_in: int  # moved for resident arrays, outside any call
    resident_bytes_out: int
    resident_elapsed: float
    notes: tuple[str, ...]  # libraries that did not load, and devices missing or lost

    @property
    def calls(self) -> int:
        return sum(row.calls for row in self.rows)

    @property
    def elapsed(self) -> float:
        return sum(row.elapsed for row in self.rows) + self.resident_elapsed

    @property
    def bytes_in(self) -> int:
        return sum(row.bytes_in for row in self.rows) + self.resident_bytes_in

    @property
    def bytes_out(self) -> int:
        return sum(row.bytes_out for row in self.rows) + self.resident_bytes_out

    def __repr__(self) -> str:
        lines = [f"gpu_linalg: {counted(self.calls, 'call')} in {duration(self.elapsed)}"]
        if cells := self._cells():
            lines += ["", *table([("op", "route", "reason", "calls", "time", "uploaded", "downloaded"), *cells], 3)]
        legend = [f"{reason}: {meaning(reason)}" for reason in dict.fromkeys(row.reason for row in self.rows)]
        if legend or self.notes:
            lines += ["", *legend, *(f"note: {' '.join(note.split())}" for note in self.notes)]
        return "\n".join(map(printable, lines))

    def _cells(self) -> list[tuple[str, ...]]:
        cells: list[tuple[str, ...]] = [
            (
                row.op,
                f"{row.route} (simulated)" if row.simulated else row.route,
                row.reason,
                f"{row.calls:,}",
                duration(row.elapsed),
                size(row.bytes_in),
                size(row.bytes_out),
            )
            for row in self.rows
        ]
        if self.resident_bytes_in or self.resident_bytes_out:
            moved = size(self.resident_bytes_in), size(self.resident_bytes_out)
            cells.append(("resident arrays", "", "", "", duration(self.resident_elapsed), *moved))
        return cells
