"""The arithmetic of one call, as the operation hands it to the core."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from gpu_linalg._backends.device.array import FLOAT64, DeviceArray, DType
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._operands.protocol import Array

# What a `Check` may use of a device's memory.
CHECK_SCRATCH_BYTES = 64
# In quotes, since naming `np.random` imports it, which only a spot check needs.
Random: TypeAlias = "np.random.Generator"


class Check(Protocol):
    """A condition on one operand's values, which holds before any route begins."""

    @property
    def position(self) -> int:
        """Of the operand."""

    def on_host(self, values: Array) -> None:
        """Raises the error that the caller sees."""

    def passes_on_device(self, blas: DeviceBlas, rows: DeviceArray, start: int) -> bool:
        """For the stored rows from `start` on, never transposed. False leaves the verdict to `on_host`."""


class Kernel(ABC):
    """Computes any box of a call's geometry. It holds settings and no arrays, so a plan can keep it.

    No dimension of a box is zero, and its results overlap no operand. Both routes return a few words that name the
    routine, for the record.
    """

    # The whole call in NumPy or SciPy, which is the quicker for small operands. It makes the `checks` itself.
    plain: Callable[..., Any] | None = None
    # Below this, NumPy is done before a foreign call to BLAS has been set up.
    plain_flops: float = 200_000
    plain_name: str = "NumPy"  # for the record
    plain_takes_out: bool = False  # as a keyword, of the result's type. It may overlap the operands.
    # Of the operands, for a replay: whether what `plain` was chosen for still holds, beyond their shapes and strides.
    plain_holds: Callable[..., bool] | None = None
    checks: Sequence[Check] = ()
    device_types: tuple[DType, ...] = (FLOAT64,)  # of the first result
    libraries: tuple[str, ...] = ()  # that it needs on a device, besides BLAS
    scratch: tuple[int, int] = (0, 0)  # device bytes that it needs at least, and can use at most
    any_strides: bool = False  # it needs no matrices, so a device gets each array in the order of its memory
    reads_narrow: int | None = None  # an operand that it takes unwidened, if resident as small integers, in any strides
    moves_rows: bool = True  # whether it may be worth taking an `Array` of several columns to the devices for
    renews_out: bool = False  # a resident `out` that is an operand too gets new device memory, not a trip to the host
    # Whether `on_device` never waits, and queues the same commands whatever the values, all through the recorder.
    replayable: bool = False

    @abstractmethod
    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        """Operands may have any strides and numeric type. Floating-point errors are ignored, as on a device."""

    @abstractmethod
    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        """A result for which `blas.adds` is set holds the earlier stripes' value, to be combined with this one's."""

    @abstractmethod
    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: Random) -> bool:
        """A cheap check of a box's results, for `verify` and `doctor`."""

    def locate_failure(self, operands: Sequence[Any]) -> None:  # noqa: B027
        """Called with the whole operands after a box has raised `LinAlgError`. It may raise one that says where."""

    def foreseen_on_host(self) -> str:
        """What `explain` can say of the routine beforehand."""
        return ""

    def foreseen_on_device(self, simulated: bool, scratch_bytes: int) -> str:
        return ""


class HostKernel(Kernel):
    """One that no device computes, so it is given the whole call."""

    device_types = ()

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        raise NotImplementedError("it has no device types")

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: Random) -> bool:
        raise NotImplementedError("it has no device types")


class HostOnly(HostKernel):
    """A call that one NumPy or SciPy function does whole, at any size."""

    plain_flops = float("inf")

    def __init__(self, function: Callable[..., Any]) -> None:
        self.plain = self._function = function

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        results[0][...] = self._function(*operands)
        return "NumPy"
