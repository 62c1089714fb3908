"""diag(XAXᵀ): leverages and prediction variances."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from gpu_linalg._backends.blas import Blas
from gpu_linalg._backends.device.array import ITEM_BYTES
from gpu_linalg._backends.host.sparse_quadratic import sparse_quadratic_diag
from gpu_linalg._operands.reading import Matrixlike, as_operand, as_out
from gpu_linalg._ops.cross import as_design, fitting_dtype
from gpu_linalg._ops.spot_checks import quadratic_agrees
from gpu_linalg._plan.call import Array, Call
from gpu_linalg._plan.geometry import geometry_of
from gpu_linalg._run.entry import dispatch
from gpu_linalg._run.path import Operation

if TYPE_CHECKING:
    from gpu_linalg._arrays.resident import Resident

# Room on a device for a block of XA.
_MOST_SCRATCH_BYTES = 128 << 20


@overload
def quadratic_diag(x: Matrixlike, a: Matrixlike, *, out: Array | None = None) -> Array: ...
@overload
def quadratic_diag(x: Matrixlike, a: Matrixlike, *, out: "Resident") -> "Resident": ...
def quadratic_diag(x: Matrixlike, a: Matrixlike, *, out: Any = None) -> Any:
    """The diagonal of XAXᵀ, for an n × p matrix X and a p × p matrix A that need not be symmetric.

    Integers and booleans count as float64. No n × p temporary is made, and a sparse X stays sparse.
    """
    return dispatch(QUADRATIC_DIAG, (x, a), (), out)


def _bind(x: Any, a: Any, *, out: Any = None) -> Call:
    design, middle = operands = as_design(x, "quadratic_diag"), as_operand(a, "a")
    (n, p), a_shape = shapes = design.array.shape, middle.array.shape
    if a_shape != (p, p):
        raise ValueError(f"quadratic_diag: a of shape {a_shape} must be square with the columns of x, {(n, p)}")
    dtype = fitting_dtype(operands)
    plain: Callable[..., Any] | None = functools.partial(_plain, dtype)
    if design.sparse is not None or middle.sparse is not None:
        plain = functools.partial(sparse_quadratic_diag, dtype)
    elif dtype == np.float16:  # XA would be rounded, where the kernel keeps it in float32
        plain = None
    return Call(
        op="quadratic_diag",
        operands=operands,
        shapes=shapes,
        geometry=geometry_of("np,pp->n", "n", shapes),
        dtype=dtype,
        flops=2 * n * p * p,
        kernel=_kernel,
        agrees=_agrees,
        plain=plain,
        out=as_out(out, (n,), dtype),
        scratch=(p * ITEM_BYTES, min(n * p * ITEM_BYTES, _MOST_SCRATCH_BYTES)),
    )


def _plain(dtype: np.dtype[Any], x: Array, a: Array) -> Any:
    x = x.astype(dtype, copy=False)
    return np.einsum("ij,ij->i", x @ a.astype(dtype, copy=False), x)


def _kernel(blas: Blas[Any], operands: Sequence[Any], out: Any) -> str:
    return blas.quadratic_diag(operands[0], operands[1], out)


def _agrees(operands: Sequence[Array], result: Array, random: np.random.Generator) -> bool:
    return quadratic_agrees(operands[0], operands[1], result, random)


QUADRATIC_DIAG = Operation("quadratic_diag", _bind, 2)
