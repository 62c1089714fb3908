"""Cholesky factors. The lower triangle is copied into `out`, where LAPACK factorises it if it can."""

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement

import numpy as np

from gpu_linalg._backends.host import drivers, elementwise, pools, scratch, small_systems, team
from gpu_linalg._backends.host.layout import Array, DType, Index, describe, is_row_major, spans
from gpu_linalg._backends.host.routines import clear_upper, potrf, solve_against_factor, subtract_outer
from gpu_linalg._ops import side_by_side, stacks
from gpu_linalg._ops.cholesky import host_loop
from gpu_linalg._ops.cholesky.pivots import failed_in_stack, failed_pivot, not_positive_definite

# What LAPACK spends on a matrix, however small.
MATRIX_COST = 3000
# Up to this order, with so many matrices for each row, NumPy's steps over a whole stack beat LAPACK's calls.
LARGEST_SIDE_BY_SIDE, LEAST_SIDE_BY_SIDE = 10, 64
# Up to this order NumPy's loop spends its time on OpenBLAS's lock, for which more threads would only queue.
LARGEST_LOCKED = 12
# Ctrl-C has to wait for NumPy's one call for a whole stack.
MOST_ENTRIES_AT_ONCE = 2**23
# Up to this order one thread is quickest.
SMALL_ORDER = 256
TEAM_BLOCK_ORDER = 384
# A band of columns is copied in tiles, so that one which has to be transposed stays in cache.
COPY_WIDTH = 256
# A smaller copy gains nothing from the team, whose cores LAPACK's own threads may still be spinning on.
LEAST_SHARED_COPY = 2**21
BY_NUMPY = "numpy.linalg.cholesky over the stack"


def small_factor(dtype: DType, a: Array) -> Array:
    """The lower factor of one small matrix."""
    factor = np.array(a, dtype, order="F")
    _factorise_in_place(factor)
    return factor


def _factorise_in_place(a: Array) -> None:
    info = small_systems.potrf(a)
    if (info or not math.isfinite(abs(a.trace()))) and (pivot := failed_pivot(info, a.diagonal())):
        raise not_positive_definite(pivot)


def factorise(a: Array, out: Array) -> str:
    n = out.shape[-1]
    if out.ndim > 2:
        if host_loop.suits(math.prod(out.shape[:-2]), n, out.dtype) and host_loop.factorised(a, out):
            return "elimination over the stack"
        return _factorise_stack(a, out)  # which alone may refuse a matrix, as in the search for the first such
    if n <= SMALL_ORDER:
        if out.flags.f_contiguous and out.flags.aligned:
            np.copyto(out, a, casting="unsafe")
            _factorise_in_place(out)
        else:
            np.copyto(out, small_factor(out.dtype, a))
        return "potrf"
    threads = pools.cpu_threads()
    if pivot := _factorise_one(a, out, threads):
        raise not_positive_definite(pivot)
    return "potrf" if len(_blocks(out, threads)) == 1 else "potrf in blocks"


def first_failure(stack: Array, dtype: DType) -> tuple[int, ...] | None:
    """The index of the first matrix, in C order, that has no factor."""

    def fails(part: Index) -> bool:
        matrices = stack[part][None]  # a stack, even of one
        try:
            _factorise_stack(matrices, np.empty(matrices.shape, dtype).mT)
        except np.linalg.LinAlgError:
            return True
        return False

    return stacks.first_failure(fails, stack.shape[:-2], stack.shape[-1] ** 2)


def suits_one_call(count: int, n: int, dtype: DType, copies: bool) -> bool:
    """Whether `stack_of_factors` is the best for a whole stack. If it `copies` that, it has to be small."""
    if host_loop.suits(count, n, dtype) or _suits_side_by_side(count, n, dtype) or n >= stacks.LOOPED_ORDER:
        return False
    is_widened = dtype.char in "fF"  # NumPy factorises in double precision
    most = stacks.PIECE_ENTRIES if copies or is_widened else MOST_ENTRIES_AT_ONCE
    return _threads_for(count, n) == 1 and count * n * n <= most


def stack_of_factors(dtype: DType, a: Array) -> Array:
    """The lower factors, each in F order, by NumPy's loop."""
    try:
        factors = np.linalg.cholesky(a.astype(dtype, copy=False).mT, upper=True)
    except np.linalg.LinAlgError:
        raise failed_in_stack() from None
    _check_pivots(factors)
    return np.ascontiguousarray(factors).mT  # NumPy orders the stack's axes as A's lie


def _cost(n: int) -> int:
    return n**3 // 3 + team.ENTRY_COST * n * n + MATRIX_COST


def _suits_side_by_side(count: int, n: int, dtype: DType) -> bool:
    return n <= LARGEST_SIDE_BY_SIDE and count >= LEAST_SIDE_BY_SIDE * n and dtype.kind == "f"


def _threads_for(count: int, n: int) -> int:
    threads = team.threads_for(count * _cost(n))
    return 1 if threads > 1 and n <= LARGEST_LOCKED and drivers.is_openblas() else threads


def _factorise_stack(a: Array, out: Array) -> str:
    batch, n = out.shape[:-2], out.shape[-1]
    count = math.prod(batch)
    if _suits_side_by_side(count, n, out.dtype):
        threads = team.threads_for(count * (_cost(n) - MATRIX_COST))
        side_by_side.in_pieces(lambda part: _side_by_side(a[part], out[part]), batch, n * n, threads)
        return "elimination over the stack"
    threads = _threads_for(count, n)
    if n <= SMALL_ORDER:
        by_numpy = n < stacks.LOOPED_ORDER
        piece = _by_numpy if by_numpy else _by_potrf
        most = stacks.PIECE_ENTRIES // (n * n)
        stacks.in_pieces(lambda part: piece(a[part], out[part]), batch, most, threads, uses_blas=not by_numpy)
        return BY_NUMPY if by_numpy else "potrf over the stack"

    members = list(np.ndindex(batch))
    by_team = 2 * count > threads

    def task(index: int) -> None:
        if _factorise_one(a[members[index]], out[members[index]], 1 if by_team else threads):
            raise failed_in_stack()

    team.run(task, count, threads if by_team else 1, uses_blas=by_team)
    return "potrf over the stack"


@np.errstate(all="ignore")
def _side_by_side(a: Array, out: Array) -> None:
    """Each step of NumPy's makes one column of every factor."""
    n = out.shape[-1]
    with scratch.borrow() as (buffer, _):
        factors = side_by_side.copy_of(a, out.dtype, buffer)
        for j in range(n):
            if j:
                factors[j:, j] -= np.einsum("ipk,pk->ik", factors[j:, :j], factors[j, :j])
            np.sqrt(factors[j, j], out=factors[j, j])
            factors[j + 1 :, j] /= factors[j, j]
            factors[j, j + 1 :] = 0
        pivots = factors.diagonal()
        if pivots.min() > 0 and pivots.max() < np.inf:
            side_by_side.copy_back(factors, out)
        else:  # LAPACK has the last word, as it does in the search for the matrix that failed
            _by_numpy(a, out)


def _by_numpy(a: Array, out: Array) -> None:
    np.copyto(out, stack_of_factors(out.dtype, a))


def _by_potrf(a: Array, out: Array) -> None:
    factors = out if out.mT.flags.c_contiguous and out.flags.aligned else np.empty(out.shape, out.dtype).mT
    np.copyto(factors, a, casting="unsafe")
    if not small_systems.potrf_each(factors):
        raise failed_in_stack()
    _check_pivots(factors)
    if factors is not out:
        np.copyto(out, factors)


def _check_pivots(factors: Array) -> None:
    if not np.isfinite(factors.diagonal(axis1=-2, axis2=-1)).all():
        raise failed_in_stack()


def _factorise_one(a: Array, out: Array, threads: int) -> int:
    """Returns the pivot that failed, or 0."""
    if not _is_column_major(out):
        factor = np.empty(out.shape, out.dtype, "F")
        pivot = _factorise_one(a, factor, threads)
        elementwise.copy(factor, out)
        return pivot
    copy_lower(a, out, threads)
    blocks, threaded = _blocks(out, threads), _by_lapack(threads)

    def carry_out(steps: list[Callable[[bool], None]]) -> None:
        if threaded or threads == 1:
            for step in steps:
                team.checkpoint()
                step(threaded)
        else:
            team.run(lambda index: steps[index](False), len(steps), threads, uses_blas=True)

    for index, block in enumerate(blocks):
        team.checkpoint()
        corner, later = out[block, block], blocks[index + 1 :]
        if pivot := failed_pivot(potrf(corner, threaded), corner.diagonal()):
            return int(block.start) + pivot
        if later:
            carry_out([partial(solve_against_factor, corner, out[rows, block]) for rows in later])
            carry_out([_update(out, block, *tile) for tile in combinations_with_replacement(later, 2)])
    return 0


def _update(out: Array, block: slice, columns: slice, rows: slice) -> Callable[[bool], None]:
    other = None if columns is rows else out[columns, block]
    return partial(subtract_outer, out[rows, block], other, out[rows, columns])


def _by_lapack(threads: int) -> bool:
    """Whether LAPACK shares the work out itself. The team does if LAPACK would start too many threads."""
    return threads > 1 and drivers.has_usable_pool()


def _is_column_major(out: Array) -> bool:
    layout = describe(out, out.dtype)
    return layout is not None and not layout[0]


def _blocks(out: Array, threads: int) -> list[slice]:
    """For LAPACK, as large as Ctrl-C allows: it has to wait for each call to end."""
    if threads > 1 and not _by_lapack(threads):
        return spans(len(out), TEAM_BLOCK_ORDER, 16)
    n, flops = len(out), 2 * team.CALL_COST * threads // (4 if out.dtype.kind == "c" else 1)
    return [slice(0, n)] if n**3 // 3 <= flops else spans(n, int((flops / 2) ** (1 / 3)), 16)


def copy_lower(a: Array, out: Array, threads: int) -> None:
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
