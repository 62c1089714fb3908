"""A resident array's rows on one worker."""

import weakref
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.staging import Move
from gpu_linalg._backends.errors import DeviceFault
from gpu_linalg._memory.card_memory import Buffer
from gpu_linalg._memory.gpu import Worker
from gpu_linalg._memory.layout import Part


class Lease:
    """Keeps a buffer allocated for as long as its shard or another library holds this."""

    def __init__(self, worker: Worker, buffer: Buffer) -> None:
        weakref.finalize(self, worker.discard, buffer).atexit = False


@dataclass(eq=False)
class Export:
    """Held by other libraries alone, so it ends when the last of them is done."""

    lease: Lease


# Where the rows' present values are.
Current = Literal["host", "device", "both"]


@dataclass(slots=True, eq=False)
class Shard:
    """Only its store changes it."""

    worker: Worker
    start: int
    stop: int
    buffer: Buffer
    array: DeviceArray
    current: Current = "host"
    lease: Lease | None = None
    export: weakref.ref[Export] | None = None

    @property
    def part(self) -> Part:
        return Part(self.worker, self.start, self.stop)

    @property
    def exported(self) -> bool:
        return self.export is not None and self.export() is not None

    def lend(self) -> Export:
        self.lease = self.lease or Lease(self.worker, self.buffer)
        export = (self.export and self.export()) or Export(self.lease)
        self.export = weakref.ref(export)
        return export

    def overlaps(self, other: "Shard") -> bool:
        first, second = sorted([self.buffer, other.buffer], key=lambda buffer: buffer.address)
        return self.worker.gpu is other.worker.gpu and second.address < first.address + first.nbytes

    def release(self) -> None:
        """A thread that found it in its store while it had claimed the worker may use the rows to the claim's end."""
        buffer, self.buffer = self.buffer, self.buffer._replace(keeper=None)
        if self.lease is None:
            self.worker.discard(buffer)
        elif buffer.keeper is None:
            self.worker.gpu.memory.leave_to_others(self.lease, buffer.nbytes)
        self.lease = None

    def transfer(self, move: Move, host: NDArray[Any] | None) -> DeviceFault | None:
        """Its rows to or from their place on the host. Without one, they become zeros."""
        try:
            self.worker.run(self._transfer, move, host)
        except DeviceFault as fault:
            return fault.with_traceback(None)  # which would tie the store into a reference cycle
        return None

    def _transfer(self, worker: Worker, move: Move, host: NDArray[Any] | None) -> None:
        stream = worker.queues.compute
        if host is None:
            stream.zero(self.buffer.address, self.buffer.nbytes)
        elif host.size:
            worker.gpu.stager.move(move, worker.lane, stream, [(self.array, host)])
