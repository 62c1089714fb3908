"""The spectrum of one large matrix, by LAPACK's divide and conquer."""

import numpy as np

from gpu_linalg._backends.host import elementwise
from gpu_linalg._backends.host.drivers import INDEX, Lapack
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.cholesky.host import copy_lower
from gpu_linalg._ops.squares import column_major


def decompose(lapack: Lapack, a: Array, lower: bool, values: Array, vectors: Array | None = None) -> None:
    n = len(a)
    matrix = np.empty((n, n), lapack.dtype, "F") if vectors is None else column_major(vectors)
    copy_lower(a if lower else a.T, matrix, lapack.threads)
    if lapack.is_complex and not lower:
        np.conjugate(matrix, out=matrix)
    size = 66 * n if vectors is None else 2 * n * n + 66 * n + 4160
    found, spaces = np.empty(n, values.dtype), [np.empty(size, lapack.dtype), np.empty(5 * n + 3, INDEX)]
    if lapack.is_complex:
        spaces.insert(1, np.empty(size, values.dtype))
    sized = [each for space in spaces for each in (space, len(space))]
    job = b"N" if vectors is None else b"V"
    if lapack("heevd" if lapack.is_complex else "syevd", job, b"L", n, matrix, found, *sized):
        raise np.linalg.LinAlgError("Eigenvalues did not converge")
    values[:] = found
    if vectors is not None and matrix is not vectors:
        elementwise.copy(matrix, vectors)
