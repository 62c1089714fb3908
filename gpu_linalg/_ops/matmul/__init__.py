"""Matrix products, as `numpy.matmul`."""

import math
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from gpu_linalg._backends.device.array import FLOAT16, FLOATS, DeviceArray, device_type
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.device.protocol import COMPILER
from gpu_linalg._operands.handle import Out
from gpu_linalg._operands.protocol import Array, Operand
from gpu_linalg._operands.reading import Matrixlike, as_operand, as_out
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._ops.matmul import device, host
from gpu_linalg._ops.products import plain_product
from gpu_linalg._ops.sparse_products import sparse_product
from gpu_linalg._ops.spot_checks import product_agrees
from gpu_linalg._ops.stacks import broadcast_stacks, without_repeats
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import Geometry, geometry_of
from gpu_linalg._plan.kernel import HostOnly, Kernel
from gpu_linalg._plan.op import Op, register
from gpu_linalg._run.entry import dispatch


@overload
def matmul(a: Matrixlike, b: Matrixlike, *, out: Array | None = None) -> Array: ...
@overload
def matmul(a: Matrixlike, b: Matrixlike, *, out: Out) -> Out: ...
def matmul(a: Matrixlike, b: Matrixlike, *, out: Any = None) -> Any:
    """The product of vectors, matrices or stacks, with `numpy.matmul`'s broadcasting and types.

    Pass transposed views for AᵀB or ABᵀ: they cost nothing. `out` is overwritten and may overlap an input.
    """
    return dispatch(MATMUL, (a, b), (), out)


def _bind(a: Any, b: Any, *, out: Any = None) -> Call:
    left: Operand
    right: Operand
    left, right = as_operand(a, "a"), as_operand(b, "b")
    a_shape, b_shape = shapes = left.shape, right.shape
    if not a_shape or not b_shape:
        raise ValueError(f"matmul takes no scalars, but the shapes are {a_shape} and {b_shape}; use * to scale")
    inner = b_shape[-2 if len(b_shape) > 1 else 0]
    if a_shape[-1] != inner:
        raise ValueError(f"matmul: shapes {a_shape} and {b_shape} do not match ({a_shape[-1]} is not {inner})")
    stack = broadcast_stacks(a_shape, b_shape, "matmul")
    if stack:
        left, right = without_repeats(left, right)
    m, n = "m" * (len(a_shape) > 1), "n" * (len(b_shape) > 1)
    dtype = np.result_type(left.dtype, right.dtype)
    geometry = geometry_of(f"{m}k,k{n}->{m}{n}", "mnk", (left.shape, right.shape), device_type(dtype))
    return Call(
        op="batched_gemm" if stack else "gemm" if m and n else "gemv",
        operands=(left, right),
        shapes=shapes,
        geometry=geometry,
        results=(Result(dtype),),
        flops=2 * math.prod(geometry.extents),
        kernel=_kernel_for(left, right, geometry, dtype),
        out=as_out(out, geometry.result_shape, dtype),
    )


def _kernel_for(a: Operand, b: Operand, geometry: Geometry, dtype: np.dtype[Any]) -> Kernel:
    if isinstance(a, Sparse) or isinstance(b, Sparse):
        return HostOnly(sparse_product)
    return _Product(np.matmul if max(a.ndim, b.ndim) > 2 else plain_product(geometry), dtype)


class _Product(Kernel):
    device_types, replayable = FLOATS, True

    def __init__(self, plain: Callable[..., Any], dtype: np.dtype[Any]) -> None:
        self.plain, self.library = plain, COMPILER if dtype == FLOAT16 else ""

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        return host.product(operands[0], operands[1], results[0])

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        return device.product(blas, operands[0], operands[1], results[0])

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: np.random.Generator) -> bool:
        return _agrees(operands, results[0], random)


def _agrees(operands: Sequence[Array], result: Array, random: np.random.Generator) -> bool:
    a, b = operands
    if b.ndim == 1:
        b, result = b[:, None], result[..., None]
    if a.ndim == 1:
        a, result = a[None], result[..., None, :]
    return product_agrees(a, None, b, result, random)


MATMUL = register(matmul, Op("gemm", _bind, 2))
