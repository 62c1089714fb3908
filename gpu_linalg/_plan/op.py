"""An operation as the rest of the library knows it, and the table of them all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpu_linalg._plan.call import Call


@dataclass(frozen=True, eq=False)
class Op:
    logged_as: str  # the op in the record of a call whose input is refused
    bind: Callable[..., Call]  # takes the public function's arguments, and checks them
    operands: int  # how many of the first arguments are arrays
    settings: tuple[str, ...] = ()  # keywords whose tuples are no shapes of arrays
    reads_values: bool = False  # whether `bind` looks at values, so that no repeated call may skip it
    # For `try_gpu`, where the public function is more than one bound call's result.
    if_gpu: Callable[..., Any] | None = None


# By public function. `gpu_linalg.nn` adds its own when it is imported.
OPS: dict[Callable[..., Any], Op] = {}


def register(function: Callable[..., Any], op: Op) -> Op:
    OPS[function] = op
    return op
