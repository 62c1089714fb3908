"""The eigenvalues and eigenvectors of symmetric matrices."""

from gpu_linalg._ops.eigh.op import eigh

__all__ = ["eigh"]
