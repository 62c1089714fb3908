"""Matrix products, as `numpy.matmul`."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from gpu_linalg._backends.blas import Blas
from gpu_linalg._backends.device.array import FLOAT16, FLOATS, device_type
from gpu_linalg._backends.device.protocol import COMPILER
from gpu_linalg._operands.reading import Matrixlike, as_operand, as_out
from gpu_linalg._ops.sparse_products import sparse_product
from gpu_linalg._ops.spot_checks import product_agrees
from gpu_linalg._ops.stacks import broadcast_stacks, without_repeats
from gpu_linalg._plan.call import Array, Call, Operand
from gpu_linalg._plan.geometry import Geometry, geometry_of
from gpu_linalg._run.entry import dispatch
from gpu_linalg._run.path import Operation

if TYPE_CHECKING:
    from gpu_linalg._arrays.resident import Resident


@overload
def matmul(a: Matrixlike, b: Matrixlike, *, out: Array | None = None) -> Array: ...
@overload
def matmul(a: Matrixlike, b: Matrixlike, *, out: "Resident") -> "Resident": ...
def matmul(a: Matrixlike, b: Matrixlike, *, out: Any = None) -> Any:
    """The product of vectors, matrices or stacks, with `numpy.matmul`'s broadcasting and types.

    Pass transposed views for AᵀB or ABᵀ: they cost nothing. `out` is overwritten and may overlap an input.
    """
    return dispatch(MATMUL, (a, b), (), out)


def _bind(a: Any, b: Any, *, out: Any = None) -> Call:
    left, right = as_operand(a, "a"), as_operand(b, "b")
    a_shape, b_shape = shapes = left.array.shape, right.array.shape
    if not a_shape or not b_shape:
        raise ValueError(f"matmul takes no scalars, but the shapes are {a_shape} and {b_shape}; use * to scale")
    inner = b_shape[-2 if len(b_shape) > 1 else 0]
    if a_shape[-1] != inner:
        raise ValueError(f"matmul: shapes {a_shape} and {b_shape} do not match ({a_shape[-1]} is not {inner})")
    stack = broadcast_stacks(a_shape, b_shape, "matmul")
    if stack:
        left, right = without_repeats(left, right)
    m, n = "m" * (len(a_shape) > 1), "n" * (len(b_shape) > 1)
    dtype = np.result_type(left.array.dtype, right.array.dtype)
    geometry = geometry_of(f"{m}k,k{n}->{m}{n}", "mnk", (left.array.shape, right.array.shape), device_type(dtype))
    return Call(
        op="batched_gemm" if stack else "gemm" if m and n else "gemv",
        operands=(left, right),
        shapes=shapes,
        geometry=geometry,
        dtype=dtype,
        flops=2 * math.prod(geometry.extents),
        kernel=_kernel,
        agrees=_agrees,
        plain=_plain_form(left, right, geometry),
        out=as_out(out, geometry.result_shape, dtype),
        device_types=FLOATS,
        library=COMPILER if dtype == FLOAT16 else "",
    )


def _plain_form(a: Operand, b: Operand, geometry: Geometry) -> Callable[..., Any]:
    if a.sparse is not None or b.sparse is not None:
        return sparse_product
    return np.matmul if max(a.array.ndim, b.array.ndim) > 2 else plain_product(geometry)


def plain_product(geometry: Geometry) -> Callable[..., Any]:
    """`dot` starts sooner than `matmul`, but takes a side of length 1 for a scalar and then drops 0 × NaN."""
    return np.ndarray.dot if geometry.narrowest > 1 else np.matmul


def _kernel(blas: Blas[Any], operands: Sequence[Any], out: Any) -> str:
    return blas.product(operands[0], operands[1], out)


def _agrees(operands: Sequence[Array], result: Array, random: np.random.Generator) -> bool:
    a, b = operands
    if b.ndim == 1:
        b, result = b[:, None], result[..., None]
    if a.ndim == 1:
        a, result = a[None], result[..., None, :]
    return product_agrees(a, None, b, result, random)


MATMUL = Operation("gemm", _bind, 2)
