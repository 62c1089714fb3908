"""The Cholesky factor of a matrix that may be singular."""

from gpu_linalg._ops.pivoted_cholesky.op import pivoted_cholesky

__all__ = ["pivoted_cholesky"]
