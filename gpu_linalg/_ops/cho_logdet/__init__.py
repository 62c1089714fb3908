"""A matrix's log-determinant, from its Cholesky factor."""

from gpu_linalg._ops.cho_logdet.op import cho_logdet

__all__ = ["cho_logdet"]
