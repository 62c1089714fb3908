"""The function `matmul`, its binding and its probes."""

import functools
import math
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from gpu_linalg._backends.device.array import FLOAT32, FLOAT64, DType, device_type, is_narrower
from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.handle import Out
from gpu_linalg._operands.protocol import Array, Operand
from gpu_linalg._operands.reading import Matrixlike, as_operand, as_out
from gpu_linalg._operands.sparse import Sparse
from gpu_linalg._ops.design import binding as designs
from gpu_linalg._ops.design.plain_sparse import through_blocks
from gpu_linalg._ops.matmul.host import is_one_call
from gpu_linalg._ops.matmul.kernel import IntegerProduct, Product
from gpu_linalg._ops.matmul.sparse import sparse_product
from gpu_linalg._ops.products import make_plain, may_be_plain, plain_product
from gpu_linalg._ops.stacks import broadcast_stacks, without_repeats
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import geometry_of
from gpu_linalg._plan.kernel import HostOnly
from gpu_linalg._plan.op import Op, Probe, register, rows, side
from gpu_linalg._run.entry import dispatch
from gpu_linalg.policy._cost import LOWER_PRECISIONS


@overload
def matmul(a: Matrixlike, b: Matrixlike, *, out: Array | None = None) -> Array: ...
@overload
def matmul(a: Matrixlike, b: Matrixlike, *, out: Out) -> Out: ...
def matmul(a: Matrixlike, b: Matrixlike, *, out: Any = None) -> Any:
    """Multiply vectors, matrices or stacks of matrices, with `numpy.matmul`'s broadcasting and types.

    Parameters
    ----------
    a : array_like, sparse matrix, Resident or Design, shape (..., m, k) or (k,)
        The left factor. Pass transposed views for AᵀB or ABᵀ: they cost nothing.
    b : array_like, sparse matrix, Resident or Design, shape (..., k, n) or (k,)
        The right factor.
    out : numpy.ndarray or Resident, optional
        Where to put the result. It may have any strides, and may overlap an input.

    Returns
    -------
    numpy.ndarray or Resident, shape (..., m, n)
        The product, which is `out` if that is given. It lacks the dimension that a vector lacks, so two vectors give a
        NumPy scalar.

    Raises
    ------
    ValueError
        If the shapes do not fit, or an operand is a scalar or holds something other than numbers.
    TypeError
        If `out` cannot hold the result's type.
    MemoryError
        If a design has too many columns for the result to fit in memory.
    DeviceError
        If the policy's mode is "gpu" and no device can do the work.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> x = np.array([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]])
    >>> gl.matmul(x, [10.0, 2.0])
    array([10., 12., 14.])
    >>> gl.matmul(x.T, x)
    array([[3., 3.],
           [3., 5.]])
    """
    return dispatch(MATMUL, (a, b), (), out)


def _bind(a: Any, b: Any, *, out: Any = None) -> Call:
    if isinstance(a, Blocks) or isinstance(b, Blocks):
        return designs.bind_matmul(a, b, out)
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
    plain = np.matmul if stack else plain_product(geometry)
    sparse = [isinstance(operand, Sparse) for operand in (left, right)]
    call = Call(
        op="batched_gemm" if stack else "gemm" if m and n else "gemv",
        operands=(left, right),
        shapes=shapes,
        geometry=geometry,
        results=(Result(dtype),),
        flops=2 * math.prod(geometry.extents),
        kernel=HostOnly(sparse_product) if any(sparse) else _dense_kernel(left, right, plain, dtype),
        out=as_out(out, geometry.result_shape, dtype),
    )
    is_ordinary = may_be_plain(call.operands, dtype, call.flops, out)
    if is_ordinary and m and b_shape in ((1,), (1, 1)):  # NumPy's product has no quick loop for this
        make_plain(call.kernel, _column_times_number, "numpy.multiply")
    elif is_ordinary and is_one_call(left.values, right.values, geometry.batch, dtype):
        make_plain(call.kernel, functools.partial(np.matmul, order="C"))
    if sum(sparse) == 1 and not stack:  # a second sparse factor would have to be dense there
        bind = functools.partial(designs.bind_matmul, out=None)
        return through_blocks(call, bind, 2, by_columns=True, host_converts=False)
    return call


def _column_times_number(column: Array, number: Array) -> Any:
    product = np.multiply(column if number.ndim == 2 else column[..., 0], number, order="C")
    product += product.dtype.type(0)  # a sum starts at 0, and so is never -0
    return product


def _dense_kernel(left: Operand, right: Operand, plain: Callable[..., Any], dtype: DType) -> Product:
    for position, (matrix, vector) in enumerate([(left, right), (right, left)]):
        narrow = matrix.store is not None and is_narrower(matrix.store.dtype, dtype)
        if narrow and (len(matrix.shape), len(vector.shape)) == (2, 1) and dtype in (FLOAT64, FLOAT32):
            return IntegerProduct(plain, dtype, position, matrix.shape[position], vector.size)
    return Product(plain, dtype, in_a_fit=left.store is not None or right.store is not None)


_SQUARE = Probe("square", matmul, lambda e: ((side(e / 3),) * 2,) * 2)
_TALL = Probe("tall by 128 x 32", matmul, lambda e: ((rows(e, 128), 128), (128, 32)))
_PROBES = (
    _SQUARE,
    Probe("tall by 8 x 8", matmul, lambda e: ((rows(e, 8), 8), (8, 8))),
    Probe("tall by 96 x 2", matmul, lambda e: ((rows(e, 96), 96), (96, 2))),
    _TALL,
    Probe("long inner side", matmul, lambda e: ((96, rows(e, 192)), (rows(e, 192), 96)), "F"),
    Probe("short inner side", matmul, lambda e: ((side(e), 48), (48, side(e)))),
    Probe("square", matmul, lambda e: ((side(e),) * 2, (side(e),))),
    Probe("32 columns", matmul, lambda e: ((rows(e, 32), 32), (32,))),
    Probe("4 columns", matmul, lambda e: ((rows(e, 4), 4), (4,))),
    Probe("transposed, 128 columns", matmul, lambda e: ((128, rows(e, 128)), (rows(e, 128),)), "F"),
    Probe("4 x 4", matmul, lambda e: ((rows(e, 32), 4, 4),) * 2),
    Probe("24 x 24", matmul, lambda e: ((rows(e, 2 * 24**2), 24, 24),) * 2),
    Probe("8 large matrices", matmul, lambda e: ((8, side(e / 16), side(e / 16)),) * 2),
    # Arithmetic rules the first and bytes the second, which tells a type's factors from its conversions.
    *(
        probe._replace(name=f"{probe.name}, {dtype}", dtype=dtype, secondary=True)
        for dtype in LOWER_PRECISIONS
        for probe in (_SQUARE, _TALL)
    ),
)
MATMUL = register(matmul, Op("gemm", _bind, 2, probes=_PROBES))
