"""The function `quadratic_diag`, its binding and its probes."""

import functools
from typing import Any, overload

from gpu_linalg._operands.design.handle import Blocks
from gpu_linalg._operands.handle import Out
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike, as_operand, as_out
from gpu_linalg._operands.sparse import any_sparse
from gpu_linalg._ops.design import binding as designs
from gpu_linalg._ops.design.plain_sparse import through_blocks
from gpu_linalg._ops.products import as_design, fitting_dtype
from gpu_linalg._ops.quadratic_diag.kernel import QuadraticDiag
from gpu_linalg._ops.quadratic_diag.sparse import sparse_quadratic_diag
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import geometry_of
from gpu_linalg._plan.kernel import HostOnly
from gpu_linalg._plan.op import Op, Probe, register, rows
from gpu_linalg._run.entry import dispatch


@overload
def quadratic_diag(x: Matrixlike, a: Matrixlike, *, out: Array | None = None) -> Array: ...
@overload
def quadratic_diag(x: Matrixlike, a: Matrixlike, *, out: Out) -> Out: ...
def quadratic_diag(x: Matrixlike, a: Matrixlike, *, out: Any = None) -> Any:
    """Compute the diagonal of XAXᵀ, with no n × p temporary: leverages, or the variances of predictions.

    Parameters
    ----------
    x : array_like, sparse matrix, Resident or Design, shape (n, p)
        The design matrix. Integers and booleans count as float64, in every operand.
    a : array_like, sparse matrix or Resident, shape (p, p)
        For example the coefficients' covariance. It need not be symmetric.
    out : numpy.ndarray or Resident, optional
        Where to put the result. It may have any strides, and may overlap an input.

    Returns
    -------
    numpy.ndarray or Resident, shape (n,)
        xᵢᵀAxᵢ for each row xᵢ. It is `out` if that is given.

    Raises
    ------
    ValueError
        If the shapes do not fit, or an operand holds something other than numbers.
    TypeError
        If `out` cannot hold the result's type.
    DeviceError
        If the policy's mode is "gpu" and no device can do the work.

    Examples
    --------
    >>> import numpy as np
    >>> import gpu_linalg as gl
    >>> x = np.array([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]])
    >>> leverages = gl.quadratic_diag(x, np.linalg.inv(gl.gram(x)))
    >>> leverages.round(3)
    array([0.833, 0.333, 0.833])
    """
    return dispatch(QUADRATIC_DIAG, (x, a), (), out)


def _bind(x: Any, a: Any, *, out: Any = None) -> Call:
    if isinstance(x, Blocks):
        return designs.bind_row_forms("quadratic_diag", x, a, out)
    design, middle = operands = as_design(x, "quadratic_diag"), as_operand(a, "a")
    (n, p), a_shape = shapes = design.shape, middle.shape
    if a_shape != (p, p):
        raise ValueError(f"quadratic_diag: a of shape {a_shape} must be square with the columns of x, {(n, p)}")
    dtype = fitting_dtype(operands)
    sparse = any_sparse(operands)
    call = Call(
        op="quadratic_diag",
        operands=operands,
        shapes=shapes,
        geometry=geometry_of("np,pp->n", "n", shapes),
        results=(Result(dtype),),
        flops=2 * n * p * p,
        kernel=HostOnly(functools.partial(sparse_quadratic_diag, dtype)) if sparse else QuadraticDiag(n, p, dtype),
        out=as_out(out, (n,), dtype),
    )
    return through_blocks(call, lambda x, a: designs.bind_row_forms(call.op, x, a, None), 1) if sparse else call


_PROBES = (
    Probe("16 columns", quadratic_diag, lambda e: ((rows(e, 16), 16), (16, 16))),
    Probe("192 columns", quadratic_diag, lambda e: ((rows(e, 192), 192), (192, 192))),
)
QUADRATIC_DIAG = register(quadratic_diag, Op("quadratic_diag", _bind, 2, probes=_PROBES))
