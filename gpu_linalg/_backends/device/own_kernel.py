"""A kernel of the package's own, written once for CUDA and for the simulator."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Concatenate, Generic, NamedTuple, ParamSpec, Protocol, cast

from gpu_linalg._backends.device.walks import THREADS
from gpu_linalg._backends.errors import DeviceLost
from gpu_linalg.policy._facts import Card

Arguments = ParamSpec("Arguments")
Macros = Mapping[str, int | str]


class KernelUnavailable(DeviceLost):
    """Says why a kernel cannot run. Catch it where BLAS can stand in; elsewhere, require `COMPILER` of the device."""


class Launch(NamedTuple):
    grid: tuple[int, int]
    argument: bytes  # a kernel takes one struct
    macros: Macros = MappingProxyType({})  # each set of values is compiled once
    block: tuple[int, int] = (THREADS, 1)
    shared_bytes: int = 0
    function: str = ""  # if it is not named after its file


class Program(Protocol):
    """A kernel's source file on one card."""

    @property
    def card(self) -> Card: ...

    def blocks_at_once(self, function: str, macros: Macros, threads: int, shared_bytes: int) -> int:
        """Compiles the function, allows it that much shared memory, and says how many blocks the whole card holds."""


@dataclass(frozen=True, eq=False)
class OwnKernel(Generic[Arguments]):
    """`DeviceBlas.launch(kernel, *arguments)` queues it."""

    package: str
    # In that package. It may include `elements.cuh`, and the headers of its package and of those above.
    file: str
    launches: Callable[Concatenate[Program, Arguments], Iterable[Launch]]
    # Gets the arguments with a NumPy view for each `DeviceArray`. None if the simulator is to take BLAS's way instead.
    in_numpy: Callable[..., object] | None
    # Whether a call may go BLAS's way while it is compiled. Its caller then puts the refusal in the record.
    has_stand_in: bool = False
    # Functions of its file that a call needs several of. Each is built `only` for itself, but all at the same time.
    together: tuple[str, ...] = ()


def only(function: str) -> Macros:
    """For a file whose functions each stand under `#ifdef WITH_…`, so that a call waits for its own alone."""
    return {f"WITH_{function.upper()}": 1}


def remembered(launches: Callable[Arguments, list[Launch]]) -> Callable[Arguments, list[Launch]]:
    """For launches whose structs take long to pack. They depend on no values, so a loop packs them only once."""
    return cast(Callable[Arguments, list[Launch]], functools.lru_cache(maxsize=512)(launches))
