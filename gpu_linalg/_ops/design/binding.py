"""The bindings of calls that have a design among their arguments."""

import math
from typing import Any

from gpu_linalg._backends.device.array import FLOAT64
from gpu_linalg._operands.alignment import warn_if_reordered
from gpu_linalg._operands.dense import Dense
from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.protocol import Shape
from gpu_linalg._operands.reading import as_out
from gpu_linalg._ops.design.kernels import Cross, DesignKernel, Gram, Product, RowForms, scratch_bytes
from gpu_linalg._ops.design.limits import check_fits
from gpu_linalg._ops.design.operands import COLUMNS, OTHERS, ROWS, Argument, Operands, as_argument, shape_of
from gpu_linalg._ops.design.work import Count, Row, count_of, row_of, symmetric_count_of
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import UNIT_AXIS, Axes


def bind_matmul(a: Any, b: Any, out: Any) -> Call:
    left, right = as_argument(a, "a", "matmul"), as_argument(b, "b", "matmul")
    a_shape, b_shape = shape_of(left), shape_of(right)
    if not a_shape or not b_shape:
        raise ValueError(f"matmul takes no scalars, but the shapes are {a_shape} and {b_shape}; use * to scale")
    if max(len(a_shape), len(b_shape)) > 2:
        raise ValueError(f"matmul: a design takes no stack, but the shapes are {a_shape} and {b_shape}; loop over it")
    if a_shape[-1] != b_shape[0]:
        raise ValueError(f"matmul: shapes {a_shape} and {b_shape} do not match ({a_shape[-1]} is not {b_shape[0]})")
    op = "gemm" if len(a_shape) == len(b_shape) else "gemv"
    if isinstance(left, Blocks) and not left._transposed:
        return _bind_product(op, left, right, out)
    if isinstance(right, Blocks) and right._transposed:
        return _bind_transposed_product(op, left, right, out)
    return _bind_cross(op, left, right, None, out, x_transposed=True)


def bind_gram(x: Any, weights: Any, out: Any) -> Call:
    n, p = shape_of(x)
    vector = _as_weights(weights, (n, p), "gram")
    check_fits("gram", p, p, [x])
    operands = Operands(n, p)
    kernel = Gram(operands.blocks(x, COLUMNS), _add_weights(operands, vector))
    return _call("xtwx", operands, kernel, (COLUMNS, COLUMNS), out)


def bind_crossprod(x: Any, y: Any, weights: Any, out: Any) -> Call:
    left, right = as_argument(x, "x", "crossprod"), as_argument(y, "y", "crossprod")
    x_shape, y_shape = _matrix_shape(left, "crossprod"), shape_of(right)
    if len(y_shape) not in (1, 2) or y_shape[0] != x_shape[0]:
        raise ValueError(f"crossprod: y of shape {y_shape} must be a vector or matrix with the rows of x, {x_shape}")
    if isinstance(left, Blocks) and left._transposed and weights is None:
        return _bind_product("xtwy", left, right, out)
    return _bind_cross("xtwy", left, right, _as_weights(weights, x_shape, "crossprod"), out, x_transposed=False)


def bind_row_forms(op: str, x: Any, a: Any, out: Any) -> Call:
    left, middle = as_argument(x, "x", op), as_argument(a, "a", op)
    n, p = _matrix_shape(left, op)
    if shape_of(middle) != (p, p):
        raise ValueError(f"{op}: a of shape {shape_of(middle)} must be square with the columns of x, {(n, p)}")
    if not isinstance(middle, Dense):
        check_fits(op, p, p, [left])
    if isinstance(left, Blocks) and not left._transposed:
        _check_labels(left, middle, 0, 1)
    operands = Operands(n, p)
    kernel = RowForms(operands.blocks(left, COLUMNS), operands.array(middle, (COLUMNS, COLUMNS)))
    return _call(op, operands, kernel, (ROWS,), out)


def _bind_product(op: str, x: Blocks, b: Argument, out: Any) -> Call:
    others = shape_of(b)[1:]
    operands, own = Operands(x._rows, x._width, *others), (OTHERS,) * len(others)
    _check_labels(x, b, 0)
    kernel = Product(operands.blocks(x, COLUMNS, transposed=x._transposed), operands.array(b, (COLUMNS, *own)))
    return _call(op, operands, kernel, (ROWS, *own), out)


def _bind_transposed_product(op: str, b: Argument, x: Blocks, out: Any) -> Call:
    """BXᵀ, which is (XBᵀ)ᵀ."""
    others = shape_of(b)[:-1]
    operands, own = Operands(x._rows, x._width, *others), (OTHERS,) * len(others)
    _check_labels(x, b, -1)
    coefficients = operands.array(b, (*own, COLUMNS))
    kernel = Product(operands.blocks(x, COLUMNS, transposed=True), coefficients, transposed=True)
    return _call(op, operands, kernel, (*own, ROWS), out)


def _bind_cross(op: str, x: Argument, y: Argument, weights: Argument | None, out: Any, *, x_transposed: bool) -> Call:
    """XᵀWY, where `x` may have been given as Xᵀ."""
    (n, *others), own = shape_of(y), shape_of(x)[:-1] if x_transposed else shape_of(x)[1:]
    operands = Operands(n, *own or (1,), *others)
    check_fits("matmul" if x_transposed else "crossprod", operands.extents[COLUMNS], operands.extents[OTHERS], [x, y])
    left, right = operands.blocks(x, COLUMNS, transposed=x_transposed), operands.blocks(y, OTHERS)
    turned = x_transposed and isinstance(x, Dense) and bool(own)
    kernel = Cross(left, right, _add_weights(operands, weights), left_transposed=turned)
    return _call(op, operands, kernel, (COLUMNS,) * len(own) + (OTHERS,) * len(others), out)


def _call(op: str, operands: Operands, kernel: DesignKernel, result: Axes, out: Any) -> Call:
    count = _count(kernel, operands)
    geometry, (n, p, q) = operands.geometry(result, count.narrowest), operands.extents[ROWS : OTHERS + 1]
    kernel.scratch = scratch_bytes(n, p + q, 0 if ROWS in result else math.prod(geometry.result_shape))
    return Call(
        op=op,
        operands=tuple(operands.operands),
        shapes=tuple(operands.shapes),
        geometry=geometry,
        results=(Result(FLOAT64),),
        flops=round(2 * n * count.scattered) + 2 * n * count.dense,
        kernel=kernel,
        out=as_out(out, geometry.result_shape, FLOAT64),
        shown=tuple(operands.shown),
        design=(count.rates, 2 * n * count.dense),
    )


def _count(kernel: DesignKernel, operands: Operands) -> Count:
    n, _, others = operands.extents[ROWS : OTHERS + 1]
    row = row_of(kernel.form, operands.operands, n)
    if isinstance(kernel, Cross):
        return count_of(row, row_of(kernel.right, operands.operands, n))
    return count_of(row, Row(0, others)) if isinstance(kernel, Product) else symmetric_count_of(row)


def _check_labels(x: Blocks, other: Argument, *dimensions: int) -> None:
    """Of the `dimensions` of `other` that meet the design's columns."""
    if isinstance(other, Dense) and other.origin:
        warn_if_reordered(x._column_names(), other.origin, dimensions)


def _matrix_shape(x: Argument, function: str) -> Shape:
    shape = shape_of(x)
    if len(shape) != 2:
        hint = "; use x[:, None] for a single column" if len(shape) == 1 else ""
        raise ValueError(f"{function}: x must be a matrix, but has shape {shape}{hint}")
    return shape


def _as_weights(weights: Any, x_shape: Shape, function: str) -> Argument | None:
    if weights is None:
        return None
    vector = as_argument(weights, "weights", function)
    if (shape := shape_of(vector)) not in ((x_shape[0],), (x_shape[0], 1)):
        raise ValueError(f"{function}: weights of shape {shape} must have one entry for each row of x, {x_shape}")
    return vector


def _add_weights(operands: Operands, weights: Argument | None) -> int | None:
    return None if weights is None else operands.array(weights, (ROWS, UNIT_AXIS)[: len(shape_of(weights))])
