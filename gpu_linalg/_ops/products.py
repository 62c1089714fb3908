"""What the products have in common: their operands, their types and NumPy's quickest way."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Operand
from gpu_linalg._operands.reading import as_operand
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._plan.geometry import Geometry


def as_design(x: Any, function: str) -> Dense | Sparse:
    design = as_operand(x, "x")
    if design.ndim != 2:
        hint = "; use x[:, None] for a single column" if design.ndim == 1 else ""
        raise ValueError(f"{function}: x must be a matrix, but has shape {design.shape}{hint}")
    return design


def fitting_dtype(operands: Sequence[Operand]) -> np.dtype[Any]:
    """Counts and dummies are numbers here: they neither overflow nor combine by logic."""
    return np.result_type(*[o.dtype if o.dtype.kind in "fc" else np.float64 for o in operands])


def plain_product(geometry: Geometry) -> Callable[..., Any]:
    """`dot` starts sooner than `matmul`, but takes a side of length 1 for a scalar and then drops 0 × NaN."""
    return np.ndarray.dot if geometry.narrowest > 1 else np.matmul
