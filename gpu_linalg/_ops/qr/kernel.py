"""QR on the host: of one matrix in any form, or of a stack."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.layout import Array, DType, pieces
from gpu_linalg._operands.design.blocks import Block, Form, put_together
from gpu_linalg._operands.design.expanding import expanded, rows_of
from gpu_linalg._operands.sparse import is_sparse
from gpu_linalg._ops.qr.triangles import Fill, copier_of, cost_of, signs_of, triangle_of
from gpu_linalg._ops.sparse_products import as_rows
from gpu_linalg._plan.kernel import HostKernel

_BLOCKED, _IN_NUMPY = "blocked Householder", "numpy.linalg.qr"
# NumPy's own loop is the quicker for matrices of up to this many entries, and its BLAS keeps them on one thread.
_SMALL_ENTRIES = 2**13
_PIECE_ENTRIES = 2**16


class Householder(HostKernel):
    """Its results are Q and R, or R alone. `form` is given if the operands are a design's parts."""

    plain_name = _IN_NUMPY

    def __init__(self, shape: tuple[int, ...], dtype: DType, with_q: bool, form: Form | None, dense: bool) -> None:
        *stack, n, p = shape
        self._stack, self._shape, self._dtype, self._with_q, self._form = tuple(stack), (n, p), dtype, with_q, form
        self._small = dense and n * p <= _SMALL_ENTRIES
        if self._small and math.prod(shape) <= _PIECE_ENTRIES:
            self.plain, self.plain_flops = self._in_numpy, math.inf

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        if self._form is not None:
            self._factor(_expander_of(put_together(self._form, operands)), results)
        elif is_sparse(operands[0]):
            self._factor(_densifier_of(as_rows(operands[0])), results)
        elif self._small:
            self._many_small(operands[0], results)
        elif self._stack:
            self._each_large(operands[0], results)
        else:
            self._factor(copier_of(operands[0]), results)
        return self.foreseen_on_host()

    def foreseen_on_host(self) -> str:
        return _IN_NUMPY if self._small else _BLOCKED

    def _in_numpy(self, x: Array) -> Any:
        factors: Any = np.linalg.qr(x, "reduced" if self._with_q else "r")
        q, r = factors if self._with_q else (None, factors)
        signs = signs_of(r)
        r *= signs[..., None]
        r += 0  # which leaves no -0 below the diagonal
        if q is not None:
            q *= signs[..., None, :]
        if not (finite := np.isfinite(x)).all():  # MKL overlooks a NaN on the diagonal
            r[..., 0, :][~finite.all(axis=-2)] = np.nan
        if not np.isfinite(r).all():
            for index in map(tuple, np.argwhere(~np.isfinite(r).all(axis=(-2, -1)))):
                _confine_nan(copier_of(x[index]), None if q is None else q[index], r[index])
        return r if q is None else (q, r)

    def _many_small(self, x: Array, results: Sequence[Array]) -> None:
        parts = pieces(self._stack, _PIECE_ENTRIES // math.prod(self._shape))

        def task(index: int) -> None:
            factors = self._in_numpy(x[parts[index]])
            for result, factor in zip(results, factors if self._with_q else [factors], strict=True):
                result[parts[index]] = factor

        team.run(task, len(parts), self._threads(), uses_blas=True)

    def _each_large(self, x: Array, results: Sequence[Array]) -> None:
        indices, threads = list(np.ndindex(self._stack)), self._threads()
        # Threads share the stack, unless one matrix can keep more of them busy.
        across = len(indices) >= team.threads_for(cost_of(*self._shape))

        def task(position: int) -> None:
            index = indices[position]
            self._factor(copier_of(x[index]), [result[index] for result in results], 1 if across else None)

        team.run(task, len(indices), threads if across else 1, uses_blas=across)

    def _factor(self, fill: Fill, results: Sequence[Array], threads: int | None = None) -> None:
        q, r = results[0] if self._with_q else None, results[-1]
        r[...] = triangle_of(fill, self._shape, self._dtype, q=q, threads=threads)
        _confine_nan(fill, q, r)

    def _threads(self) -> int:
        return team.threads_for(math.prod(self._stack) * cost_of(*self._shape))


def _spread_nan(r: Array) -> int:
    """Make R's columns NaN from the first that is not finite on, and return how many come before that one.

    Which entries LAPACK spoils depends on how it was built, and on where the blocks begin.
    """
    finite = np.isfinite(r).all(axis=0)
    if finite.all():
        return len(r.T)
    clean = int(finite.argmin())
    r[:, clean:] = np.triu(np.full_like(r[:, clean:], np.nan), -clean)
    return clean


def _confine_nan(fill: Fill, q: Array | None, r: Array) -> None:
    clean = _spread_nan(r)
    if q is None or clean >= q.shape[1]:
        return
    q[:, clean:] = np.nan
    if not np.isfinite(q[:, :clean]).all():  # reflectors are applied in groups, and 0 × NaN is NaN
        leading = np.empty((len(q), clean), q.dtype)
        r[:clean, :clean] = triangle_of(fill, (len(q), clean), q.dtype, q=leading)
        q[:, :clean] = leading


def _densifier_of(matrix: Any) -> Fill:
    return lambda rows, block: np.copyto(block, matrix[rows].toarray()[:, : block.shape[1]], casting="unsafe")


def _expander_of(blocks: Sequence[Block[Array]]) -> Fill:
    def fill(rows: slice, block: Array) -> None:
        block[...] = expanded([rows_of(each, rows) for each in blocks], len(block))[:, : block.shape[1]]

    return fill
