"""A product with its scale, bias, activation and clipping."""

import functools
import math
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from gpu_linalg._arrays.resident import Resident
from gpu_linalg._backends.device.array import DeviceArray, DType, sum_type
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.op import Op, register
from gpu_linalg.nn._binding import Implementation, Labels, as_dense, call_of
from gpu_linalg.nn._device import products
from gpu_linalg.nn._device.kernels import Ending
from gpu_linalg.nn._entry import run_call
from gpu_linalg.nn._epilogue import Bounds, Epilogue, bind_epilogue
from gpu_linalg.nn._host.blocks import StoredMatrix, blocked_product
from gpu_linalg.nn._verification import linear_agrees

_KERNEL = "blocked gemm with its epilogue"


@overload
def linear(
    x: Matrixlike,
    weight: Matrixlike,
    bias: Matrixlike | None = None,
    activation: str | None = None,
    *,
    scale: Matrixlike | None = None,
    clip: Bounds | None = None,
    out: Array | None = None,
) -> Array: ...
@overload
def linear(
    x: Matrixlike,
    weight: Matrixlike,
    bias: Matrixlike | None = None,
    activation: str | None = None,
    *,
    scale: Matrixlike | None = None,
    clip: Bounds | None = None,
    out: Resident,
) -> Resident: ...
def linear(
    x: Matrixlike,
    weight: Matrixlike,
    bias: Matrixlike | None = None,
    activation: str | None = None,
    *,
    scale: Matrixlike | None = None,
    clip: Bounds | None = None,
    out: Any = None,
) -> Any:
    """clip(activation(scale · (x @ weight) + bias)), for an `x` of shape (..., k) and a `weight` of (k, n) or (k,).

    `scale` and `bias` are broadcast to the result. `activation` is "relu", "gelu", "gelu_tanh", "sigmoid" or "exp".
    """
    return run_call(LINEAR, (x, weight, bias, activation), {"scale": scale, "clip": clip}, out)


def rows_times(left: Dense, name: str, columns: Shape) -> tuple[Labels, tuple[Shape, Labels]]:
    """The labels of the left side of a product, and the result's shape and labels."""
    shape = left.shape
    if not shape:
        raise ValueError(f"{name} must be a vector, a matrix or a stack, not a scalar")
    rows = list(range(len(shape) - 1))
    return [*rows, "k"], ((*shape[:-1], *columns), [*rows, *"n" * len(columns)])


def _bind(
    x: Any,
    weight: Any,
    bias: Any = None,
    activation: Any = None,
    *,
    scale: Any = None,
    clip: Any = None,
    out: Any = None,
) -> Call:
    left, right = as_dense(x, "x"), as_dense(weight, "weight")
    x_shape, weight_shape = left.shape, right.shape
    if len(weight_shape) not in (1, 2) or x_shape[-1:] != weight_shape[:1]:
        hint = "; pass weight.T for PyTorch's layout" if x_shape and x_shape[-1:] == weight_shape[1:] else ""
        raise ValueError(
            f"linear: weight of shape {weight_shape} must have a row or an entry for each column of x, {x_shape}{hint}"
        )
    labels, result = rows_times(left, "x", weight_shape[1:])
    epilogue, terms, dtype = bind_epilogue((left, right), result, activation, clip, bias=bias, scale=scale)

    def on_host(arrays: Sequence[Array], target: Array) -> None:
        finish = epilogue.on(arrays, target.shape)
        if len(weight_shape) == 2:
            blocked_product(arrays[0], StoredMatrix(arrays[1]), target, finish)
        else:
            column = StoredMatrix(arrays[1][:, None])
            blocked_product(arrays[0], column, target[..., None], lambda block, at: finish(block[..., 0], at[:-1]))

    def on_device(blas: DeviceBlas, arrays: Sequence[DeviceArray], target: DeviceArray) -> str:
        return products.linear(blas, arrays[0], arrays[1], target, Ending.of(epilogue, arrays, target.shape))

    operands = [(left, labels), (right, "kn"[: len(weight_shape)]), *terms]
    sides = math.prod(x_shape[:-1]), weight_shape[0], math.prod(weight_shape[1:])
    scratch = products.linear_scratch(math.prod(result[0]), dtype)
    implementation = Implementation(on_host, _KERNEL, on_device, scratch, functools.partial(linear_agrees, epilogue))
    call = call_of("linear", operands, result, implementation, splittable=result[1], sides=sides, dtype=dtype, out=out)
    implementation.plain = functools.partial(_plain, epilogue, dtype, sum_type(dtype))
    return call


def _plain(epilogue: Epilogue, dtype: DType, working: DType, x: Array, weight: Array, *terms: Array) -> Any:
    product = np.matmul(x, weight, dtype=working, order="C")
    block = product if product.ndim else product[None]
    epilogue.apply(block, dict(zip(epilogue.terms, terms, strict=True)))
    result = block.astype(dtype, copy=False)
    return result if product.ndim else result[0]


LINEAR = register(linear, Op("linear", _bind, 3, settings=("clip",)))
