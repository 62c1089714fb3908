"""A product with a matrix that is read through offsets, and never built."""

from gpu_linalg.nn._gather.op import gather_matmul

__all__ = ["gather_matmul"]
