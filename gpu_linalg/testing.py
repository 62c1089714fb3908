"""Simulated GPUs, for testing code that uses the library on a machine without one."""

import math
import numbers
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from gpu_linalg._loading import load
from gpu_linalg._memory import spares
from gpu_linalg._memory.fleet import Fleet, replaced_by
from gpu_linalg._memory.gpu import Gpu

if TYPE_CHECKING:
    from gpu_linalg._backends.simulated.device import Simulator

__all__ = ["SimulatedDevice", "simulated_devices"]


class SimulatedDevice:
    """One of the devices of a `simulated_devices` block, which is the only way to make one.

    Attributes
    ----------
    allocated, peak, commands : int
        Its bytes in use, the most that it ever had, and the commands that it has been given.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> with gl.testing.simulated_devices() as [device], gl.policy_context(mode="gpu"):
    ...     with gl.resident(np.ones((100, 8))):
    ...         device.allocated >= 6400
    ...     device
    True
    SimulatedDevice(ordinal=0, allocated=0)
    """

    def __init__(self, simulator: "Simulator", gpu: Gpu) -> None:
        self._simulator = simulator
        self._gpu = gpu

    @property
    def allocated(self) -> int:
        """Bytes that resident arrays hold, and any that have leaked. The pool for stripes is freed with the block."""
        memory = self._gpu.memory
        return self._simulator.memory.used - memory.pooled - sum([each.bytes_on(memory) for each in spares.stores()])

    @property
    def peak(self) -> int:
        """The most bytes that were ever allocated, the pool included."""
        return self._simulator.memory.peak

    @property
    def commands(self) -> int:
        """The allocations, copies and BLAS routines that it has been given."""
        return self._simulator.scheduler.commands

    def fail(self, after: int = 0, error: Literal["lost", "out_of_memory"] = "lost") -> None:
        """Make one of the device's coming commands fail.

        Parameters
        ----------
        after : int
            How many more commands succeed first.
        error : {"lost", "out_of_memory"}
            A lost device stays lost, and the library warns of it. A shortage happens once.

        Raises
        ------
        ValueError
            If `after` is not a whole number from 0 up, or `error` is neither of the two.

        Examples
        --------
        >>> import numpy as np
        >>> import gpu_linalg as gl
        >>> with gl.testing.simulated_devices() as [device], gl.policy_context(mode="gpu"):
        ...     device.fail(error="out_of_memory")
        ...     gl.gram(np.ones((5000, 1)))
        array([[5000.]])
        """
        if error not in ("lost", "out_of_memory"):
            raise ValueError(f"error must be 'lost' or 'out_of_memory', not {error!r}")
        self._simulator.scheduler.fail(_at_least(0, after, "after"), error)

    def __repr__(self) -> str:
        return f"SimulatedDevice(ordinal={self._simulator.ordinal}, allocated={self.allocated})"


@contextmanager
def simulated_devices(
    count: int | None = None, memory: int | Sequence[int] = 64 * 2**20, seed: int = 0
) -> Iterator[list[SimulatedDevice]]:
    """Replace the process's GPUs with simulated ones inside a `with` block, behind the real policy and executor.

    They are slow, and prove nothing about CUDA. The records of calls in the block are marked `simulated`.

    Parameters
    ----------
    count : int, optional
        How many devices. By default one, or one for each size in `memory`.
    memory : int or sequence of int
        The capacity of every device in bytes, or one capacity for each.
    seed : int
        Sets the order in which queued commands run.

    Yields
    ------
    list of SimulatedDevice
        In the order of their ordinals.

    Raises
    ------
    ValueError
        If `count` is negative, a capacity is not positive, either is not whole, or they disagree on the number.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> with gl.testing.simulated_devices(count=2), gl.policy_context(mode="gpu"):
    ...     _ = gl.gram(np.ones((100, 3)))
    >>> record = gl.diagnostics.recent()[-1]
    >>> record.route, record.simulated
    ('gpu', True)
    """
    sizes = (
        list(memory)
        if isinstance(memory, Sequence)
        else [memory] * (1 if count is None else _at_least(0, count, "count"))
    )
    if count is not None and len(sizes) != count:
        raise ValueError(f"memory has {len(sizes)} sizes for {count} devices")
    simulated = load("gpu_linalg._backends.simulated.device")
    simulators = [
        simulated.Simulator(ordinal, _at_least(1, size, "memory"), operator.index(seed) * 1009 + ordinal)
        for ordinal, size in enumerate(sizes)
    ]
    fleet = Fleet(simulators)
    with replaced_by(fleet):
        yield [SimulatedDevice(simulator, gpu) for simulator, gpu in zip(simulators, fleet.gpus, strict=True)]


def _at_least(least: int, value: object, name: str) -> int:
    if not isinstance(value, numbers.Real) or not least <= float(value) < math.inf or float(value) % 1:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(float(value))
