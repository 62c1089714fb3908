"""Solves with a Cholesky factor, as `scipy.linalg.cho_solve`."""

import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.host.small_systems import potrs
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._operands.sparse import any_sparse
from gpu_linalg._ops.solve_triangular import device, host
from gpu_linalg._ops.spot_checks import factored_solution_agrees
from gpu_linalg._ops.systems import (
    Finite,
    as_systems,
    check_all,
    dense,
    lapack_routine,
    scipy_linalg,
    surely_finite,
)
from gpu_linalg._plan.call import Call, Result
from gpu_linalg._plan.kernel import HostOnly, Kernel
from gpu_linalg._plan.op import Op, register
from gpu_linalg._run.entry import dispatch
from gpu_linalg._run.path import run


def cho_solve(
    c_and_lower: tuple[Matrixlike, bool | Array], b: Matrixlike, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """Solve AX = B, given what `cho_factor` returned for A, with the arguments, stacks and types of SciPy's function.

    As there, the factor is trusted: a zero on its diagonal gives inf or NaN.
    """
    if type(c_and_lower) is tuple and len(c_and_lower) == 2:
        c, lower = c_and_lower
        if c is not None and b is not None:
            return cast(Array, dispatch(_UNPACKED, (c, b), (lower, overwrite_b, check_finite), None))
    return cast(Array, run(CHO_SOLVE, (c_and_lower, b, overwrite_b, check_finite), {}).result)


class _FactoredSystem(Kernel):
    def __init__(self, lower: bool, check_finite: bool) -> None:
        self.lower = lower
        self.checks = [Finite(0, "cho_solve", "c"), Finite(1, "cho_solve", "b")] if check_finite else []

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        (c, b), (out,) = operands, results
        if b.ndim == 1:
            b, out = b[:, None], out[..., None]
        adjoint = c.conj().mT if c.dtype.kind == "c" else c.mT
        host.solve(c if self.lower else adjoint, b, out, lower=True, unit_diagonal=False)
        return host.solve(adjoint if self.lower else c, out, out, lower=False, unit_diagonal=False)

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        (c, b), (out,) = operands, results
        if b.ndim == 1:
            b, out = b.with_axis(1), out.with_axis(out.ndim)
        lower = c if self.lower else c.mT
        device.solve(blas, lower, b, out, lower=True, unit_diagonal=False)
        return device.solve(blas, lower.mT, out, out, lower=False, unit_diagonal=False)

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: np.random.Generator) -> bool:
        (result,) = results
        c, b = operands
        if b.ndim == 1:
            b, result = b[:, None], result[..., None]
        return factored_solution_agrees(c if self.lower else c.mT, b, result, random)

    def small(self, dtype: np.dtype[Any], c: Array, b: Array) -> Any:
        if self.checks and not (surely_finite(c) and surely_finite(b)):
            check_all(self.checks, c, b)
        if c.flags.f_contiguous or c.dtype.kind == "c":
            return potrs(dtype, c, b, self.lower)
        return potrs(dtype, c.T, b, not self.lower)

    def sparse(self, c: Any, b: Any) -> Any:
        c, b = dense(c), dense(b)
        check_all(self.checks, c, b)
        return scipy_linalg().cho_solve((c, self.lower), b, check_finite=False)


def _bind(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Call:
    if not isinstance(c_and_lower, tuple | list) or len(c_and_lower) != 2:
        raise ValueError("cho_solve: the first argument must be the pair (c, lower) that cho_factor returns")
    return _bind_unpacked(c_and_lower[0], b, c_and_lower[1], overwrite_b, check_finite)


def _bind_unpacked(c: Any, b: Any, lower: Any, overwrite_b: Any, check_finite: Any) -> Call:
    systems = as_systems(c, b, "cho_solve", "c")
    system = _FactoredSystem(_one_flag(lower), bool(check_finite))
    dtype = lapack_routine("potrs", *systems.operands).dtype
    system.scratch, system.plain = systems.scratch, None if systems.stacked else functools.partial(system.small, dtype)
    return Call(
        op="potrs",
        operands=systems.operands,
        shapes=systems.shapes,
        geometry=systems.geometry,
        results=(Result(dtype, systems.order),),
        flops=2 * systems.flops,
        kernel=HostOnly(system.sparse) if any_sparse(systems.operands) else system,
    )


def _one_flag(lower: Any) -> bool:
    """SciPy's `cho_factor` gives one for each matrix of a stack."""
    flags = np.asarray(lower, bool)
    if flags.any() and not flags.all():
        raise ValueError("cho_solve: lower must be the same for every matrix of a stack")
    return bool(flags.any())


CHO_SOLVE = register(cho_solve, Op("potrs", _bind, 2))
# The memo of small calls needs the factor as an operand of its own.
_UNPACKED = Op("potrs", _bind_unpacked, 2)
