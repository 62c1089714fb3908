"""General systems of linear equations."""

from gpu_linalg._ops.solve.op import solve

__all__ = ["solve"]
