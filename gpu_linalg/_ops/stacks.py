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
# OpenBLAS takes one lock, which all threads share, in every call. On tiny matrices more threads only queue for it.
_TINY_ORDER, _MOST_LOOPING_THREADS = 24, 8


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


def looping_threads(threads: int, order: int) -> int:
    """How many of them gain from running NumPy's loop over a stack."""
    is_crowded = threads > _MOST_LOOPING_THREADS and order <= _TINY_ORDER and drivers.is_openblas()
    return _MOST_LOOPING_THREADS if is_crowded else threads


def in_pieces(task: Callable[[Index], None], batch: Shape, most: int, threads: int, *, uses_blas: bool = False) -> None:
    """Call `task` on runs of at most so many matrices, and on as many runs for each thread."""
    count = math.prod(batch)
    rounds = ceil_div(count, max(most, 1) * threads)
    parts = pieces(batch, ceil_div(count, rounds * threads))
    team.run(lambda index: task(parts[index]), len(parts), threads, uses_blas=uses_blas)


def one_by_one(
    task: Callable[[Lapack, Index], None], batch: Shape, dtype: DType, cost: int, *, locked: bool = False
) -> None:
    """Call `task` on each matrix: side by side on the team or, if they are few, in turn on LAPACK's own threads.

    If the work is `locked`, more than two threads would only queue for OpenBLAS's lock.
    """
    members = list(np.ndindex(batch))
    threads = team.threads_for(len(members) * cost)
    if locked and drivers.is_openblas():
        threads = min(threads, 2)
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
