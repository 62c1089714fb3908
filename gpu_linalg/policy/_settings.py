"""The `Policy` class."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from gpu_linalg.policy import _sources
from gpu_linalg.policy._cost import Rates
from gpu_linalg.policy._errors import PolicyError
from gpu_linalg.policy._ops import OPS
from gpu_linalg.policy._values import SETTINGS, Mode, Threshold, is_unset, parse


class Limits(NamedTuple):
    """The thresholds that apply to one operation."""

    named: tuple[tuple[str, Threshold], ...]
    numeric: bool  # whether any is a number, so that the numbers alone decide
    flops: float  # 0 for "auto"
    rows: float


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Where calls may run, and what is recorded about them.

    Each field takes every spelling that its `GPU_LINALG_*` variable takes, and holds the normal form.
    A bad value raises `PolicyError`.

    Attributes:
        mode: "auto", "cpu" (never touches CUDA) or "gpu" (raises `DeviceError` if no device can do the work).
        devices: "all", or CUDA ordinals; one that is repeated gives its card another worker.
        gemm_min_flops: like every `*_min_*` field, the size from which the GPU is used, or "auto" to predict.
        memory_limit: for each card, a share of its memory (a float) or a number of bytes (an int).
        deterministic: whether routes and sums ignore earlier calls, free memory and cached calibrations.
        verify: the share of GPU results that are spot-checked on the CPU.
        log: "off", "stderr", or the path of a JSON Lines file.
        rates: the measured rates of a profile file; None leaves the choice to the library.
    """

    mode: Mode = "auto"
    devices: Literal["all"] | tuple[int, ...] = "all"
    gemm_min_flops: Threshold = "auto"
    gemv_min_flops: Threshold = "auto"
    batched_gemm_min_flops: Threshold = "auto"
    xtwx_min_flops: Threshold = "auto"
    xtwy_min_flops: Threshold = "auto"
    trsm_min_flops: Threshold = "auto"
    potrf_min_flops: Threshold = "auto"
    potrs_min_flops: Threshold = "auto"
    quadratic_diag_min_flops: Threshold = "auto"
    linear_min_flops: Threshold = "auto"
    gather_gemm_min_flops: Threshold = "auto"
    conv_min_flops: Threshold = "auto"
    conv_backward_data_min_flops: Threshold = "auto"
    conv_backward_filter_min_flops: Threshold = "auto"
    xtwx_min_rows: Threshold = "auto"
    memory_limit: float | int = 0.85
    deterministic: bool = False
    verify: float = 0.0
    log: str = "off"
    rates: Rates | None = None

    if TYPE_CHECKING:
        _limits: ClassVar[dict[str, Limits]]  # by operation; set on each instance, but no field

        # The constructor takes more than the fields hold.
        def __init__(
            self,
            *,
            mode: str = ...,
            devices: str | int | Iterable[int] = ...,
            memory_limit: str | float = ...,
            deterministic: str | bool = ...,
            verify: str | float = ...,
            log: str | os.PathLike[str] | None = ...,
            rates: Rates | None = ...,
            **thresholds: str | float,
        ) -> None: ...

    def __post_init__(self) -> None:
        for field in SETTINGS:
            value = getattr(self, field)
            object.__setattr__(self, field, getattr(Policy, field) if is_unset(value) else parse(field, value))
        if not isinstance(self.rates, Rates | None):
            raise PolicyError(f"rates={self.rates!r} is not allowed. Use None, or Policy.from_file(path).rates.")
        self._derive_limits()

    def _derive_limits(self) -> None:
        object.__setattr__(self, "_limits", {op: _limits_of(self, op) for op in OPS})

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_limits"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle may be older than some operations. Their fields keep the defaults, and get limits like the rest."""
        vars(self).update(state)
        self._derive_limits()

    @classmethod
    def from_env(cls) -> Self:
        """The defaults, overridden by the file in `GPU_LINALG_PROFILE` and then by the other variables."""
        return cls(**values_of(_sources.from_environment()))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """The defaults, overridden by a TOML profile. The environment plays no part."""
        return cls(**values_of(_sources.from_file(path)))


def _limits_of(policy: Policy, op: str) -> Limits:
    follows, min_rows = OPS[op].follows, OPS[op].min_rows
    min_flops = f"{op}_min_flops"
    if follows and getattr(policy, min_flops) == "auto" and getattr(policy, follows) != "auto":
        min_flops = follows
    named = tuple((field, getattr(policy, field)) for field in (min_flops, min_rows) if field)
    numbers = {field: value for field, value in named if value != "auto"}
    return Limits(named, bool(numbers), numbers.get(min_flops, 0.0), numbers.get(min_rows or "", 0.0))


def values_of(settings: Mapping[str, _sources.Setting]) -> dict[str, Any]:
    return {field: setting.value for field, setting in settings.items()}


def memory_limit_bytes(policy: Policy, total: int) -> int:
    """How much the library may use of a card that has `total` bytes."""
    limit = policy.memory_limit
    return min(limit, total) if isinstance(limit, int) else int(limit * total)
