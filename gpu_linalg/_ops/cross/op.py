"""The functions `gram` and `crossprod`, their bindings and their probes."""

import functools
from typing import Any, overload

import numpy as np

from gpu_linalg._backends.device.array import FLOAT16, device_type
from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.handle import Out
from gpu_linalg._operands.protocol import Array, Operand, Shape
from gpu_linalg._operands.reading import Matrixlike, as_operand, as_out
from gpu_linalg._operands.sparse import Sparse, any_sparse
from gpu_linalg._ops.cross.device import scratch_bytes
from gpu_linalg._ops.cross.kernel import Cross, Gram
from gpu_linalg._ops.cross.plain import in_type, plain_cross, plain_gram
from gpu_linalg._ops.cross.sparse import sparse_cross, sparse_gram
from gpu_linalg._ops.cross.tiles import is_one_call
from gpu_linalg._ops.design import binding as designs
from gpu_linalg._ops.design.plain_sparse import through_blocks
from gpu_linalg._ops.products import as_design, fitting_dtype, make_plain, may_be_plain, plain_product
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import Geometry, geometry_of
from gpu_linalg._plan.kernel import HostOnly, Kernel
from gpu_linalg._plan.op import Op, Probe, register, rows, side
from gpu_linalg._run.entry import dispatch


@overload
def gram(x: Matrixlike, weights: Matrixlike | None = None, *, out: Array | None = None) -> Array: ...
@overload
def gram(x: Matrixlike, weights: Matrixlike | None = None, *, out: Out) -> Out: ...
def gram(x: Matrixlike, weights: Matrixlike | None = None, *, out: Any = None) -> Any:
    """Compute XᵀWX for a diagonal W, with no n × p temporary.

    Parameters
    ----------
    x : array_like, sparse matrix, Resident or Design, shape (n, p)
        The design matrix. Integers and booleans count as float64, in every operand.
    weights : array_like or Resident, shape (n,) or (n, 1), optional
        The diagonal of W, of any sign. By default every row has the weight 1.
    out : numpy.ndarray or Resident, optional
        Where to put the result. It may have any strides, and may overlap an input.

    Returns
    -------
    numpy.ndarray or Resident, shape (p, p)
        XᵀWX, exactly symmetric. It is `out` if that is given.

    Raises
    ------
    ValueError
        If the shapes do not fit, or an operand holds something other than numbers.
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
    >>> gl.gram(x, [2.0, 1.0, 1.0])
    array([[4., 3.],
           [3., 5.]])
    """
    return dispatch(GRAM, (x, weights), (), out)


@overload
def crossprod(
    x: Matrixlike, y: Matrixlike, weights: Matrixlike | None = None, *, out: Array | None = None
) -> Array: ...
@overload
def crossprod(x: Matrixlike, y: Matrixlike, weights: Matrixlike | None = None, *, out: Out) -> Out: ...
def crossprod(x: Matrixlike, y: Matrixlike, weights: Matrixlike | None = None, *, out: Any = None) -> Any:
    """Compute XᵀWY for a diagonal W, with no n × p temporary.

    Parameters
    ----------
    x : array_like, sparse matrix, Resident or Design, shape (n, p)
        The design matrix. Integers and booleans count as float64, in every operand.
    y : array_like, sparse matrix, Resident or Design, shape (n,) or (n, q)
        A response, or one in each column.
    weights : array_like or Resident, shape (n,) or (n, 1), optional
        The diagonal of W, of any sign. By default every row has the weight 1.
    out : numpy.ndarray or Resident, optional
        Where to put the result. It may have any strides, and may overlap an input.

    Returns
    -------
    numpy.ndarray or Resident, shape (p,) or (p, q)
        XᵀWY, which is `out` if that is given.

    Raises
    ------
    ValueError
        If the shapes do not fit, or an operand holds something other than numbers.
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
    >>> gl.crossprod(x, [1.0, 2.0, 4.0], [2.0, 1.0, 1.0])
    array([ 8., 10.])
    """
    return dispatch(CROSSPROD, (x, y, weights), (), out)


def _bind_gram(x: Any, weights: Any = None, *, out: Any = None) -> Call:
    if isinstance(x, Blocks):
        return designs.bind_gram(x, weights, out)
    design = as_design(x, "gram")
    n, p = design.shape
    operands, letters = _with_weights((design,), weights, "gram")
    shapes = tuple([operand.shape for operand in operands])
    dtype = fitting_dtype(operands)
    geometry = _geometry(f"np{letters}->pp", "n", shapes, dtype)
    kernel: Kernel
    if any_sparse(operands):
        kernel = HostOnly(functools.partial(sparse_gram, dtype))
    else:
        plain = in_type(plain_gram(plain_product(geometry), p, letters), operands, dtype)
        kernel = Gram(plain, scratch_bytes(n, p, p, dtype), dtype)
    call = Call(
        op="xtwx",
        operands=operands,
        shapes=shapes,
        geometry=geometry,
        results=(Result(dtype),),
        flops=2 * n * p * p,
        kernel=kernel,
        out=as_out(out, (p, p), dtype),
    )
    if isinstance(kernel, HostOnly):
        return through_blocks(call, lambda x, weights=None: designs.bind_gram(x, weights, None), 1)
    return call


def _bind_crossprod(x: Any, y: Any, weights: Any = None, *, out: Any = None) -> Call:
    if isinstance(x, Blocks) or isinstance(y, Blocks):
        return designs.bind_crossprod(x, y, weights, out)
    design, response = as_design(x, "crossprod"), as_operand(y, "y")
    (n, p), y_shape = design.shape, response.shape
    if len(y_shape) not in (1, 2) or y_shape[0] != n:
        raise ValueError(f"crossprod: y of shape {y_shape} must be a vector or matrix with the rows of x, {(n, p)}")
    operands, letters = _with_weights((design, response), weights, "crossprod")
    shapes = tuple([operand.shape for operand in operands])
    dtype = fitting_dtype(operands)
    q_letter, q = ("q", y_shape[1]) if len(y_shape) == 2 else ("", 1)
    geometry = _geometry(f"np,n{q_letter}{letters}->p{q_letter}", "npq", shapes, dtype)
    kernel: Kernel
    if any_sparse(operands):
        kernel = HostOnly(functools.partial(sparse_cross, dtype))
    else:
        plain = in_type(plain_cross(plain_product(geometry), y_shape, letters), operands, dtype)
        kernel = Cross(plain, scratch_bytes(n, p, q, dtype) if letters else (0, 0), dtype)
    call = Call(
        op="xtwy",
        operands=operands,
        shapes=shapes,
        geometry=geometry,
        results=(Result(dtype),),
        flops=2 * n * p * q,
        kernel=kernel,
        out=as_out(out, geometry.result_shape, dtype),
    )
    if may_be_plain(operands, dtype, call.flops, out) and is_one_call(*[each.values for each in operands]):
        make_plain(kernel, plain_cross(np.matmul, y_shape, letters))
    # Turning CSC into rows takes several times as long as its product with a vector.
    by_columns = isinstance(design, Sparse) and design.values.format == "csc" and not q_letter
    if isinstance(kernel, HostOnly) and not by_columns:
        both_sparse = isinstance(design, Sparse) and isinstance(response, Sparse)
        return through_blocks(
            call, lambda x, y, weights=None: designs.bind_crossprod(x, y, weights, None), 2, host_converts=both_sparse
        )
    return call


def _with_weights(operands: tuple[Operand, ...], weights: Any, function: str) -> tuple[tuple[Operand, ...], str]:
    """The operands with the weights last, and what those add to the signature."""
    if weights is None:
        return operands, ""
    vector, x_shape = as_operand(weights, "weights"), operands[0].shape
    shape: Shape = vector.shape
    if shape not in ((x_shape[0],), (x_shape[0], 1)):
        raise ValueError(f"{function}: weights of shape {shape} must have one entry for each row of x, {x_shape}")
    return (*operands, vector), ",n" if len(shape) == 1 else ",n1"


def _geometry(signature: str, splittable: str, shapes: tuple[Shape, ...], dtype: np.dtype[Any]) -> Geometry:
    geometry = geometry_of(signature, splittable, shapes, device_type(dtype))
    return geometry._replace(running_sum=True) if dtype == FLOAT16 else geometry


def _weighted(entries: int, *widths: int) -> tuple[Shape, ...]:
    n = rows(entries, widths[0])
    return (*[(n, width) for width in widths], (n,))


_GRAM_PROBES = (
    Probe("16 columns", gram, lambda e: _weighted(e, 16)),
    Probe("128 columns", gram, lambda e: _weighted(e, 128)),
    Probe("16 rows for each column", gram, lambda e: _weighted(e, side(e / 16))),
)
_CROSSPROD_PROBES = (
    Probe("64 columns by a vector", crossprod, lambda e: ((rows(e, 64), 64), (rows(e, 64),), (rows(e, 64),))),
    Probe("48 by 8 columns", crossprod, lambda e: _weighted(e, 48, 8)),
    Probe("32 rows for each column", crossprod, lambda e: _weighted(e // 2, side(e / 64), side(e / 64))),
)
GRAM = register(gram, Op("xtwx", _bind_gram, 2, probes=_GRAM_PROBES))
CROSSPROD = register(crossprod, Op("xtwy", _bind_crossprod, 3, probes=_CROSSPROD_PROBES))
