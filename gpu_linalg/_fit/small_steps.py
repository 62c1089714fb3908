"""A fit's steps on p × p matrices, on the library's own threads.

NumPy and SciPy would each wake their BLAS threads, which then spin for 0.1 s against the next pass over X.
"""

import numpy as np
from numpy.linalg import LinAlgError

from gpu_linalg._backends.host import routines, team
from gpu_linalg._backends.host.drivers import INDEX, Lapack
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.cholesky.host import factorise
from gpu_linalg._ops.eigh.host import decompose
from gpu_linalg._ops.qr.triangles import copier_of, triangle_of
from gpu_linalg._ops.solve_triangular.host import solve

# Multiplications, which take about a millisecond.
_MOST_ON_ONE_THREAD = 1 << 24


def solved(upper: Array, sides: Array, *, transposed: bool = False) -> Array:
    """R⁻¹B or R⁻ᵀB, for a matrix B."""
    out = np.empty(sides.shape, order="F")
    if out.size:
        solve(upper.T if transposed else upper, sides, out, lower=transposed, unit_diagonal=False, in_a_fit=True)
    return out


def q_and_r(matrix: Array) -> tuple[Array, Array]:
    n, p = matrix.shape
    q = np.empty((n, min(n, p)))
    return q, triangle_of(copier_of(matrix), (n, p), q=q)


def is_positive_definite(matrix: Array) -> bool:
    try:
        factorise(matrix, np.empty(matrix.shape, order="F"))
    except LinAlgError:
        return False
    return True


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Of a finite float64 matrix."""
    if len(matrix) ** 3 > _MOST_ON_ONE_THREAD:
        return np.linalg.eigh(matrix)
    values, vectors = np.empty(len(matrix)), np.empty(matrix.shape, order="F")
    team.run(lambda _: decompose(Lapack(matrix.dtype, 1), matrix, True, values, vectors), 1, 1, uses_blas=True)
    return values, vectors


def solution(matrix: Array, side: Array) -> Array:
    """`numpy.linalg.solve` for a float64 vector."""
    n = len(side)
    if n**3 // 3 > _MOST_ON_ONE_THREAD:
        return np.linalg.solve(matrix, side)
    factors, x, pivots = np.array(matrix, np.float64, order="F"), np.array(side)[:, None], np.zeros(n, INDEX)

    def eliminate(_: int) -> None:
        if Lapack(x.dtype, 1)("gesv", n, 1, factors, pivots, x):
            raise LinAlgError("Singular matrix")

    team.run(eliminate, 1, 1, uses_blas=True)
    return x[:, 0]


def sum_of_squares(matrix: Array) -> float:
    """In float64, and of a matrix of any size."""
    threads = team.threads_for(matrix.size * team.ENTRY_COST)
    along_memory = matrix.T if matrix.flags.f_contiguous else matrix
    parts, sums = np.array_split(along_memory, threads), np.zeros(threads)

    def add(index: int) -> None:
        sums[index] = np.einsum("ij,ij->", parts[index], parts[index], dtype=np.float64)

    with np.errstate(all="ignore"):
        team.run(add, threads, threads)
        return float(sums.sum())


def product(a: Array, b: Array) -> Array:
    if a.size * b.shape[1] > _MOST_ON_ONE_THREAD or not (a.size and b.size):
        return a @ b
    out = np.empty((len(a), b.shape[1]))
    team.run(lambda _: routines.multiply(a, b, out), 1, 1, uses_blas=True)
    return out
