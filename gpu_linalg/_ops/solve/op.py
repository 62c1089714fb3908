"""The function `solve`, and its binding."""

import math
from typing import Any, overload

import numpy as np

from gpu_linalg._backends.device.array import DType
from gpu_linalg._operands.handle import Out
from gpu_linalg._operands.protocol import Array, Operand
from gpu_linalg._operands.reading import Matrixlike, as_operand, as_out
from gpu_linalg._ops.products import may_be_plain
from gpu_linalg._ops.solve.kernel import Elimination, flops_of
from gpu_linalg._ops.squares import for_operands
from gpu_linalg._ops.stacks import broadcast_stacks
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import geometry_of
from gpu_linalg._plan.op import Op, Probe, register, rows, side
from gpu_linalg._run.entry import dispatch

# For each row. Every stripe of right-hand sides factorises A again, which fewer of them would not repay.
_MOST_UNCUT_SIDES = 2


@overload
def solve(a: Matrixlike, b: Matrixlike, *, out: Array | None = None) -> Array: ...
@overload
def solve(a: Matrixlike, b: Matrixlike, *, out: Out) -> Out: ...
def solve(a: Matrixlike, b: Matrixlike, *, out: Any = None) -> Any:
    """Solve AX = B for any square A, with the stacks, types and errors of `numpy.linalg.solve`.

    As in NumPy, NaN and infinity are not refused, and a matrix that is singular only to within rounding gives a huge
    result rather than an error.

    Parameters
    ----------
    a : array_like or Resident, shape (..., n, n)
        A matrix, or a stack of them.
    b : array_like or Resident, shape (n,) or (..., n, m)
        A right-hand side, or one in each column. Stacks broadcast. A vector for each matrix of a stack is
        `b[..., None]`.
    out : numpy.ndarray or Resident, optional
        Where to put the result. It may have any strides, and may overlap an input.

    Returns
    -------
    numpy.ndarray or Resident, shape (..., n) or (..., n, m)
        X, which is `out` if that is given.

    Raises
    ------
    numpy.linalg.LinAlgError
        If `a` is not square, or a matrix is singular. For a stack, the message has the index of the first such matrix.
        An `out` that overlaps no input may have been written to.
    ValueError
        If the shapes do not fit.
    TypeError
        If an operand is of half or extended precision, or `out` cannot hold the result's type.
    DeviceError
        If the policy's mode is "gpu" and no device can do the work.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> gl.solve([[0.0, 2.0], [4.0, 1.0]], [4.0, 6.0])
    array([1., 2.])
    >>> gl.solve(np.stack([np.eye(2), 2 * np.eye(2)]), [4.0, 6.0])
    array([[4., 6.],
           [2., 3.]])
    """
    return dispatch(SOLVE, (a, b), (), out)


def _bind(a: Any, b: Any, *, out: Any = None) -> Call:
    operands = as_operand(a, "a"), as_operand(b, "b")
    a_shape, b_shape = shapes = operands[0].shape, operands[1].shape
    if len(a_shape) < 2 or a_shape[-1] != a_shape[-2]:
        raise np.linalg.LinAlgError(f"solve: a must be square, but has shape {a_shape}")
    n = a_shape[-1]
    if not b_shape or b_shape[-2 if len(b_shape) > 1 else 0] != n:
        hint = "; a vector for each matrix is b[..., None]" if b_shape == a_shape[:-1] else ""
        raise ValueError(f"solve: b of shape {b_shape} must have the rows of a, {a_shape}{hint}")
    stack, dtype = broadcast_stacks(a_shape, b_shape, "solve"), _numpy_type(*operands)
    m_letter, m = ("m", b_shape[-1]) if len(b_shape) > 1 else ("", 1)
    geometry = geometry_of(f"nn,n{m_letter}->n{m_letter}", "m" if m > _MOST_UNCUT_SIDES * n else "", shapes)
    flops = flops_of(n, m, 1 if math.prod(a_shape[:-2]) == 1 else geometry.batch, geometry.batch)
    is_ordinary = dtype.char in "dD" and may_be_plain(operands, dtype, flops, out)  # NumPy widens the others
    suits_numpy = is_ordinary and all(operand.values.flags.c_contiguous for operand in operands)
    return Call(
        op="gesv",
        operands=operands,
        shapes=shapes,
        geometry=geometry._replace(narrowest=max(n, 1)),  # few right-hand sides do not slow the elimination
        results=(Result(dtype),),
        flops=flops,
        kernel=for_operands(Elimination(a_shape, stack, m, suits_numpy), operands),
        out=as_out(out, geometry.result_shape, dtype),
    )


def _numpy_type(*operands: Operand) -> DType:
    """Integers count as float64."""
    types = [operand.dtype.char if operand.dtype.kind in "fc" else "d" for operand in operands]
    for name, char in zip("ab", types, strict=True):
        if char not in "fdFD":
            raise TypeError(f"solve: {name} has type {np.dtype(char)}, which LAPACK lacks; convert it with astype()")
    return np.result_type(*types)


_PROBES = (
    Probe("square", solve, lambda e: ((side(e),) * 2, (side(e),)), dominant_diagonal=True, secondary=True),
    Probe("stack of 12 x 12", solve, lambda e: ((rows(e, 576), 12, 12), (12,)), dominant_diagonal=True, secondary=True),
)
SOLVE = register(solve, Op("gesv", _bind, 2, probes=_PROBES))
