"""XᵀWX for many weight vectors at once."""

from gpu_linalg._ops.batched_gram.op import batched_gram

__all__ = ["batched_gram"]
