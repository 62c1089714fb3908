"""diag(XAXᵀ): leverages and prediction variances."""

from gpu_linalg._ops.quadratic_diag.op import quadratic_diag

__all__ = ["quadratic_diag"]
