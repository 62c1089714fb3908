"""One large system, by LAPACK's LU factorisation, in calls that are short enough for Ctrl-C."""

import numpy as np

from gpu_linalg._backends.host.drivers import INDEX, Lapack
from gpu_linalg._backends.host.layout import spans
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.squares import copy_in_tiles


def solve(lapack: Lapack, a: Array, b: Array, out: Array) -> None:
    n, m = b.shape
    factors, x, pivots = np.empty((n, n), lapack.dtype, "F"), np.empty((n, m), lapack.dtype, "F"), np.empty(n, INDEX)
    copy_in_tiles(a, factors, lapack.threads)
    copy_in_tiles(b, x, lapack.threads)
    if lapack("getrf", n, n, factors, pivots):
        raise np.linalg.LinAlgError("Singular matrix")
    for columns in spans(m, lapack.call_flops // (2 * n * n)):
        lapack("getrs", b"N", n, columns.stop - columns.start, factors, pivots, x[:, columns])
    copy_in_tiles(x.T, out.T, lapack.threads)
