"""Refusing a result that no memory can hold, before any work is done."""

import math
from collections.abc import Sequence

from gpu_linalg._backends.host.memory import host_memory
from gpu_linalg._operands.design.handle import Blocks

_SURELY_FITS = 1 << 28
_MOST_BLAMED = 3


def check_fits(function: str, rows: int, columns: int, arguments: Sequence[object]) -> None:
    """For a dense matrix whose size the designs among the `arguments` decide."""
    needed = 8 * rows * columns
    if (memory := _memory_if_less(needed)) is None:
        return
    blocks = {
        (block.width, name)
        for design in arguments
        if isinstance(design, Blocks)
        for block, name in zip(design._form, design._names, strict=True)
    }
    widest = sorted(blocks, reverse=True)[:_MOST_BLAMED]
    blamed = [f"{name} ({width:,} columns)" for width, name in widest if 10 * width >= widest[0][0]]
    raise MemoryError(
        f"{function}: a dense {rows:,} x {columns:,} matrix takes {needed / 1e9:,.1f} GB, and this machine has "
        f"{memory / 1e9:,.1f} GB. The design's widest part is {', then '.join(blamed)}. Merge rare levels, or use a "
        "method that needs only X @ b and X.T @ v"
    )


def check_stack_fits(function: str, shape: Sequence[int], itemsize: int, advice: str) -> None:
    needed = itemsize * math.prod(shape)
    if (memory := _memory_if_less(needed)) is not None:
        count, rows, columns = shape
        raise MemoryError(
            f"{function}: a result of {count:,} x {rows:,} x {columns:,} takes {needed / 1e9:,.1f} GB, and this "
            f"machine has {memory / 1e9:,.1f} GB. {advice}"
        )


def check_expandable(shape: Sequence[int], what: str) -> None:
    needed = 8 * math.prod(shape)
    if (memory := _memory_if_less(needed)) is not None:
        raise MemoryError(
            f"this product takes {what} of shape {tuple(shape)} in its dense form, which needs {needed / 1e9:,.1f} GB, "
            f"and this machine has {memory / 1e9:,.1f} GB. Multiply by a few columns at a time"
        )


def _memory_if_less(needed: int) -> int | None:
    if needed <= _SURELY_FITS or (memory := host_memory()) is None or needed <= memory:
        return None
    return memory
