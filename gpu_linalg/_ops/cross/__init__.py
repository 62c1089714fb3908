"""XᵀWX and XᵀWY, which share their kernels."""

from gpu_linalg._ops.cross.op import CROSSPROD, GRAM, crossprod, gram

__all__ = ["CROSSPROD", "GRAM", "crossprod", "gram"]
