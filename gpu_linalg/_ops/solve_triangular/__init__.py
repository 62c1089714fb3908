"""Triangular solves, as `scipy.linalg.solve_triangular`."""

from gpu_linalg._ops.solve_triangular.op import solve_triangular

__all__ = ["solve_triangular"]
