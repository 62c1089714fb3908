"""XᵀWX, XᵀWY, Xβ and Xᵀv over the chunks of X."""

# mypy: allow-untyped-calls

import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.sparse import is_sparse
from gpu_linalg._ops import cross as crossproducts
from gpu_linalg._ops import matmul as products
from gpu_linalg._run.recording import refusal_recorded
from gpu_linalg.dask._chunks import Chunks, Pieces
from gpu_linalg.dask._handle import ChunksHandle
from gpu_linalg.dask._jobs import Job, value_of
from gpu_linalg.dask._operands import as_array, as_chunks, pieces_of, stand_in, warn_if_rows_misaligned
from gpu_linalg.policy import get_policy


def gram(x: Any, weights: Any = None) -> Array:
    """XᵀWX, with each chunk's term computed on the worker that holds it.

    Parameters
    ----------
    x : dask.array.Array or Resident
        An n × p matrix, best chunked by rows alone.
    weights : array_like or dask.array.Array, optional
        The n entries of the diagonal of W. Without them, W is the identity.

    Returns
    -------
    numpy.ndarray
        p × p, and exactly symmetric.

    Raises
    ------
    TypeError
        If `x` is not a Dask array.
    ValueError
        If the shapes do not fit, the sizes of chunks are unknown, or `x` is closed.
    DeviceError
        If the mode is "gpu" and a worker has no device that can do the work.

    Examples
    --------
    >>> import dask.array as da
    >>> import gpu_linalg.dask as gd
    >>> x = da.from_array([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0], [1.0, 3.0]], chunks=(2, 2))
    >>> gd.gram(x, [1.0, 1.0, 1.0, 2.0])
    array([[ 5.,  9.],
           [ 9., 23.]])
    """
    with refusal_recorded("xtwx", x, weights):
        chunks, vector = as_chunks(x, "gram"), as_array(weights, "weights")
        dtype = crossproducts.GRAM.bind(stand_in(chunks.array), stand_in(vector)).dtype
    if dtype == np.float16 and vector is None:
        vector = da.ones(len(chunks.array), dtype=dtype, chunks=chunks.array.chunks[:1])
    return _summed(crossproducts.gram, chunks, [vector], dtype)


def crossprod(x: Any, y: Any, weights: Any = None) -> Array:
    """XᵀWY, with each chunk's term computed on the worker that holds it.

    Parameters
    ----------
    x, weights
        As for `gram`.
    y : array_like or dask.array.Array
        n entries, or an n × q matrix. It is cut to match the chunks of `x`.

    Returns
    -------
    numpy.ndarray
        p entries, or p × q.

    Raises
    ------
    TypeError, ValueError, DeviceError
        As for `gram`.

    Examples
    --------
    >>> import dask.array as da
    >>> from gpu_linalg.dask import crossprod
    >>> crossprod(da.ones((4, 2), chunks=2), [1.0, 3.0, 5.0, 7.0])
    array([16., 16.])
    """
    with refusal_recorded("xtwy", x, y, weights):
        chunks, operands = as_chunks(x, "crossprod"), [as_array(y, "y"), as_array(weights, "weights")]
        dtype = crossproducts.CROSSPROD.bind(stand_in(chunks.array), *map(stand_in, operands)).dtype
    warn_if_rows_misaligned(y, weights)
    return _summed(crossproducts.crossprod, chunks, operands, dtype)


def matmul(a: Any, b: Any) -> Any:
    """The product of a Dask matrix X, or its transpose, and a vector or a matrix. It is computed at once.

    Parameters
    ----------
    a, b : dask.array.Array, Resident or array_like
        Vectors or matrices, of which at least one is a Dask matrix or a `Resident`.

    Returns
    -------
    dask.array.Array or numpy.ndarray
        X @ beta is a Dask array with the row chunks of X, held by the workers. X.T @ v and v @ X, which sum over the
        chunks, are NumPy arrays.

    Raises
    ------
    TypeError
        If neither operand is a Dask matrix.
    ValueError
        If the shapes do not fit, an operand is a stack or is closed, or the sizes of chunks are unknown.
    DeviceError
        If the mode is "gpu" and a worker has no device that can do the work.

    Examples
    --------
    >>> import dask.array as da
    >>> from gpu_linalg.dask import matmul
    >>> x = da.ones((4, 2), chunks=2)
    >>> fitted = matmul(x, [1.0, 2.0])
    >>> fitted.compute()
    array([3., 3., 3., 3.])
    >>> matmul(x.T, fitted)
    array([12., 12.])
    """
    with refusal_recorded("gemm", a, b):
        left, right = as_array(a, "a"), as_array(b, "b")
        dtype = products.MATMUL.bind(stand_in(left), stand_in(right)).dtype
        if max(left.ndim, right.ndim) > 2:
            raise ValueError(f"matmul over Dask arrays takes no stacks, but the shapes are {left.shape}, {right.shape}")
        if not (_claim(a) or _claim(b)):
            raise TypeError("matmul: neither a nor b is a Dask matrix; use gpu_linalg.matmul for local arrays")
        # AB is the transpose of BᵀAᵀ.
        swapped = _claim(b) > _claim(a)
        matrix, other = (b.T, left.T) if swapped else (a, right)
        summed = _is_transposed(matrix)
        chunks = as_chunks(matrix.T if summed else matrix, "matmul")
    product = _summed(_transposed_times, chunks, [other], dtype) if summed else _by_rows(chunks, other, dtype)
    return product.T if swapped and product.ndim == 2 else product


def added(parts: Sequence[Array]) -> Array:
    """In the order of the chunks, whichever finished first. Equal terms in equal order keep a sum symmetric."""
    dtype = np.result_type(*{part.dtype for part in parts})
    total = parts[0].astype(np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype)
    with np.errstate(all="ignore"):
        for part in parts[1:]:
            total += part
        return total.astype(dtype, copy=False)


def _summed(function: Callable[..., Array], chunks: Chunks, operands: list[Any], dtype: np.dtype[Any]) -> Array:
    """A float16 sum is rounded once: a wider operand makes each chunk's term wider."""
    halves = dtype == np.float16
    if halves:
        operands = [operands[0].astype(np.float32), *operands[1:]]
    total = added(chunks.run(Job(function, get_policy()), [pieces_of(operand, chunks) for operand in operands]))
    with np.errstate(all="ignore"):
        return total.astype(dtype) if halves else total


def _claim(operand: Any) -> int:
    """The operand with the stronger claim stays where it is, and the other travels."""
    return 2 if isinstance(operand, ChunksHandle) else int(isinstance(operand, da.Array) and operand.ndim == 2)


def _is_transposed(matrix: Any) -> bool:
    """A plain Dask array does not say, so its chunks tell, or else its shape."""
    if isinstance(matrix, ChunksHandle):
        return matrix._transposed
    down, across = (count > 1 for count in matrix.numblocks)
    return bool(across if down != across else matrix.shape[1] > matrix.shape[0])


def _by_rows(chunks: Chunks, beta: Any, dtype: np.dtype[Any]) -> da.Array:
    rows = chunks.array.chunks[0]
    # A copy: Dask may compute a lost chunk again after the caller has updated beta in place.
    beta = beta.compute() if isinstance(beta, da.Array) else beta.copy()
    beta = beta.toarray() if is_sparse(beta) else beta
    job = Job(products.matmul, get_policy(), lasting=True)
    return left_on_workers(chunks, job, [[beta] * len(rows)], beta.shape[1:], dtype)


def left_on_workers(chunks: Chunks, job: Job, operands: Pieces, rest: tuple[int, ...], dtype: DTypeLike) -> da.Array:
    """The values of a lasting job, which have each chunk's rows and then the shape `rest`."""
    name, column = f"gpu-linalg-rows-{uuid.uuid4().hex}", (0,) * len(rest)
    graph = {(name, index, *column): (value_of, outcome) for index, outcome in enumerate(chunks.run(job, operands))}
    sizes = (chunks.array.chunks[0], *[(size,) for size in rest])
    return da.Array(graph, name, sizes, meta=np.empty((0,) * len(sizes), dtype))


def _transposed_times(x: Any, v: Any) -> Array:
    product: Array = products.matmul(x.T, v)
    return product
