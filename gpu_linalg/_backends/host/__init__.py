"""The host back end: NumPy arrays in, BLAS on a team of threads."""

from gpu_linalg._backends.host.elementwise import all_finite, copy
from gpu_linalg._backends.host.pools import cpu_threads

__all__ = ["all_finite", "copy", "cpu_threads"]
