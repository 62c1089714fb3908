"""Sums, extremes and truth along axes: the op `reduce` of the log."""

from gpu_linalg._ops.reduce.op import reduced

__all__ = ["reduced"]
