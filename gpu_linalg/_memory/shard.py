"""A resident array's rows on one worker."""

import weakref
from dataclasses import dataclass
from typing import Literal

from gpu_linalg._backends.device.array import DeviceArray, Ranges
from gpu_linalg._memory.gpu import Buffer, Worker


class Lease:
    """Keeps a buffer allocated for as long as its shard or another library holds this."""

    def __init__(self, worker: Worker, buffer: Buffer) -> None:
        weakref.finalize(self, worker.discard, buffer).atexit = False


@dataclass(eq=False)
class Export:
    """Held by other libraries alone, so it ends when the last of them is done."""

    lease: Lease


@dataclass(slots=True, eq=False)
class Shard:
    worker: Worker
    start: int
    stop: int
    buffer: Buffer
    array: DeviceArray
    current: Literal["host", "device", "both"] = "host"  # where the rows' present values are
    lease: Lease | None = None
    export: weakref.ref[Export] | None = None
    released: bool = False

    @property
    def exported(self) -> bool:
        return self.export is not None and self.export() is not None

    def lend(self) -> Export:
        self.lease = self.lease or Lease(self.worker, self.buffer)
        export = (self.export and self.export()) or Export(self.lease)
        self.export = weakref.ref(export)
        return export

    def view(self, ranges: Ranges, transposed: bool) -> DeviceArray:
        """A part of the whole array, or of its transpose, that lies within these rows."""
        (start, stop), *rest = ranges[::-1] if transposed else ranges
        view = self.array.cut([(start - self.start, stop - self.start), *rest])
        return view.T if transposed else view

    def overlaps(self, other: "Shard") -> bool:
        first, second = sorted([self.buffer, other.buffer], key=lambda buffer: buffer.address)
        return self.worker.gpu is other.worker.gpu and second.address < first.address + first.nbytes

    def release(self) -> None:
        """A thread that has claimed the worker, and seen that this has not happened, may use the rows to its end."""
        self.released = True
        # A memo may outlive the shard's store, and must not keep another library's array alive.
        buffer, self.buffer = self.buffer, self.buffer._replace(keeper=None)
        if self.lease is None:
            self.worker.discard(buffer)
        elif buffer.keeper is None:
            left = self.worker.gpu.left_to_others
            left[weakref.ref(self.lease, left.pop)] = buffer.nbytes
        self.lease = None
