"""The inverse from one large lower factor, by LAPACK."""

import numpy as np

from gpu_linalg._backends.host import elementwise
from gpu_linalg._backends.host.drivers import Lapack
from gpu_linalg._backends.host.layout import is_row_major
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.cholesky.host import copy_lower
from gpu_linalg._ops.squares import column_major


def invert(lapack: Lapack, factor: Array, out: Array) -> None:
    target = out if lapack.is_complex or not is_row_major(out) else out.T  # a real inverse is its own transpose
    inverse = column_major(target)
    copy_lower(factor, inverse, lapack.threads)
    if lapack.is_complex:
        make_diagonal_real(inverse)
    lapack("potri", b"L", len(inverse), inverse)
    if lapack.is_complex:  # there are zeros above the diagonal
        inverse.imag -= inverse.imag.T
    elementwise.mirror(inverse.real)
    if inverse is not target:
        elementwise.copy(inverse, target)


def make_diagonal_real(factors: Array) -> None:
    """LAPACK presumes that it is. Turning a column of L in the complex plane leaves LLᴴ as it was."""
    diagonal = np.einsum("...ii->...i", factors)
    sizes = np.abs(diagonal)
    factors *= np.sign(diagonal).conj()[..., None, :]
    diagonal[...] = sizes
