"""Solves with a Cholesky factor, as `scipy.linalg.cho_solve`."""

from gpu_linalg._ops.cho_solve.op import cho_solve

__all__ = ["cho_solve"]
