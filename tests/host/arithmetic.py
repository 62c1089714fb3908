"""The host kernels, called directly."""

from gpu_linalg._ops.cross.host import cross, gram
from gpu_linalg._ops.matmul.host import product
from gpu_linalg._ops.solve_triangular.host import solve as solve_columns

__all__ = ["cross", "gram", "product", "solve"]


def solve(a, b, out, *, lower, transpose, unit_diagonal):
    if b.ndim == 1:
        b, out = b[:, None], out[..., None]
    solve_columns(a.mT if transpose else a, b, out, lower=lower != transpose, unit_diagonal=unit_diagonal)
