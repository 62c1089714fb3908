"""For the library's own tests: a real card that poses as one of an older compute capability.

Its kernels are compiled to PTX for that capability, which the driver translates for the real card, and are held to
that capability's shared memory. cuBLAS, cuSOLVER and cuDNN still see the real card.
"""

import os
from typing import NamedTuple

from gpu_linalg.policy._facts import Card

# A variable, so that a test's child processes pose too.
VARIABLE = "_GPU_LINALG_AS_CAPABILITY"


class Pose(NamedTuple):
    capability: tuple[int, int]
    float32_to_float64_ratio: int
    shared_bytes: int  # the most that a block may have

    def of(self, card: Card) -> Card:
        return card._replace(
            name=f"{card.name} as {self.capability}",
            capability=self.capability,
            float32_to_float64_ratio=self.float32_to_float64_ratio,
        )


POSES = {
    "6.1": Pose((6, 1), 32, 48 << 10),  # GTX 10, P40
    "7.0": Pose((7, 0), 2, 96 << 10),  # V100
    "7.5": Pose((7, 5), 32, 64 << 10),  # T4, RTX 20
    "8.0": Pose((8, 0), 2, 163 << 10),  # A100, A30
    "8.6": Pose((8, 6), 64, 99 << 10),  # A10, RTX 30
    "8.9": Pose((8, 9), 64, 99 << 10),  # L4, RTX 40
}


def current_pose() -> Pose | None:
    name = os.environ.get(VARIABLE)
    return POSES[name] if name else None
