"""What a record holds, apart from the words that are made of it."""

from dataclasses import dataclass, field
from typing import Literal

from gpu_linalg.policy._facts import Machine, Work

Route = Literal["cpu", "gpu", "mixed", "none"]


@dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)
class RecordFields:
    op: str
    shape: tuple[tuple[int, ...], ...]
    dtype: str
    route: Route
    reason: str
    devices: tuple[int, ...] = ()  # one ordinal for each worker that delivered a part
    stripes: int = 0
    flops: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    elapsed: float = 0.0
    predicted: dict[str, float] = field(default_factory=dict)
    simulated: bool = False
    error: str | None = None
    kernel: str = ""  # what did the arithmetic
    faults: tuple[str, ...] = ()  # a sentence for each device fault met on the way
    layouts: tuple[str, ...] = ()  # "C", "F", "strided", "sparse" or "design", by operand
    resident: tuple[bool, ...] = ()
    mode: str = "auto"
    deterministic: bool = False
    thresholds: dict[str, float | Literal["auto"]] = field(default_factory=dict)
    cuda_started: bool = False
    profile: str = ""  # whose rates made the prediction
    startup_seconds: float = 0.0  # what that profile says starting CUDA costs
    work: Work | None = None  # None when the input was refused
    machine: Machine | None = None
