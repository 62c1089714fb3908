"""The function `batched_gram` and its binding."""

from typing import Any, overload

from gpu_linalg._operands.handle import Out
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._ops.batched_gram.kernel import BatchedGram
from gpu_linalg._ops.design.many import ManyGrams
from gpu_linalg._ops.design.operands import OTHERS, ROWS, shape_of
from gpu_linalg._plan.call import Call
from gpu_linalg._plan.op import Op, register
from gpu_linalg._run.entry import dispatch


@overload
def batched_gram(x: Matrixlike, weights: Matrixlike, *, out: Array | None = None) -> Array: ...
@overload
def batched_gram(x: Matrixlike, weights: Matrixlike, *, out: Out) -> Out: ...
def batched_gram(x: Matrixlike, weights: Matrixlike, *, out: Any = None) -> Any:
    """Compute XᵀWX for each column of `weights`: the resamples of a bootstrap, or the folds of a cross-validation.

    It gives what a loop over `gram` gives, and gains most with many vectors and few columns.
    It runs on the CPU in every mode.

    Parameters
    ----------
    x : array_like, sparse matrix, Resident or Design, shape (n, p)
        The design matrix. Integers and booleans count as float64, in every operand.
    weights : array_like or Resident, shape (n, k)
        The diagonal of one W in each column, of any sign. Counts and masks are converted a block at a time.
    out : numpy.ndarray or Resident, optional
        Where to put the result. It may have any strides, and may overlap an input.

    Returns
    -------
    numpy.ndarray or Resident, shape (k, p, p)
        Each matrix is exactly symmetric. It is `out` if that is given.

    Raises
    ------
    ValueError
        If the shapes do not fit, or an operand holds something other than numbers.
    TypeError
        If `out` cannot hold the result's type.
    MemoryError
        If the result cannot fit in memory.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> x = np.array([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]])
    >>> counts = np.array([[2, 0], [1, 0], [0, 3]])
    >>> gl.batched_gram(x, counts)[1]
    array([[ 3.,  6.],
           [ 6., 12.]])
    """
    return dispatch(BATCHED_GRAM, (x, weights), (), out)


def _bind(x: Any, weights: Any, *, out: Any = None) -> Call:
    grams = ManyGrams("batched_gram", x)
    if weights is None:
        raise ValueError("batched_gram: weights is None; gram(x) gives XᵀX")
    vectors = grams.read_weights(weights)
    k = _count_of(shape_of(vectors), grams.shape)
    grams.add_weights(vectors, (ROWS, OTHERS))
    advice = "Pass fewer weight vectors at a time, or use fewer columns"
    return grams.call("batched_xtwx", BatchedGram(grams), out, matrices=k, each_row_in=k, advice=advice)


def _count_of(shape: Shape, x_shape: Shape) -> int:
    if len(shape) == 2 and shape[0] == x_shape[0]:
        return shape[1]
    hint = ""
    if shape[-1:] == x_shape[:1] and len(shape) < 3:
        hint = "; pass weights.T" if len(shape) == 2 else "; use gram for a single vector"
    raise ValueError(
        f"batched_gram: weights of shape {shape} must have the rows of x, {x_shape}, and a column for each vector{hint}"
    )


BATCHED_GRAM = register(batched_gram, Op("batched_xtwx", _bind, operands=2))
