"""LAPACK's pivoted Cholesky factorisation, and the check that it lacks: that what it leaves out is negligible."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.drivers import INDEX, Lapack, positions
from gpu_linalg._backends.host.layout import DType, Index, spans
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops import stacks
from gpu_linalg._ops.checks import Finite, check_all, surely_finite
from gpu_linalg._ops.cholesky.host import copy_lower
from gpu_linalg._ops.squares import lower_triangle
from gpu_linalg._ops.systems import scipy_linalg
from gpu_linalg._plan.kernel import HostKernel

# The factor with a row for every column, the columns' order, and the rank.
_Pivoted = tuple[Array, Array, int]

_CHECKED_ROWS = 256


class PivotedFactorisation(HostKernel):
    """The upper factor is the transpose of the transpose's lower one, for complex matrices too."""

    checks, plain_name = (Finite(0, "pivoted_cholesky", "a"),), "pstrf"

    def __init__(self, order: int, dtype: DType, tol: float | None) -> None:
        self._order, self._dtype, self._tol = order, dtype, tol
        self._precision = float(np.finfo(dtype).eps)
        if 0 < order < stacks.LOOPED_ORDER:
            self.plain, self._pstrf = self._small, scipy_linalg().get_lapack_funcs("pstrf", dtype=dtype)

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        (a,), (r, order, rank), p = operands, results, self._order

        def factorise(a: Array, tol: float) -> _Pivoted:
            pivots, count = np.zeros(p, INDEX), np.zeros(1, INDEX)

            def task(lapack: Lapack, _: Index) -> None:
                copy_lower(a.T, r.T, lapack.threads)
                lapack("pstrf", b"L", p, r.T, pivots, count, tol, np.empty(2 * p, self._dtype))

            stacks.one_by_one(task, (), self._dtype, p**3 // 3 + team.ENTRY_COST * p * p)
            return r, positions(pivots), int(count[0])

        _, order[:], rank[()] = self._checked(factorise, a)
        return "pstrf"

    def foreseen_on_host(self) -> str:
        return "pstrf"

    def _small(self, a: Array) -> _Pivoted:
        if not surely_finite(a):
            check_all(self.checks, a)
        return self._checked(self._by_scipy, a)

    def _by_scipy(self, a: Array, tol: float) -> _Pivoted:
        lower, pivots, rank, _ = self._pstrf(np.array(a.T, self._dtype, order="F"), tol, 1, 1)
        return np.where(lower_triangle(len(a)).T, lower.T, 0), np.subtract(pivots, 1, dtype=np.intp), rank

    def _checked(self, factorise: Callable[[Array, float], _Pivoted], a: Array) -> _Pivoted:
        p, largest = self._order, max(float(a.diagonal().real.max()), 0.0)
        tol = p * self._precision * largest if self._tol is None else self._tol
        # LAPACK would take the first pivot however small.
        r, order, rank = factorise(a, tol) if largest > tol else (np.zeros((p, p), self._dtype), np.arange(p), 0)
        if rank < p:
            _check_remainder(a, r[:rank, rank:], order[rank:], tol + math.sqrt(self._precision) * largest)
        return r, order, rank


def _check_remainder(a: Array, explained: Array, columns: Array, bound: float) -> None:
    """No entry of a semidefinite remainder is larger than the largest on its diagonal, which is at most `tol`."""
    ascending = columns.argsort()  # so that the remainder's upper triangle lies in the matrix's
    columns, explained = columns[ascending], explained[:, ascending]
    for rows in spans(len(columns), _CHECKED_ROWS):
        rest, height = slice(rows.start, None), rows.stop - rows.start
        missed = np.abs(a[columns[rows, None], columns[rest]] - explained[:, rows].conj().T @ explained[:, rest])
        missed[:, :height] *= lower_triangle(height).T
        if not missed.max() <= bound:
            raise np.linalg.LinAlgError(
                f"the matrix is not positive semidefinite: what is left after {len(explained)} pivots is not "
                "negligible. If that is rounding error, pass a larger tol"
            )
