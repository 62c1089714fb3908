"""What a routing decision is made from, and what it yields. Plain values, so that a log can replay them."""

from typing import Literal, NamedTuple

DeviceState = Literal["not_started", "ready", "no_device", "forked", "device_failed"]


class Work(NamedTuple):
    """One call, reduced to the numbers that decide its route."""

    op: str
    flops: int
    rows: int  # of the first operand
    batch: int  # matrices in the result's stack; 1 without one
    narrowest: int  # the smallest matrix dimension, which limits how well BLAS runs
    operand_bytes: int
    result_bytes: int
    upload_bytes: int  # what the GPU route sends to one device; resident rows count as already there
    shared_bytes: int  # the part of the upload that every device needs before its first stripe
    download_bytes: int  # what the GPU route brings back
    fetch_bytes: int  # what the CPU route must first bring back from a device
    least_bytes: int  # the device memory that the smallest stripe takes
    supported: bool  # whether the GPU route handles these types
    empty: bool
    dtype: str = "float64"  # of the operands on a device: "float64", "float32" or "float16"
    later_passes: int = 0  # products of the first operand and a vector that are to follow, on the same route
    rows_on: str = ""  # "cpu" or "gpu" if the call is to go where the rows of its `Array` lie
    design: str = ""  # for a design's product, the name of the rates that price its scattered additions
    dense_flops: int = 0  # those of a design's `flops` that its dense blocks take, which `narrowest` is about
    reordered_entries: int = 0  # of sparse matrices, which the GPU route alone has to sort by rows first
    repeats: int = 1  # how many such calls are expected, when their savings are held against the start of CUDA


class Card(NamedTuple):
    """What the driver says about one GPU."""

    name: str
    memory: int
    capability: tuple[int, int]
    multiprocessors: int
    clock_hz: float
    memory_bytes_per_second: float
    float32_to_float64_ratio: int
    driver: str
    link_bytes_per_second: float = 0.0  # nominal, each way; 0 if the driver does not say


class Machine(NamedTuple):
    """The state of the process and its devices when a call arrives."""

    state: DeviceState
    cards: int  # distinct usable cards that the policy selects; 0 unless `state` is "ready"
    room: int  # the most memory that any one worker may use for stripes
    cpu_threads: int
    forgone: float  # seconds that a started GPU would have saved the earlier calls
    note: str = ""  # why no device is usable
    cards_used: int = 0  # those of `cards` that the GPU route would run this call on; 0 if that is left open
    cpu_correction: float = 1.0  # multiplies the rates' prediction, since calls of this kind kept missing it
    gpu_correction: float = 1.0
    trial: str = ""  # "cpu" or "gpu" if that route is to be timed, even though it is predicted to be slower
    forgone_in_step: float = 0.0  # the part of `forgone` that a fit's other calls add in each step


# A call whose saving counts is planned anew each time, which a shorter one would notice.
_LEAST_COUNTED_SECONDS = 1e-3


class Decision(NamedTuple):
    """Where a call is to run, and why."""

    # "start": start CUDA, then decide again with what it finds. "none": the GPU is demanded and cannot be had.
    route: Literal["cpu", "gpu", "start", "none"]
    reason: str
    thresholds: tuple[tuple[str, float | Literal["auto"]], ...]  # the policy's fields that apply to this call
    cpu_seconds: float | None
    gpu_seconds: float | None

    @property
    def forgone(self) -> float:
        """The saving that this call adds to those that will start CUDA."""
        saving = (self.cpu_seconds or 0.0) - (self.gpu_seconds or 0.0)
        return saving if self.reason == "startup_cost" and saving >= _LEAST_COUNTED_SECONDS else 0.0
