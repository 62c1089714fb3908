"""The commands of one stripe, and the scratch memory that they take turns in."""

import math
from collections.abc import Sequence
from typing import Any

from gpu_linalg._backends.device.array import ITEM_BYTES, DeviceArray, dense
from gpu_linalg._backends.device.own_kernel import OwnKernel
from gpu_linalg._ops.design.device.fold import FOLD, Fold

Command = tuple[OwnKernel[...], tuple[Any, ...]]


class Shelf:
    """Scratch memory that is handed out in order, and taken back all at once."""

    def __init__(self, memory: DeviceArray) -> None:
        self._address, self.size, self._used = memory.address, memory.size, 0

    @property
    def free(self) -> int:
        return self.size - self._used

    def take(self, shape: Sequence[int]) -> DeviceArray:
        array = dense(self._address + self._used * ITEM_BYTES, tuple(shape), False)
        self._used += math.prod(shape)
        return array

    def empty(self) -> None:
        self._used = 0


def in_stages(chains: Sequence[Sequence[Fold]]) -> list[Command]:
    """Each fold of a chain reads what the one before it wrote. The chains advance together."""
    stages = range(max(map(len, chains), default=0))
    return [(FOLD, (tuple([chain[stage] for chain in chains if stage < len(chain)]),)) for stage in stages]
