"""Triangular solves. A task copies some right-hand sides into `out` and solves them there, while they are in cache."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gpu_linalg._backends.host import drivers, libraries, pools, scratch, team
from gpu_linalg._backends.host.layout import (
    BLAS_PREFIXES,
    Array,
    DType,
    address,
    addresses,
    ceil_div,
    describe,
    is_row_major,
    pieces,
    spans,
    working_type,
)
from gpu_linalg._backends.host.routines import add_product, bind_trsm
from gpu_linalg._ops.solve_triangular import host_loop, substitution

PANEL_BYTES = 2**20
# BLAS packs all of A for each panel, which takes this many right-hand sides to pay off.
LEAST_PANEL_COLUMNS = 256
# Larger triangles are halved where OpenBLAS has AVX-512, since its gemm is then much faster than its trsm.
LEAF_ORDER = 128
# With up to this many right-hand sides there is nothing to gain by that, so only Ctrl-C sets the limit.
FEW_COLUMNS, LARGEST_LEAF_ORDER = 16, 8192
# Up to this many are solved in about half the time if each lies together in memory.
THIN_COLUMNS = 32
# The side of the blocks of A that one update reads: as they lie, and when they have to be converted.
UPDATE_ORDER = 2048
CONVERTED_ORDER = 384
# Threads that make calls shorter than this only queue for the GIL.
THREADED_SYSTEM_COST = 300_000
# In multiplications. BLAS's own threads need no GIL, and are done with these before the team has gained.
POOLED_COSTS = range(4_000_000, 1_000_000_000)


class _Form(NamedTuple):
    lower: bool
    unit_diagonal: bool
    leaf_order: int  # of a triangle that BLAS can read as it lies


def solve(a: Array, b: Array, out: Array, *, lower: bool, unit_diagonal: bool, in_a_fit: bool = False) -> str:
    """A⁻¹B. Stacks broadcast, and `b` may be `out`. NumPy's threads are not woken `in_a_fit`, as they then spin."""
    if host_loop.solved(a, b, out, lower=lower, unit_diagonal=unit_diagonal):
        return substitution.NAME
    if substitution.suits(out):
        steps = partial(substitution.substitute, lower=lower, unit_diagonal=unit_diagonal)
        return substitution.solve_stack(a, b, out, steps)
    if not in_a_fit and _solved_on_numpys_threads(a, b, out, lower, unit_diagonal):
        return "trsm"
    batch, (n, m), dtype = out.shape[:-2], out.shape[-2:], working_type(out)
    count, cost = math.prod(batch), n * n * m + team.ENTRY_COST * (n * n // 2 + n * m)
    # Threads that share one system each read all of A.
    threads = team.threads_for(count * cost if count > 1 else (n + team.ENTRY_COST) * n * m)
    if batch:
        a, b = np.broadcast_to(a, (*batch, n, n)), np.broadcast_to(b, out.shape)
        if count > 1 and n <= LEAF_ORDER and n * (n + m) * dtype.itemsize <= PANEL_BYTES and dtype in BLAS_PREFIXES:
            return _solve_small_stack(a, b, out, lower, unit_diagonal, threads if cost >= THREADED_SYSTEM_COST else 1)

    # A larger team needs larger panels, or it only queues for the GIL.
    width = max(PANEL_BYTES * ceil_div(min(threads, 16), 2) // (n * dtype.itemsize), LEAST_PANEL_COLUMNS)
    panels_each = ceil_div(m, width)
    if count < threads:
        panels_each = ceil_div(ceil_div(panels_each * count, threads) * threads, count)
    panels = spans(m, ceil_div(m, panels_each), 8 if m > THIN_COLUMNS else 4)
    systems = list(np.ndindex(batch)) if batch else [()]
    form = _Form(lower, unit_diagonal, _leaf_order(panels[0].stop, threads))

    def task(index: int) -> None:
        system, columns = systems[index // len(panels)], panels[index % len(panels)]
        _solve_panel(a[system], b[system][:, columns], out[system][:, columns], dtype, form)

    team.run(task, count * len(panels), threads, uses_blas=dtype in BLAS_PREFIXES)
    return "substitution" if dtype not in BLAS_PREFIXES else "trsv" if m == 1 else "trsm"


def _solved_on_numpys_threads(a: Array, b: Array, out: Array, lower: bool, unit_diagonal: bool) -> bool:
    n, m = out.shape[-2:]
    if out.ndim > 2 or m == 1 or n * n * m not in POOLED_COSTS or not drivers.has_usable_pool():
        return False
    if out.dtype not in BLAS_PREFIXES:
        return False
    x = np.empty((n, m), out.dtype, "F") if m <= THIN_COLUMNS and is_row_major(out) else out
    if (trsm := bind_trsm(a, x, lower, unit_diagonal, libraries.numpy_function)) is None:
        return False
    np.copyto(x, b, casting="unsafe")
    trsm(address(a), address(x))
    np.copyto(out, x)
    return True


def _leaf_order(columns: int, threads: int) -> int:
    if columns <= FEW_COLUMNS or not pools.numpy_has_small_kernels():
        return min(math.isqrt(team.CALL_COST // columns), LARGEST_LEAF_ORDER)
    # A team cannot afford the many short calls of small leaves.
    return max(math.isqrt(4 * team.least_call_cost(threads) // columns) if threads > 2 else 0, LEAF_ORDER)


def solve_with_factor(c: Array, b: Array, out: Array, *, lower: bool) -> str:
    """A⁻¹B, given a Cholesky factor of A."""
    if host_loop.solved(c if lower else c.mT, b, out, lower=True):  # it takes only real ones
        return solve(c.mT if lower else c, out, out, lower=False, unit_diagonal=False)
    if substitution.suits(out):
        return substitution.solve_stack(c, b, out, partial(substitution.substitute_there_and_back, lower=lower))
    adjoint = c.conj().mT
    solve(c if lower else adjoint, b, out, lower=True, unit_diagonal=False)
    return solve(adjoint if lower else c, out, out, lower=False, unit_diagonal=False)


def _solve_panel(a: Array, b: Array, out: Array, dtype: DType, form: _Form) -> None:
    is_thin = out.shape[1] <= THIN_COLUMNS and len(out) > LEAF_ORDER
    if describe(out, dtype) and not (is_thin and is_row_major(out)):
        np.copyto(out, b, casting="unsafe")
        _solve_in_place(a, out, form)
        return
    # The panel needs a copy, which must stay small however tall it is.
    for columns in spans(out.shape[1], 4 * PANEL_BYTES // (len(out) * dtype.itemsize)):
        x = b[:, columns].astype(dtype, order="C" if is_row_major(b) and not is_thin else "F")
        _solve_in_place(a, x, form)
        np.copyto(out[:, columns], x, casting="unsafe")


def _solve_in_place(a: Array, x: Array, form: _Form) -> None:
    team.checkpoint()
    lower, unit_diagonal, leaf_order = form
    n, dtype = len(a), x.dtype
    readable = describe(a, dtype) is not None
    if n <= (leaf_order if readable else LEAF_ORDER):
        a = a if readable else a.astype(dtype)
        if trsm := bind_trsm(a, x, lower, unit_diagonal):
            trsm(address(a), address(x))
        else:
            substitution.substitute(a, x, lower=lower, unit_diagonal=unit_diagonal)
        return
    middle = n // 32 * 16 or n // 2
    first, second = (slice(middle), slice(middle, n)) if lower else (slice(middle, n), slice(middle))
    _solve_in_place(a[first, first], x[first], form)
    _subtract_product(a[second, first], x[first], x[second], readable)
    _solve_in_place(a[second, second], x[second], form)


def _subtract_product(a: Array, solved: Array, pending: Array, readable: bool) -> None:
    order = UPDATE_ORDER if readable else CONVERTED_ORDER if pending.dtype in BLAS_PREFIXES else LEAF_ORDER
    if readable and max(a.shape) <= order:
        add_product(a, solved, pending, -1.0)
        return
    with scratch.borrow() as (buffer, _):
        for rows in spans(a.shape[0], order):
            for inner in spans(a.shape[1], order):
                team.checkpoint()
                add_product(buffer.readable(a[rows, inner], pending.dtype), solved[inner], pending[rows], -1.0)


def _solve_small_stack(a: Array, b: Array, out: Array, lower: bool, unit_diagonal: bool, threads: int) -> str:
    batch, (n, m), dtype = out.shape[:-2], out.shape[-2:], working_type(out)
    parts = pieces(batch, min(PANEL_BYTES // (n * (n + m) * dtype.itemsize), ceil_div(math.prod(batch), threads)))

    def readable(stack: Array) -> bool:
        return stack.flags.aligned and describe(stack[(0,) * (stack.ndim - 2)], dtype) is not None

    def task(index: int) -> None:
        triangles, source, target = a[parts[index]], b[parts[index]], out[parts[index]]
        if not readable(triangles):
            triangles = triangles.astype(dtype, order="C")
        x = target if readable(target) else np.empty(target.shape, dtype)
        np.copyto(x, source, casting="unsafe")
        first = (0,) * (x.ndim - 2)
        if trsm := bind_trsm(triangles[first], x[first], lower, unit_diagonal):
            for starts in zip(addresses(triangles), addresses(x), strict=True):
                trsm(*starts)
        else:
            for at in np.ndindex(x.shape[:-2]):
                substitution.substitute(triangles[at], x[at], lower=lower, unit_diagonal=unit_diagonal)
        if x is not target:
            np.copyto(target, x, casting="unsafe")

    team.run(task, len(parts), threads, uses_blas=True)
    return "trsv over the stack" if m == 1 else "trsm over the stack"
