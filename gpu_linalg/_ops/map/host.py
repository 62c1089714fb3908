"""A function of each entry on the CPU: NumPy's own loops, on a piece of the result in each thread."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.layout import ceil_div, pieces
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.map.functions import Function

# The team counts in BLAS's flops, which are this much quicker than those of NumPy's loops.
_FLOP_COST = 6
# Ctrl-C waits for a piece.
_LARGEST_PIECE = 1 << 21
# A temporary of this many entries stays in the cache.
_CACHED_PIECE = 1 << 16


def _cost(entries: int, flops: int) -> int:
    return entries * (team.ENTRY_COST + _FLOP_COST * flops)


def is_small(entries: int, flops: int) -> bool:
    """Whether a second thread could not pay for itself, however many there are."""
    return _cost(entries, flops) < 4 * team.THREAD_COST


def applying(function: Function, weak: tuple[int, ...]) -> Function:
    """The function of a call's arrays and `out`. Those at the `weak` positions stand for Python's numbers."""
    if function is np.where:
        function = _where
    if not weak:
        return function

    def apply(*arrays: Any, out: Array | None = None) -> Any:
        operands = [*arrays]
        for position in weak:
            operands[position] = operands[position].item()
        return function(*operands, out=out)

    return apply


def _where(condition: Any, x: Any, y: Any, out: Array | None = None) -> Array:
    chosen: Array = np.where(condition, x, y)
    if out is None:
        return chosen
    out[...] = chosen
    return out


def in_pieces(apply: Function, operands: Sequence[Array], out: Array, flops: int, fills_out: bool) -> None:
    """`fills_out` says that `apply` needs no temporary."""
    order = sorted(range(out.ndim), key=lambda axis: -abs(out.strides[axis]))
    target = out.transpose(order)
    sources = [np.broadcast_to(x, out.shape).transpose(order) if x.ndim else x for x in operands]
    cost = _cost(out.size, flops)
    threads = team.threads_for(cost)
    most = min(ceil_div(out.size, team.tasks_for(cost, threads)), _LARGEST_PIECE if fills_out else _CACHED_PIECE)
    parts = pieces(target.shape, most)

    def task(index: int) -> None:
        part = parts[index]
        apply(*[x[part] if x.ndim else x for x in sources], out=target[part])

    team.run(task, len(parts), threads)
