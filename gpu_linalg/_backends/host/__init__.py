"""The host back end: NumPy arrays in, SciPy's BLAS on a team of threads. SciPy is imported on first use."""

# SciPy imports this, which Python refuses once the main thread has ended.
import concurrent.futures.thread  # noqa: F401

from gpu_linalg._backends.host.elementwise import all_finite, copy
from gpu_linalg._backends.host.pools import cpu_threads

__all__ = ["all_finite", "copy", "cpu_threads"]
