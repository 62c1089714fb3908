"""A product with its scale, bias, activation and clipping."""

from gpu_linalg.nn._linear.op import linear

__all__ = ["linear"]
