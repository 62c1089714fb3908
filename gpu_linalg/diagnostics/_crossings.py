"""Finds the lines of a loop that take rows from the devices to the host, or send them up again."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from gpu_linalg.diagnostics._findings import Finding, Sum, sum_for, upload_share
from gpu_linalg.diagnostics._log_entries import CallEntry, Entry, EventEntry
from gpu_linalg.diagnostics._text import shapes

Shape = tuple[int, ...]

# A line is in a loop if the program came back to it this often. One visit may read several arrays, but hardly ten.
_LEAST_VISITS, _LEAST_TIMES = 3, 10
_MOST_WIDTHS = 1000
_PRODUCTS = ("gemv", "gemm", "linear")

_STAY = "use the functions that a `gl.Array` runs where its rows are, or move this line out of the loop"
# For each way across: its kind, what the line did, and what to do instead.
_WAYS = {
    "converted": ("rows_to_host", "brought {rows} back to the host {count} times, to be read as a NumPy array", _STAY),
    "read": ("rows_to_host", "read {rows} as a NumPy array {count} times, which keeps that work on the host", _STAY),
    "download": (
        "rows_to_host",
        "brought {rows} back to the host {count} times",
        "compute on a `gl.Array` itself, and call `numpy()` once, after the loop; for `v[mask]`, use `np.where`",
    ),
    "picked": (
        "rows_to_host",
        "brought {rows} back to the host {count} times, to pick some of them",
        "pick them once, before the loop, or leave the others out by `np.where` or a weight of zero",
    ),
    "unsupported": (
        "rows_to_host",
        "brought {rows} back to the host {count} times, for types that no GPU route takes",
        "compute in float64 or float32",
    ),
    "left": (
        "rows_from_host",
        "worked on {rows} on the host {count} times, though the GPU holds them, so each result has to go up",
        "do it once, before the loop; for small integers, use `gl.asarray(y, dtype=float)`",
    ),
    "sent": (
        "rows_from_host",
        "sent {rows} up from a NumPy array {count} times, beside a `gl.Array`",
        "if it is the same array, wrap it in `gl.asarray` once, before the loop; if not, compute it from `gl.Array`s",
    ),
}


@dataclass(slots=True)
class _Crossing(Sum):
    shape: Shape = ()  # the largest
    visits: int = 0
    last_seen: int = -1  # how many routed calls the log had held by then


class Crossings:
    def __init__(self) -> None:
        self._lines: dict[tuple[str, int, str, int, str], _Crossing] = {}
        self._routed = 0
        self._widths: set[int] = set()  # of tall resident matrices: a result no longer than that has no rows

    def add_call(self, call: CallEntry) -> bool:
        """Whether the call moved rows."""
        self._routed += call.work is not None
        if True not in call.resident:
            return False
        held = [shape for shape, resident in zip(call.shape, call.resident, strict=False) if resident]
        if len(self._widths) < _MOST_WIDTHS:
            self._widths.update(min(shape) for shape in held if len(shape) == 2 and 1 < min(shape) < max(shape))
        largest = max(held, key=math.prod, default=())
        if call.reason == "converted":
            self._count(call, "converted" if call.bytes_out else "read", largest, call.elapsed)
        elif call.reason in ("unsupported_type", "no_gpu_route") and call.bytes_out:
            self._count(call, "picked" if call.kernel == "take" else "unsupported", largest, call.elapsed)
        elif call.reason == "unsupported_type" and call.op == "map" and call.work and call.work.rows_on == "gpu":
            self._count(call, "left", largest, call.elapsed)
        elif sent := _rows_sent(call, max(largest, default=0)):
            self._count(call, "sent", sent, call.elapsed if call.timed_cleanly() else 0.0).sample = call
        else:
            return False
        return True

    def add_download(self, event: EventEntry) -> None:
        self._count(event, "download", event.shape, event.elapsed)

    def _count(self, entry: Entry, way: str, shape: Shape, seconds: float) -> _Crossing:
        line = sum_for(self._lines, (entry.run, entry.pid, entry.file, entry.line, way), _Crossing)
        line.count += 1
        line.seconds += seconds
        line.shape = max(shape, line.shape, key=math.prod)
        line.visits += line.last_seen != self._routed
        line.last_seen = self._routed
        return line

    def findings(self) -> Iterator[tuple[Finding, int, float]]:
        for (_, _, file, number, way), line in self._lines.items():
            length = max(line.shape, default=0)
            if (line.visits < _LEAST_VISITS and line.count < _LEAST_TIMES) or length < 2 or length in self._widths:
                continue
            kind, did, remedy = _WAYS[way]
            words = f"{did}: {remedy}".replace("{rows}", f"rows ({shapes([line.shape])})")
            saving = line.seconds * (line.count - 1) / line.count
            if call := line.sample:
                saving *= upload_share(call, call.bytes_in)
            yield Finding(kind, file, number, words, always=True), line.count, saving


def _rows_sent(call: CallEntry, rows: int) -> Shape | None:
    """The shape of a NumPy operand with these rows that went up to meet an `Array`."""
    if call.route != "gpu" or call.work is None or call.work.rows_on != "gpu" or call.bytes_in < rows:
        return None
    if call.op in _PRODUCTS and not call.bytes_out:  # its result has the rows, so its other operand has the columns
        return None
    operands = zip(call.shape, call.resident, strict=False)
    return max((shape for shape, resident in operands if not resident and rows in shape), key=math.prod, default=None)
