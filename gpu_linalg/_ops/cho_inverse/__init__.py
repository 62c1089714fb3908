"""A matrix's inverse, from its Cholesky factor."""

from gpu_linalg._ops.cho_inverse.op import cho_inverse

__all__ = ["cho_inverse"]
