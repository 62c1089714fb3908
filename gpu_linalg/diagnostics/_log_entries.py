"""The entries of a log as they are read back, each field checked for its type."""

from typing import Annotated

import msgspec
from msgspec.structs import astuple

from gpu_linalg.policy._facts import Machine, Work

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e11)]
Count = Annotated[int, msgspec.Meta(ge=0)]


class LoggedWork(msgspec.Struct, frozen=True, gc=False):
    """The fields of `Work`, in its order."""

    op: str
    flops: Count
    rows: Count
    batch: Count
    narrowest: Count
    operand_bytes: Count
    result_bytes: Count
    upload_bytes: Count
    shared_bytes: Count
    download_bytes: Count
    fetch_bytes: Count
    least_bytes: Count
    supported: bool
    empty: bool
    dtype: str = "float64"
    later_passes: Count = 0
    rows_on: str = ""
    design: str = ""
    dense_flops: Count = 0
    reordered_entries: Count = 0
    repeats: Count = 1

    def facts(self) -> Work:
        return Work(*astuple(self))


class LoggedMachine(msgspec.Struct, frozen=True, gc=False):
    """The fields of `Machine`, in its order."""

    state: str
    cards: Count
    room: Count
    cpu_threads: Count
    forgone: float
    note: str = ""
    cards_used: Count = 0
    cpu_correction: float = 1.0
    gpu_correction: float = 1.0
    trial: str = ""
    forgone_in_step: float = 0.0

    def facts(self) -> Machine:
        return Machine(*astuple(self))


class Entry(msgspec.Struct, kw_only=True, gc=False):
    version: int
    kind: str
    time: Seconds = 0.0
    pid: int = 0
    run: str = ""
    imported: Seconds = 0.0
    file: str = ""
    line: int = 0
    worker: str = ""


class CallEntry(Entry, kw_only=True, gc=False):
    """The fields of a call's line that reports use. Any others are passed over."""

    op: str
    route: str
    reason: str
    elapsed: Seconds
    shape: tuple[tuple[Count, ...], ...] = ()
    dtype: str = ""
    flops: Count = 0
    bytes_in: Count = 0
    bytes_out: Count = 0
    predicted: dict[str, float] = {}
    simulated: bool = False
    error: str | None = None
    kernel: str = ""
    faults: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()
    resident: tuple[bool, ...] = ()
    mode: str = "auto"
    deterministic: bool = False
    thresholds: dict[str, float | str] = {}
    cuda_started: bool = False
    profile: str = ""
    startup_seconds: Seconds = 0.0
    work: LoggedWork | None = None
    machine: LoggedMachine | None = None

    def started_cuda(self) -> bool:
        return not self.cuda_started and self.machine is not None and self.machine.state != "not_started"

    def timed_cleanly(self) -> bool:
        """Whether `elapsed` is the time of the route alone, without a fault or the start of CUDA."""
        return not self.faults and (self.cuda_started or not self.started_cuda())


class EventEntry(Entry, kw_only=True, gc=False):
    """A line of a known kind other than a call."""

    message: str = ""
    bytes: Count = 0
    shape: tuple[Count, ...] = ()
    elapsed: Seconds = 0.0


EVENT_KINDS = ("library", "device_lost", "device_missing", "device_unsupported", "upload", "download")
