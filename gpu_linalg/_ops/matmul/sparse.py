"""`matmul` with a `scipy.sparse` operand. The result is dense."""

from typing import Any

import numpy as np

from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.sparse import is_sparse
from gpu_linalg._ops.matmul.host import product
from gpu_linalg._ops.sparse_products import for_product, sparse_times_dense


def sparse_product(a: Any, b: Any) -> Any:
    """`a @ b`, of which one at least is sparse. SciPy takes no stacks."""
    if a.ndim > 2 or b.ndim > 2:
        return _stacked_product(a, b)
    a, b = for_product(a), for_product(b)
    if is_sparse(a) and is_sparse(b):
        result = (_compressed(a, (1, -1)) @ _compressed(b, (-1, 1))).toarray("C")
        return result.reshape(a.shape[:-1] + b.shape[1:])
    if is_sparse(a):
        return sparse_times_dense(a, b)
    if is_sparse(b):
        return sparse_times_dense(b.T, a.T).T
    # `for_product` has made a vector dense.
    result = np.empty(a.shape[:-1] + b.shape[1:], np.result_type(a.dtype, b.dtype))
    if 0 in (*a.shape, *b.shape):
        result.fill(0)
    else:
        product(a, b, result)
    return result


def _compressed(side: Any, shape_of_a_vector: tuple[int, int]) -> Any:
    """A matrix in CSR or CSC. Other formats would pad the other side with zeros, which spread a NaN."""
    if side.ndim == 1:  # only some of SciPy's classes can hold one, and reshaping leaves flags on it
        side = side.copy().reshape(shape_of_a_vector)
    return side if side.format == "csc" else side.tocsr()


def _stacked_product(a: Any, b: Any) -> Array:
    a, b = (side if side.ndim > 2 else for_product(side) for side in (a, b))
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = stack + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    result = np.empty(shape, np.result_type(a.dtype, b.dtype))
    for index in np.ndindex(stack):
        result[index] = sparse_product(_member(a, index), _member(b, index))
    return result


def _member(stack: Any, index: tuple[int, ...]) -> Any:
    lengths = stack.shape[:-2]
    own = tuple(at % length for at, length in zip(index[len(index) - len(lengths) :], lengths, strict=True))
    return stack[own] if own else stack
