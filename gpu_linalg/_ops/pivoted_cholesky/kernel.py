"""LAPACK's pivoted Cholesky factorisation, and the check that it lacks: that what it leaves out is negligible."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.drivers import INDEX, Lapack, positions
from gpu_linalg._backends.host.layout import DType, Index, spans
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops import stacks
from gpu_linalg._ops.checks import Finite
from gpu_linalg._ops.cholesky.host import copy_lower
from gpu_linalg._plan.kernel import HostKernel

_CHECKED_ROWS = 256


class PivotedFactorisation(HostKernel):
    """The upper factor is the transpose of the transpose's lower one, for complex matrices too."""

    checks = (Finite(0, "pivoted_cholesky", "a"),)

    def __init__(self, order: int, dtype: DType, tol: float | None) -> None:
        self._order, self._dtype, self._tol = order, dtype, tol
        self._precision = float(np.finfo(dtype).eps)

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        (a,), (r, order, rank), p = operands, results, self._order
        largest = max(float(a.diagonal().real.max()), 0.0)
        tol = p * self._precision * largest if self._tol is None else self._tol

        def factorise(lapack: Lapack, _: Index) -> None:
            pivots, count = np.zeros(p, INDEX), np.zeros(1, INDEX)
            copy_lower(a.T, r.T, lapack.threads)
            lapack("pstrf", b"L", p, r.T, pivots, count, tol, np.empty(2 * p, self._dtype))
            order[:], rank[()] = positions(pivots), count[0]

        if largest > tol:  # LAPACK would take the first pivot however small
            stacks.one_by_one(factorise, (), self._dtype, p**3 // 3 + team.ENTRY_COST * p * p)
        else:
            order[:], rank[()] = np.arange(p), 0
        if rank < p:
            _check_remainder(a, r[:rank, rank:], order[rank:], tol + math.sqrt(self._precision) * largest)
        return "pstrf"

    def foreseen_on_host(self) -> str:
        return "pstrf"


def _check_remainder(a: Array, explained: Array, columns: Array, bound: float) -> None:
    """No entry of a semidefinite remainder is larger than the largest on its diagonal, which is at most `tol`."""
    ascending = columns.argsort()
    columns, explained = columns[ascending], explained[:, ascending]
    for rows in spans(len(columns), _CHECKED_ROWS):
        rest = slice(rows.start, None)
        missed = a[columns[rows, None], columns[rest]] - explained[:, rows].conj().T @ explained[:, rest]
        if not np.abs(np.triu(missed)).max() <= bound:
            raise np.linalg.LinAlgError(
                f"the matrix is not positive semidefinite: what is left after {len(explained)} pivots is not "
                "negligible. If that is rounding error, pass a larger tol"
            )
