"""The inverse from one lower factor, by LAPACK."""

import numpy as np

from gpu_linalg._backends.host import elementwise
from gpu_linalg._backends.host.drivers import Lapack
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.cholesky.host import copy_lower
from gpu_linalg._ops.squares import column_major


def invert(lapack: Lapack, factor: Array, out: Array) -> None:
    inverse = column_major(out)
    copy_lower(factor, inverse, lapack.threads)
    lapack("potri", b"L", len(inverse), inverse)
    if lapack.is_complex:
        inverse.imag -= inverse.imag.T
        elementwise.mirror(inverse.real)
    else:
        elementwise.mirror(inverse)
    if inverse is not out:
        np.copyto(out, inverse)
