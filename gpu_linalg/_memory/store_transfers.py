"""The transitions that copy a store's values between its host array and its shards."""

from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from gpu_linalg._backends.device.staging import Lane
from gpu_linalg._backends.errors import DeviceError, DeviceFault, OutOfDeviceMemory
from gpu_linalg._memory.gpu import Gpu, Worker
from gpu_linalg._memory.layout import Span
from gpu_linalg._memory.parallel import run_all
from gpu_linalg._memory.shard import Current, Shard
from gpu_linalg._memory.store_state import StoreState
from gpu_linalg._memory.tally import Tally


class StoreTransfers(StoreState):
    """A shard counts as current only once its copy has ended."""

    def upload(self, workers: Sequence[Worker], tally: Tally) -> None:
        """Bring the workers' rows up to date."""
        with self.lock:
            self._check_readable()
            if stale := [shard for shard in self.shards if shard.current == "host" and shard.worker in workers]:
                self._upload(stale, tally)

    def presume_uploaded(self) -> None:
        """For stand-ins, which hold no memory."""
        self._mark(self.shards, "both")

    def fetch(self, tally: Tally, rows: Span | None = None) -> None:
        """Bring the host array up to date, or at least these rows of it."""
        with self.lock:
            self._check_readable()
            for shard in self.shards:
                if shard.current != "device" or (rows and not (rows[0] < shard.stop and shard.start < rows[1])):
                    continue
                gpu = shard.worker.gpu
                if gpu.inherited:
                    raise DeviceError("this result is on a GPU of the parent process; read it before forking")
                if (fault := self._download(shard)) is not None:
                    tally.note_fault(gpu, fault)
                    gpu.loss_raised = not gpu.usable
                    raise DeviceError(f"this result exists only on GPU {shard.worker.ordinal}, which failed: {fault}")
                tally.bytes_out += shard.buffer.nbytes

    def rescue_from(self, gpu: Gpu) -> None:
        """Copy its results there to the host. One that is lost raises when it is read."""
        if self.results_on(gpu):
            with self.lock:
                for shard in self.results_on(gpu):
                    self._download(shard)

    def _upload(self, shards: list[Shard], tally: Tally) -> None:
        zeros = self._contents == "zeros"
        faults = run_all(
            lambda shard, _: shard.transfer(Lane.upload, None if zeros else self._host_rows(shard)), shards
        )
        failed = {shard: fault for shard, fault in zip(shards, faults, strict=True) if fault is not None}
        for shard in shards:
            if shard not in failed:
                tally.bytes_in += 0 if zeros else shard.array.nbytes
                self._mark([shard], "device" if self.owned and shard.exported else "both")
        if failed:  # a shortage may pass, so the next call tries those rows again
            self._placed = None
            self._drop(failed)
        for shard, fault in failed.items():
            tally.note_fault(shard.worker.gpu, fault)

    def _download(self, shard: Shard) -> DeviceFault | None:
        shared = self.owned and shard.exported  # asked first: the other library may write, and go, during the move
        fault = shard.transfer(Lane.download, self._host_rows(shard))
        if isinstance(fault, OutOfDeviceMemory):
            fault = shard.transfer(Lane.download, self._host_rows(shard))
        if fault is None and not shared:
            self._mark([shard], "both")
        return fault

    def _host_rows(self, shard: Shard) -> NDArray[Any]:
        return self.array[slice(*self.span_of(shard.start, shard.stop))]

    def _check_open(self) -> None:
        if self._contents == "closed":
            raise ValueError("a resident array was closed while another thread was using it")

    def _check_readable(self) -> None:
        self._check_open()
        if self._contents == "spoiled":
            raise DeviceError("this resident array has no values: the last call that had it as `out` did not finish")

    def _mark(self, shards: Iterable[Shard], current: Current) -> None:
        for shard in shards:
            shard.current = current
        self._changed()

    def _drop(self, shards: Iterable[Shard]) -> None:
        for shard in shards:
            self._shards.remove(shard)
            shard.release()
        self._changed()
