"""Stacked matrices: their broadcasting, and sharing them among the CPU's threads."""

import math
from collections.abc import Callable

import numpy as np

from gpu_linalg._backends.host import drivers, team
from gpu_linalg._backends.host.drivers import Lapack
from gpu_linalg._backends.host.layout import DType, Index, ceil_div, pieces
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Operand, Shape
from gpu_linalg._signals import reraise_if_from_handler

# Below this order NumPy's loop over a stack beats a foreign call for each matrix, and OpenBLAS starts no threads.
LOOPED_ORDER = 64
PIECE_ENTRIES = 2**18


def broadcast_stacks(a: Shape, b: Shape, function: str) -> Shape:
    try:
        return np.broadcast_shapes(a[:-2], b[:-2]) if len(a) > 2 or len(b) > 2 else ()
    except ValueError as error:
        reraise_if_from_handler(error)
        raise ValueError(f"{function}: the stacks of shapes {a} and {b} do not broadcast") from None


def without_repeats(a: Operand, b: Operand) -> tuple[Operand, Operand]:
    """Undo `np.broadcast_to` on stacks, so that a repeated matrix is uploaded once."""
    a = _collapsed(a, b.shape)
    return a, _collapsed(b, a.shape)


def _collapsed(operand: Operand, other: Shape) -> Operand:
    if not isinstance(operand, Dense) or operand.bare or operand.store or 0 not in operand.array.strides[:-2]:
        return operand
    array = operand.array
    # The other operand has to keep the dimension, or the result would lose it.
    index = [
        slice(1) if array.strides[axis] == 0 and other[axis : axis + 1] == (array.shape[axis],) else slice(None)
        for axis in range(-array.ndim, -2)
    ]
    return operand._replace(array=array[tuple(index)])


def in_pieces(task: Callable[[Index], None], batch: Shape, entries: int, cost: int) -> None:
    """Call `task` on runs of small matrices, each of which has these `entries` and this `cost`."""
    count = math.prod(batch)
    threads = team.threads_for(count * cost)
    parts = pieces(batch, min(PIECE_ENTRIES // entries, ceil_div(count, threads)))
    team.run(lambda index: task(parts[index]), len(parts), threads)


def one_by_one(task: Callable[[Lapack, Index], None], batch: Shape, dtype: DType, cost: int) -> None:
    """Call `task` on each matrix: side by side on the team or, if they are few, in turn on LAPACK's own threads."""
    members = list(np.ndindex(batch))
    threads = team.threads_for(len(members) * cost)
    if 2 * len(members) <= team.threads_for(cost) and drivers.has_usable_pool():
        for member in members:
            task(Lapack(dtype, threads), member)
    else:
        team.run(lambda index: task(Lapack(dtype, 1), members[index]), len(members), threads, uses_blas=True)


def first_failure(fails: Callable[[Index], bool], batch: Shape, entries: int) -> tuple[int, ...] | None:
    """The index of the first matrix, in C order, that `fails`, which can also try a run of them at once."""
    numbers = np.arange(math.prod(batch)).reshape(batch)
    for part in pieces(batch, min(PIECE_ENTRIES // entries, 256)):
        if fails(part):
            for number in numbers[part].flat:
                index = tuple(map(int, np.unravel_index(number, batch)))
                if numbers[part].size == 1 or fails(index):
                    return index
    return None
