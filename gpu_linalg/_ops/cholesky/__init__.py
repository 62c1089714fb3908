"""Cholesky factors, as `scipy.linalg.cholesky` and `cho_factor`."""

from gpu_linalg._ops.cholesky.op import cho_factor, cholesky

__all__ = ["cho_factor", "cholesky"]
