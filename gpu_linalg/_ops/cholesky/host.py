"""Cholesky factors. The lower triangle is copied into a column-major `out`, where LAPACK factorises it."""

import functools
import math
from typing import Any

import numpy as np

from gpu_linalg._backends.host import pools, team
from gpu_linalg._backends.host.layout import Array, DType, ceil_div, is_row_major, pieces, spans
from gpu_linalg._backends.host.routines import clear_upper, potrf, solve_against_factor, subtract_outer
from gpu_linalg._ops.cholesky.pivots import failed_pivot, not_positive_definite

# Below this order NumPy's loop over a stack beats a foreign call for each matrix, and OpenBLAS starts no threads.
LOOPED_ORDER = 64
STACK_TASK_ENTRIES = 2**18
# What LAPACK spends on a matrix, however small.
MATRIX_COST = 3000
# Up to this order SciPy's wrapper is the quickest way in, and keeps the GIL only briefly.
WRAPPED_ORDER = 256
# A band of columns is copied in tiles, so that one which has to be transposed stays in cache.
COPY_WIDTH = 256
# A smaller copy gains nothing from the team, whose cores LAPACK's own threads may still be spinning on.
LEAST_SHARED_COPY = 2**21


@functools.cache
def wrapped_potrf(dtype: DType) -> Any:
    import scipy.linalg  # takes longer than importing the rest of the library

    return scipy.linalg.get_lapack_funcs("potrf", dtype=dtype)


def small_factor(routine: Any, a: Array, overwrite: bool = False) -> Array:
    """The lower factor of one matrix, by `wrapped_potrf`."""
    outcome: tuple[Array, int] = pools.on_one_thread(routine, a, True, True, overwrite)
    factor, info = outcome
    if (info or not math.isfinite(abs(factor.trace()))) and (pivot := failed_pivot(info, factor.diagonal())):
        raise not_positive_definite(pivot)
    return factor


@np.errstate(all="ignore")
def factorise(a: Array, out: Array) -> str:
    n = out.shape[-1]
    if out.ndim > 2:
        return _factorise_stack(a, out)
    if n <= WRAPPED_ORDER and out.flags.f_contiguous:
        np.copyto(out, a, casting="unsafe")
        small_factor(wrapped_potrf(out.dtype), out, overwrite=True)
        return "potrf"
    threads = pools.cpu_threads()
    if pivot := _factorise_one(a, out, threads):
        raise not_positive_definite(pivot)
    return "potrf" if len(_blocks(out, threads)) == 1 else "potrf in blocks"


def _factorise_stack(a: Array, out: Array) -> str:
    batch, n = out.shape[:-2], out.shape[-1]
    count, cost = math.prod(batch), n**3 // 3 + team.ENTRY_COST * n * n + MATRIX_COST
    threads = team.threads_for(count * cost)
    if n < LOOPED_ORDER:
        parts = pieces(batch, min(STACK_TASK_ENTRIES // (n * n), ceil_div(count, threads)))
        team.run(lambda index: _factorise_small(a[parts[index]], out[parts[index]]), len(parts), threads)
        return "numpy.linalg.cholesky over the stack"

    members = list(np.ndindex(batch))
    by_team = 2 * count > threads

    def task(index: int) -> None:
        if _factorise_one(a[members[index]], out[members[index]], 1 if by_team else threads):
            raise not_positive_definite(None)

    team.run(task, count, threads if by_team else 1, uses_blas=by_team)
    return "potrf over the stack"


def _factorise_small(a: Array, out: Array) -> None:
    try:
        factors = np.linalg.cholesky(a.astype(out.dtype, copy=False))
    except np.linalg.LinAlgError:
        raise not_positive_definite(None) from None
    if not np.isfinite(factors.diagonal(axis1=-2, axis2=-1)).all():
        raise not_positive_definite(None)
    np.copyto(out, factors)


def _factorise_one(a: Array, out: Array, threads: int) -> int:
    """Returns the pivot that failed, or 0. LAPACK and BLAS run on their own `threads`."""
    _copy_lower(a, out, threads)
    blocks = _blocks(out, threads)
    for index, block in enumerate(blocks):
        team.checkpoint()
        corner, later = out[block, block], blocks[index + 1 :]
        if pivot := failed_pivot(potrf(corner), corner.diagonal()):
            return int(block.start) + pivot
        for position, rows in enumerate(later):
            solve_against_factor(corner, out[rows, block])
            for columns in later[: position + 1]:
                team.checkpoint()
                subtract_outer(out[rows, block], None if columns is rows else out[columns, block], out[rows, columns])
    return 0


def _blocks(out: Array, threads: int) -> list[slice]:
    """As large as Ctrl-C allows: it has to wait for each call to end."""
    n, flops = len(out), 2 * team.CALL_COST * threads // (4 if out.dtype.kind == "c" else 1)
    return [slice(0, n)] if n**3 // 3 <= flops else spans(n, int((flops / 2) ** (1 / 3)), 16)


def _copy_lower(a: Array, out: Array, threads: int) -> None:
    if len(out) <= COPY_WIDTH:
        np.copyto(out, a, casting="unsafe")
        clear_upper(out)
        return
    bands = spans(len(out), COPY_WIDTH, 8)

    def task(index: int) -> None:
        band = bands[index]
        out[: band.start, band] = 0
        for rows in bands[index:] if is_row_major(a) else [slice(band.start, None)]:
            np.copyto(out[rows, band], a[rows, band], casting="unsafe")
        clear_upper(out[band, band])

    team.run(task, len(bands), threads if out.size >= LEAST_SHARED_COPY else 1)
