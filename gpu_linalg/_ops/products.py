"""What the products have in common: their operands, their types and NumPy's quickest way."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.host import drivers
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array, Operand
from gpu_linalg._operands.reading import as_operand
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._plan.geometry import Geometry
from gpu_linalg._plan.kernel import Kernel


def as_design(x: Any, function: str) -> Dense | Sparse:
    design = as_operand(x, "x")
    if design.ndim != 2:
        hint = "; use x[:, None] for a single column" if design.ndim == 1 else ""
        raise ValueError(f"{function}: x must be a matrix, but has shape {design.shape}{hint}")
    return design


def fitting_dtype(operands: Sequence[Operand]) -> np.dtype[Any]:
    """Counts and dummies are numbers here: they neither overflow nor combine by logic."""
    return np.result_type(*[o.dtype if o.dtype.kind in "fc" else np.float64 for o in operands])


def may_be_plain(operands: Sequence[Operand], dtype: np.dtype[Any], flops: int, out: Any) -> bool:
    """Whether a product that is not tiny could be NumPy's own line: no conversion, and a new result on the host."""
    ordinary = (isinstance(each, Dense) and each.store is None and each.dtype == dtype for each in operands)
    is_candidate = flops > Kernel.plain_flops and out is None and all(ordinary)
    return is_candidate and _suit_numpy(*[each.values for each in operands])


def make_plain(kernel: Kernel, line: Callable[..., Any], name: str = "numpy.matmul") -> None:
    """Its operands flush the caches, so each further step in Python would be slow enough to notice."""
    kernel.plain, kernel.plain_flops, kernel.plain_name = line, math.inf, name
    kernel.plain_holds = _suit_numpy


def _suit_numpy(*arrays: Array) -> bool:
    """It would copy an unaligned one whole, and its threads would queue if there were too few cores."""
    return all(array.flags.aligned for array in arrays) and drivers.has_usable_pool()


def plain_product(geometry: Geometry) -> Callable[..., Any]:
    """`dot` starts sooner than `matmul`, but takes a side of length 1 for a scalar and then drops 0 × NaN."""
    return np.ndarray.dot if geometry.narrowest > 1 else np.matmul
