"""XᵀWX and XᵀWY."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from gpu_linalg._backends.device.array import FLOAT16, FLOATS, ITEM_BYTES, DeviceArray, device_type, sum_type
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.device.protocol import COMPILER
from gpu_linalg._backends.host.elementwise import mirror
from gpu_linalg._operands.handle import Out
from gpu_linalg._operands.protocol import Array, Operand, Shape
from gpu_linalg._operands.reading import Matrixlike, as_operand, as_out
from gpu_linalg._operands.sparse import any_sparse
from gpu_linalg._ops.cross import device, host
from gpu_linalg._ops.products import as_design, fitting_dtype, plain_product
from gpu_linalg._ops.sparse_products import sparse_cross
from gpu_linalg._ops.spot_checks import product_agrees
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import Geometry, geometry_of
from gpu_linalg._plan.kernel import HostOnly, Kernel
from gpu_linalg._plan.op import Op, register
from gpu_linalg._run.entry import dispatch

# Room on a device for the fused kernel's partial sums, or for a block of weighted rows.
_MOST_SCRATCH_BYTES = 128 << 20
# The mirroring indices of wider results are not worth keeping.
_WIDEST_CACHED_INDEX = 128


@overload
def gram(x: Matrixlike, weights: Matrixlike | None = None, *, out: Array | None = None) -> Array: ...
@overload
def gram(x: Matrixlike, weights: Matrixlike | None = None, *, out: Out) -> Out: ...
def gram(x: Matrixlike, weights: Matrixlike | None = None, *, out: Any = None) -> Any:
    """XᵀWX for an n × p matrix and n weights of any sign. The result is exactly symmetric.

    Integers and booleans count as float64. No n × p temporary is made.
    """
    return dispatch(GRAM, (x, weights), (), out)


@overload
def crossprod(
    x: Matrixlike, y: Matrixlike, weights: Matrixlike | None = None, *, out: Array | None = None
) -> Array: ...
@overload
def crossprod(x: Matrixlike, y: Matrixlike, weights: Matrixlike | None = None, *, out: Out) -> Out: ...
def crossprod(x: Matrixlike, y: Matrixlike, weights: Matrixlike | None = None, *, out: Any = None) -> Any:
    """XᵀWY for an n × p matrix X, a vector or matrix Y of n rows, and n weights of any sign.

    Integers and booleans count as float64.
    """
    return dispatch(CROSSPROD, (x, y, weights), (), out)


def _bind_gram(x: Any, weights: Any = None, *, out: Any = None) -> Call:
    design = as_design(x, "gram")
    n, p = design.shape
    operands, letters = _with_weights((design,), weights, "gram")
    shapes = tuple([operand.shape for operand in operands])
    dtype = fitting_dtype(operands)
    geometry = _geometry(f"np{letters}->pp", "n", shapes, dtype)
    return Call(
        op="xtwx",
        operands=operands,
        shapes=shapes,
        geometry=geometry,
        results=(Result(dtype),),
        flops=2 * n * p * p,
        kernel=HostOnly(functools.partial(_sparse_gram, dtype))
        if any_sparse(operands)
        else _Gram(
            _in_type(_plain_gram(plain_product(geometry), p, letters), operands, dtype), _scratch(n, p, p, dtype), dtype
        ),
        out=as_out(out, (p, p), dtype),
    )


def _bind_crossprod(x: Any, y: Any, weights: Any = None, *, out: Any = None) -> Call:
    design, response = as_design(x, "crossprod"), as_operand(y, "y")
    (n, p), y_shape = design.shape, response.shape
    if len(y_shape) not in (1, 2) or y_shape[0] != n:
        raise ValueError(f"crossprod: y of shape {y_shape} must be a vector or matrix with the rows of x, {(n, p)}")
    operands, letters = _with_weights((design, response), weights, "crossprod")
    shapes = tuple([operand.shape for operand in operands])
    dtype = fitting_dtype(operands)
    q_letter, q = ("q", y_shape[1]) if len(y_shape) == 2 else ("", 1)
    geometry = _geometry(f"np,n{q_letter}{letters}->p{q_letter}", "npq", shapes, dtype)
    return Call(
        op="xtwy",
        operands=operands,
        shapes=shapes,
        geometry=geometry,
        results=(Result(dtype),),
        flops=2 * n * p * q,
        kernel=HostOnly(functools.partial(sparse_cross, dtype))
        if any_sparse(operands)
        else _Cross(
            _in_type(_plain_cross(plain_product(geometry), y_shape, letters), operands, dtype),
            _scratch(n, p, q, dtype) if letters else (0, 0),
            dtype,
        ),
        out=as_out(out, geometry.result_shape, dtype),
    )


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


def _scratch(n: int, p: int, q: int, dtype: np.dtype[Any]) -> tuple[int, int]:
    least = p + q + 2 if dtype == FLOAT16 else min(p, q)
    return least * ITEM_BYTES, min(_MOST_SCRATCH_BYTES, (n * (p + q) + 2 * p * q) * ITEM_BYTES + (1 << 18))


def _weights_of(rest: Sequence[Any]) -> Any:
    if not rest or rest[0].ndim == 1:
        return rest[0] if rest else None
    column = rest[0]
    if isinstance(column, DeviceArray):
        return column._replace(shape=column.shape[:1], strides=column.strides[:1])
    return column[:, 0]


class _Cross(Kernel):
    device_types, replayable = FLOATS, True

    def __init__(self, plain: Callable[..., Any], scratch: tuple[int, int], dtype: np.dtype[Any]) -> None:
        self.plain, self.scratch, self.library = plain, scratch, COMPILER if dtype == FLOAT16 else ""

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        return host.cross(operands[0], operands[1], _weights_of(operands[2:]), results[0])

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        return device.cross(blas, operands[0], operands[1], _weights_of(operands[2:]), results[0])

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: np.random.Generator) -> bool:
        return _cross_agrees(operands, results[0], random)


class _Gram(_Cross):
    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        return host.gram(operands[0], _weights_of(operands[1:]), results[0])

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        return device.gram(blas, operands[0], _weights_of(operands[1:]), results[0])

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: np.random.Generator) -> bool:
        return _cross_agrees([operands[0], *operands], results[0], random)


def _cross_agrees(operands: Sequence[Array], result: Array, random: np.random.Generator) -> bool:
    x, y = operands[:2]
    if y.ndim == 1:
        y, result = y[:, None], result[:, None]
    return product_agrees(x.T, _weights_of(operands[2:]), y, result, random)


def _in_type(dense: Any, operands: Sequence[Operand], dtype: np.dtype[Any]) -> Any:
    if dtype == FLOAT16:
        return lambda *arrays: dense(*[array.astype(sum_type(dtype)) for array in arrays]).astype(dtype)
    if all(operand.dtype == dtype for operand in operands):
        return dense
    return lambda *arrays: dense(*[array.astype(dtype, copy=False) for array in arrays])


def _plain_cross(multiply: Callable[..., Any], y_shape: Shape, letters: str) -> Callable[..., Any]:
    if not letters:
        return lambda x, y: multiply(x.T, y)
    if len(y_shape) == 1:
        return lambda x, y, weights: multiply(x.T, y * weights.ravel())
    if letters == ",n":
        return lambda x, y, weights: multiply(x.T, y * weights[:, None])
    return lambda x, y, weights: multiply(x.T, y * weights)


def _plain_gram(multiply: Callable[..., Any], size: int, letters: str) -> Callable[..., Any]:
    index = _mirror_index(size) if size <= _WIDEST_CACHED_INDEX else None
    flat = letters == ",n"

    def gram(x: Array, weights: Array | None = None) -> Any:
        square = multiply(x.T if weights is None else x.T * (weights if flat else weights.T), x)
        return _mirrored(square) if index is None else square.take(index)

    return gram


def _sparse_gram(dtype: np.dtype[Any], x: Any, weights: Any = None) -> Array:
    square = sparse_cross(dtype, x, x, weights)
    mirror(square)
    return square


def _mirrored(square: Array) -> Array:
    return np.where(np.tri(len(square), dtype=bool), square, square.T)


@functools.cache
def _mirror_index(size: int) -> Array:
    index = np.arange(size * size).reshape(size, size)
    return np.maximum(index, index.T)


GRAM = register(gram, Op("xtwx", _bind_gram, 2))
CROSSPROD = register(crossprod, Op("xtwy", _bind_crossprod, 3))
