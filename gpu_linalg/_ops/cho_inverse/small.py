"""Inverses from small lower factors: one, or a run of them."""

import numpy as np

from gpu_linalg._backends.host import scratch, small_systems
from gpu_linalg._backends.host.layout import DType
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops import side_by_side
from gpu_linalg._ops.cho_inverse.host import make_diagonal_real
from gpu_linalg._ops.squares import lower_triangle

# Up to this order, many matrices are quicker side by side than in a call to LAPACK for each.
LARGEST_SIDE_BY_SIDE = 20


def invert_each(factors: Array, dtype: DType) -> Array:
    lower = np.array(factors.mT, dtype, order="C").mT
    if dtype.kind == "c":
        make_diagonal_real(lower)
    small_systems.potri(lower)
    if dtype.kind == "c":  # rounding may have left a trace
        np.einsum("...ii->...i", lower).imag = 0
    return np.where(lower_triangle(lower.shape[-1]), lower, lower.mT.conj())


def invert_side_by_side(factors: Array, out: Array) -> None:
    """With the stack as the last axis, so that each step of NumPy's makes one row of every matrix."""
    n, is_complex = out.shape[-1], out.dtype.kind == "c"
    with scratch.borrow() as (left, right):
        rows, z = side_by_side.copy_of(factors, out.dtype, left), side_by_side.room_for(out, out.dtype, right)
        z[...] = 0
        for i in range(n):
            np.divide(1, rows[i, i], out=z[i, i])
            if i:
                np.einsum("pk,pjk->jk", rows[i, :i], z[:i, :i], out=z[i, :i])
                z[i, :i] *= -z[i, i]
        for i in range(n):  # the factors are done with, and ZᴴZ takes their place
            np.einsum("pk,pjk->jk", z[i:, i].conj(), z[i:, : i + 1], out=rows[i, : i + 1])
            np.conjugate(rows[i, :i], out=rows[:i, i])
            if is_complex:
                rows[i, i].imag = 0
        side_by_side.copy_back(rows, out)
