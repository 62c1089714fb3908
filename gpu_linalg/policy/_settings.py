"""The `Policy` class."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from gpu_linalg.policy import _sources
from gpu_linalg.policy._cost import Rates
from gpu_linalg.policy._errors import PolicyError
from gpu_linalg.policy._ops import OPS, Threshold, Thresholds
from gpu_linalg.policy._values import SETTINGS, Mode, is_unset, parse


class Limits(NamedTuple):
    """The thresholds that apply to one operation."""

    named: tuple[tuple[str, Threshold], ...]
    numeric: bool  # whether any is a number, so that the numbers alone decide
    flops: float  # 0 for "auto"
    rows: float


@dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)
class _Where:
    mode: Mode = "auto"
    devices: Literal["all"] | tuple[int, ...] = "all"


# The fields of its last base come first.
@dataclass(frozen=True, kw_only=True)
class Policy(Thresholds, _Where):
    """Where calls may run, and what is recorded about them.

    A policy does nothing until it is passed to `set_policy`. Each field takes every spelling that its `GPU_LINALG_*`
    variable takes, and holds the normal form.

    Parameters
    ----------
    mode : {"auto", "cpu", "gpu"}
        "auto" chooses for each call. "cpu" never touches CUDA. "gpu" raises `DeviceError` if no device can do the work.
    devices : "all", int or sequence of int
        CUDA ordinals. One that is repeated gives its card another worker.
    <op>_min_flops : float or "auto"
        For each op of the log, the size from which it goes to the GPU: 0 means always, and inf never. With "auto", the
        route with the shorter predicted time is taken. gemm, gemv and batched_gemm are `matmul` of matrices, with a
        vector and of stacks; xtwx is `gram`, xtwy `crossprod`, trsm `solve_triangular`, potrf `cholesky` and potrs
        `cho_solve`. At "auto", all but gemv, trsm, potrf and potrs follow a number in `gemm_min_flops`.
    xtwx_min_rows : float or "auto"
        The rows that `gram` and `crossprod` must also have.
    memory_limit : float, int or str
        The most that is used of each card: a share such as 0.85, a number of bytes, or a size such as "8GiB".
    deterministic : bool
        Whether routes and the order of sums ignore earlier calls, free memory and cached calibrations.
    verify : float
        The share of GPU results that are spot-checked on the CPU.
    log : str or path
        "off", "stderr", or the path of a JSON Lines file.
    rates : optional
        The measured costs in a profile file, as `Policy.from_file(path).rates`. None leaves the choice to the library.

    Raises
    ------
    PolicyError
        If a value is not allowed. The message says what is.

    Examples
    --------
    >>> import gpu_linalg as gl
    >>> policy = gl.Policy(devices="0,1", gemm_min_flops="500M", memory_limit="50%")
    >>> policy.devices, policy.gemm_min_flops, policy.memory_limit
    ((0, 1), 500000000.0, 0.5)
    """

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
        """Read a policy from the environment as it is now.

        Returns
        -------
        Policy
            The defaults, overridden by the file in `GPU_LINALG_PROFILE` and then by the other variables.

        Raises
        ------
        PolicyError
            If a variable or the file cannot be used.

        Examples
        --------
        >>> import os
        >>> from unittest import mock
        >>> import gpu_linalg as gl
        >>> with mock.patch.dict(os.environ, GPU_LINALG_MODE="cpu"):
        ...     gl.Policy.from_env().mode
        'cpu'
        """
        return cls(**values_of(_sources.from_environment()))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read a policy from a profile. The environment plays no part.

        Parameters
        ----------
        path : str or path
            A TOML file with any of the policy's fields, such as one that `gpu-linalg calibrate` wrote.

        Returns
        -------
        Policy
            The defaults, overridden by the file.

        Raises
        ------
        PolicyError
            If the file cannot be read, is of a newer version, or has an unknown key or a bad value.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> import gpu_linalg as gl
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "profile.toml")
        ...     _ = path.write_text('verify = "1%"')
        ...     gl.Policy.from_file(path).verify
        0.01
        """
        return cls(**values_of(_sources.from_file(path)))


Policy.__doc__ = str(Policy.__doc__).replace("<op>_min_flops", ", ".join(f"{op}_min_flops" for op in OPS))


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
