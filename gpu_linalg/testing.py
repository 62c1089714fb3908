"""Simulated GPUs, for testing code that uses the library on a machine without one."""

import math
import numbers
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from gpu_linalg._backends.simulated.device import Simulator
from gpu_linalg._memory.fleet import Fleet, replaced_by
from gpu_linalg._memory.gpu import Gpu

__all__ = ["SimulatedDevice", "simulated_devices"]


class SimulatedDevice:
    """One of the devices of a `simulated_devices` block."""

    def __init__(self, simulator: Simulator, gpu: Gpu) -> None:
        self._simulator = simulator
        self._gpu = gpu

    @property
    def allocated(self) -> int:
        """Bytes that resident arrays hold, and any that have leaked. The pool for stripes is freed with the block."""
        return self._simulator.memory.used - self._gpu.arena_bytes

    @property
    def peak(self) -> int:
        """The most bytes that were ever allocated, the pool included."""
        return self._simulator.memory.peak

    @property
    def commands(self) -> int:
        """The allocations, copies and BLAS routines that it has been given."""
        return self._simulator.scheduler.commands

    def fail(self, after: int = 0, error: Literal["lost", "out_of_memory"] = "lost") -> None:
        """Let `after` more commands succeed and fail the next. A lost device stays lost; a shortage happens once."""
        if error not in ("lost", "out_of_memory"):
            raise ValueError(f"error must be 'lost' or 'out_of_memory', not {error!r}")
        self._simulator.scheduler.fail(_at_least(0, after, "after"), error)

    def __repr__(self) -> str:
        return f"SimulatedDevice(ordinal={self._simulator.ordinal}, allocated={self.allocated})"


@contextmanager
def simulated_devices(
    count: int | None = None, memory: int | Sequence[int] = 64 * 2**20, seed: int = 0
) -> Iterator[list[SimulatedDevice]]:
    """Replace the process's GPUs with `count` simulated ones (default 1), behind the real policy and executor.

    `memory` is each one's capacity in bytes, or a sequence with one capacity for each. `seed` sets the order in
    which queued commands run.
    """
    sizes = (
        list(memory)
        if isinstance(memory, Sequence)
        else [memory] * (1 if count is None else _at_least(0, count, "count"))
    )
    if count is not None and len(sizes) != count:
        raise ValueError(f"memory has {len(sizes)} sizes for {count} devices")
    simulators = [
        Simulator(ordinal, _at_least(1, size, "memory"), operator.index(seed) * 1009 + ordinal)
        for ordinal, size in enumerate(sizes)
    ]
    fleet = Fleet(simulators)
    with replaced_by(fleet):
        yield [SimulatedDevice(simulator, gpu) for simulator, gpu in zip(simulators, fleet.gpus, strict=True)]


def _at_least(least: int, value: object, name: str) -> int:
    if not isinstance(value, numbers.Real) or not least <= float(value) < math.inf or float(value) % 1:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(float(value))
