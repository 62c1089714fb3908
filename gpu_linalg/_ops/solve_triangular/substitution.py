"""Triangular solves row by row in NumPy: for many tiny systems, and where BLAS cannot read the operands."""

import math
from collections.abc import Callable

import numpy as np

from gpu_linalg._backends.host import scratch, team
from gpu_linalg._backends.host.layout import Array, Index, working_type
from gpu_linalg._ops import side_by_side

# Systems up to this order, and with up to this many multiplications each, are quicker so than in a call to BLAS each.
LARGEST_ORDER, LARGEST_SIZE = 20, 5000
# For each row, or NumPy's steps cost more than those calls.
LEAST_SYSTEMS = 8
# The time of an entry's way through the buffers, in flops.
ENTRY_COST = 100
NAME = "substitution over the stack"


def suits(solutions: Array) -> bool:
    *batch, n, m = solutions.shape
    return bool(n <= LARGEST_ORDER and n * n * m <= LARGEST_SIZE and math.prod(batch) >= LEAST_SYSTEMS * n)


def solve_stack(a: Array, b: Array, out: Array, steps: Callable[[Array, Array], None]) -> str:
    """`steps` gets some triangles and their right-hand sides, with the stack last, and leaves the solutions there."""
    batch, (n, m), dtype = out.shape[:-2], out.shape[-2:], working_type(out)
    a, b, entries = np.broadcast_to(a, (*batch, n, n)), np.broadcast_to(b, out.shape), n * (n + m)

    def task(part: Index) -> None:
        with scratch.borrow() as (left, right):
            x = side_by_side.copy_of(b[part], dtype, right)
            steps(side_by_side.copy_of(a[part], dtype, left), x)
            side_by_side.copy_back(x, out[part])

    side_by_side.in_pieces(task, batch, entries, team.threads_for(math.prod(batch) * entries * ENTRY_COST))
    return NAME


def substitute(a: Array, x: Array, *, lower: bool, unit_diagonal: bool = False) -> None:
    """X = A⁻¹X. Any stack is on the last axes."""
    if not lower:
        a, x = a[::-1, ::-1], x[::-1]
    for row in range(len(a)):
        if row:
            x[row] -= np.einsum("k...,kj...->j...", a[row, :row], x[:row])
        if not unit_diagonal:
            x[row] /= a[row, row]


def substitute_there_and_back(c: Array, x: Array, *, lower: bool) -> None:
    """X = A⁻¹X, given a Cholesky factor of A."""
    adjoint = c.conj().swapaxes(0, 1)
    substitute(c if lower else adjoint, x, lower=True)
    substitute(adjoint if lower else c, x, lower=False)
