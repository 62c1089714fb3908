"""diag(XAXᵀ): leverages and prediction variances."""

import functools
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from gpu_linalg._backends.device.array import ITEM_BYTES, DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._operands.handle import Out
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike, as_operand, as_out
from gpu_linalg._operands.sparse import any_sparse
from gpu_linalg._ops.products import as_design, fitting_dtype
from gpu_linalg._ops.quadratic_diag import device, host
from gpu_linalg._ops.quadratic_diag.sparse import sparse_quadratic_diag
from gpu_linalg._ops.spot_checks import quadratic_agrees
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.geometry import geometry_of
from gpu_linalg._plan.kernel import HostOnly, Kernel
from gpu_linalg._plan.op import Op, register
from gpu_linalg._run.entry import dispatch

# Room on a device for a block of XA.
_MOST_SCRATCH_BYTES = 128 << 20


@overload
def quadratic_diag(x: Matrixlike, a: Matrixlike, *, out: Array | None = None) -> Array: ...
@overload
def quadratic_diag(x: Matrixlike, a: Matrixlike, *, out: Out) -> Out: ...
def quadratic_diag(x: Matrixlike, a: Matrixlike, *, out: Any = None) -> Any:
    """The diagonal of XAXᵀ, for an n × p matrix X and a p × p matrix A that need not be symmetric.

    Integers and booleans count as float64. No n × p temporary is made, and a sparse X stays sparse.
    """
    return dispatch(QUADRATIC_DIAG, (x, a), (), out)


def _bind(x: Any, a: Any, *, out: Any = None) -> Call:
    design, middle = operands = as_design(x, "quadratic_diag"), as_operand(a, "a")
    (n, p), a_shape = shapes = design.shape, middle.shape
    if a_shape != (p, p):
        raise ValueError(f"quadratic_diag: a of shape {a_shape} must be square with the columns of x, {(n, p)}")
    dtype = fitting_dtype(operands)
    sparse = any_sparse(operands)
    return Call(
        op="quadratic_diag",
        operands=operands,
        shapes=shapes,
        geometry=geometry_of("np,pp->n", "n", shapes),
        results=(Result(dtype),),
        flops=2 * n * p * p,
        kernel=HostOnly(functools.partial(sparse_quadratic_diag, dtype)) if sparse else _QuadraticDiag(n, p, dtype),
        out=as_out(out, (n,), dtype),
    )


def _plain(dtype: np.dtype[Any], x: Array, a: Array) -> Any:
    x = x.astype(dtype, copy=False)
    return np.einsum("ij,ij->i", x @ a.astype(dtype, copy=False), x)


class _QuadraticDiag(Kernel):
    replayable = True

    def __init__(self, n: int, p: int, dtype: np.dtype[Any]) -> None:
        # In float16 XA would be rounded, where the kernel keeps it in float32.
        self.plain = None if dtype == np.float16 else functools.partial(_plain, dtype)
        self.scratch = p * ITEM_BYTES, min(n * p * ITEM_BYTES, _MOST_SCRATCH_BYTES)

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        return host.quadratic_diag(operands[0], operands[1], results[0])

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        return device.quadratic_diag(blas, operands[0], operands[1], results[0])

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: np.random.Generator) -> bool:
        return quadratic_agrees(operands[0], operands[1], results[0], random)


QUADRATIC_DIAG = register(quadratic_diag, Op("quadratic_diag", _bind, 2))
