"""Matrix products, as `numpy.matmul`."""

from gpu_linalg._ops.matmul.op import MATMUL, matmul

__all__ = ["MATMUL", "matmul"]
