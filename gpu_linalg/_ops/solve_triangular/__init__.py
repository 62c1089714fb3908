"""Triangular solves, as `scipy.linalg.solve_triangular`."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.host.small_systems import trtrs
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.reading import Matrixlike
from gpu_linalg._operands.sparse import any_sparse
from gpu_linalg._ops.solve_triangular import device, host
from gpu_linalg._ops.spot_checks import solution_agrees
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

_TRANSPOSES: dict[object, int] = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}


def solve_triangular(
    a: Matrixlike,
    b: Matrixlike,
    trans: Literal[0, 1, 2, "N", "T", "C"] = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve AX = B for a triangular A, with the arguments, stacks and types of SciPy's function.

    Raises `numpy.linalg.LinAlgError` if the diagonal holds a zero.
    """
    options = (trans, lower, unit_diagonal, overwrite_b, check_finite)
    return cast(Array, dispatch(SOLVE_TRIANGULAR, (a, b), options, None))


class _NonzeroDiagonal(NamedTuple):
    position: int

    def on_host(self, values: Array) -> None:
        diagonal = values.diagonal(axis1=-2, axis2=-1)
        if not diagonal.all():
            *matrix, position = map(int, np.argwhere(diagonal == 0)[0])
            where = f" of matrix {tuple(matrix)}" if matrix else ""
            raise np.linalg.LinAlgError(f"singular matrix: diagonal entry {position}{where} is zero")

    def passes_on_device(self, blas: DeviceBlas, rows: DeviceArray, start: int) -> bool:
        return False


class _System(Kernel):
    """How a triangular system is to be read."""

    def __init__(self, trans: int, lower: bool, unit_diagonal: bool, check_finite: bool, divides: bool) -> None:
        self.trans, self.lower, self.unit_diagonal, self.check_finite = trans, lower, unit_diagonal, check_finite
        finite = [Finite(0, "solve_triangular", "a"), Finite(1, "solve_triangular", "b")] if check_finite else []
        self.checks = [*finite, *([_NonzeroDiagonal(0)] if divides else [])]

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        (a, b), (out,) = operands, results
        if b.ndim == 1:
            b, out = b[:, None], out[..., None]
        a = a.conj().mT if self.trans == 2 else a.mT if self.trans else a
        return host.solve(a, b, out, lower=self.lower != bool(self.trans), unit_diagonal=self.unit_diagonal)

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        (a, b), (out,) = operands, results
        if b.ndim == 1:
            b, out = b.with_axis(1), out.with_axis(out.ndim)
        a = a.mT if self.trans else a
        return device.solve(blas, a, b, out, lower=self.lower != bool(self.trans), unit_diagonal=self.unit_diagonal)

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: np.random.Generator) -> bool:
        (result,) = results
        a, b = operands
        if b.ndim == 1:
            b, result = b[:, None], result[..., None]
        a, lower = (a.mT, not self.lower) if self.trans else (a, self.lower)
        return solution_agrees(a, lower, self.unit_diagonal, b, result, random)

    def small(self, dtype: np.dtype[Any], a: Array, b: Array) -> Any:
        if self.check_finite and not (surely_finite(a) and surely_finite(b)):
            check_all(self.checks, a, b)
        if self.trans == 2 or a.flags.f_contiguous:
            solution, singular_at = trtrs(dtype, a, b, self.lower, self.trans, self.unit_diagonal)
        else:
            solution, singular_at = trtrs(dtype, a.T, b, not self.lower, not self.trans, self.unit_diagonal)
        if singular_at:
            raise np.linalg.LinAlgError(f"singular matrix: diagonal entry {singular_at - 1} is zero")
        return solution

    def sparse(self, a: Any, b: Any) -> Any:
        return scipy_linalg().solve_triangular(
            dense(a), dense(b), self.trans, self.lower, self.unit_diagonal, check_finite=self.check_finite
        )


def _bind(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Call:
    systems = as_systems(a, b, "solve_triangular", "a")
    if not isinstance(trans, str | int | np.integer) or trans not in _TRANSPOSES:
        raise ValueError(f"solve_triangular: trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    transposition = min(_TRANSPOSES[trans], 2 if systems.operands[0].dtype.kind == "c" else 1)
    system = _System(
        transposition,
        bool(lower),
        bool(unit_diagonal),
        bool(check_finite),
        bool(systems.operands[1].size) and not unit_diagonal,
    )
    dtype = lapack_routine("trtrs", *systems.operands).dtype
    system.scratch, system.plain = systems.scratch, None if systems.stacked else functools.partial(system.small, dtype)
    return Call(
        op="trsm",
        operands=systems.operands,
        shapes=systems.shapes,
        geometry=systems.geometry,
        results=(Result(dtype, systems.order),),
        flops=systems.flops,
        kernel=HostOnly(system.sparse) if any_sparse(systems.operands) else system,
    )


SOLVE_TRIANGULAR = register(solve_triangular, Op("trsm", _bind, 2))
