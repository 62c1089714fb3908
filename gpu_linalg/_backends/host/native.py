"""The library of the CPU's loops in C, and the threads of `native_team.c` that run them."""

import ctypes
from ctypes import c_bool, c_int64, c_void_p
from typing import NamedTuple

from gpu_linalg._backends import native_files
from gpu_linalg._backends.host import libraries, pools, team
from gpu_linalg._backends.host.layout import BLAS_PREFIXES, Array, address, ceil_div, describe
from gpu_linalg._backends.host.scratch import CACHE_LINE, Scratch
from gpu_linalg._backends.native_loading import open_built
from gpu_linalg._loading import once

# A shorter task does not pay for waking a thread.
LEAST_TASK_COST = 3_000_000
# Tasks cost next to nothing to hand out, and many make up for a thread that shares its core with one of NumPy's.
TASKS_PER_THREAD = 8
# Of each thread's work before the caller is back in Python, where Ctrl-C can arrive.
ROUND_COST = team.CALL_COST // 4


class Walk(ctypes.Structure):
    """`struct walk`."""

    _fields_ = (
        ("multiply", c_void_p),
        ("x", c_void_p),
        ("columns", c_int64),
        ("gap", c_int64),
        ("depth", c_int64),
        ("row_major", c_bool),
        ("buffers", c_void_p),
        ("buffer_gap", c_int64),
    )


class Cut(NamedTuple):
    """How rows are shared out: in rounds of so many tasks, each of `step` rows."""

    rows: int
    step: int
    tasks: int = 1
    threads: int = 1


def open_library() -> ctypes.CDLL:
    """Raises `OSError` if it was not built, or not for this machine."""
    return open_built(native_files.LOOPS, {"team_run": (None, c_void_p, c_void_p, *[c_int64] * 4)})


@once
def library() -> ctypes.CDLL | None:
    try:
        return open_library()
    except OSError:  # `doctor` gives the cause
        return None


def suits_the_blas() -> bool:
    """Not where threads cannot call it side by side: BLAS's own would leave such small products to one."""
    return pools.numpy_has_small_kernels() and all(pool.limit_this_thread for pool in libraries.team_pools())


def has_loops() -> bool:
    return suits_the_blas() and library() is not None


def has_team() -> bool:
    """Its threads set no limits, so they need a BLAS that never starts threads of its own."""
    return has_loops() and not libraries.team_pools()


def cut_for_team(rows: int, row_cost: int) -> Cut:
    cost, threads = rows * row_cost, pools.cpu_threads()
    tasks = max(min(cost // LEAST_TASK_COST, rows, threads * TASKS_PER_THREAD), 1)
    threads = min(threads, tasks)
    step = ceil_div(rows, tasks * ceil_div(cost, threads * ROUND_COST))
    return Cut(rows, ceil_div(step, 8) * 8, tasks, threads)


def walk_of(x: Array, depth: int, threads: int, spare: Scratch) -> Walk:
    """It holds only addresses, so X and `spare` have to outlive it."""
    layout, p = describe(x, x.dtype), x.shape[1]
    if layout is None:
        raise RuntimeError(f"BLAS cannot read {x.dtype} with strides {x.strides}")
    row_major, gap = layout
    buffers = spare.shaped((threads, depth, _padded(p, x.itemsize)) if row_major else (threads, p, depth), x.dtype)
    gemm = pools.address_of(libraries.team_function(BLAS_PREFIXES[x.dtype] + "gemm"))
    return Walk(gemm, address(x), p, gap, depth, row_major, address(buffers), buffers.shape[-1])


def run(loop: str, work: ctypes.Structure, cut: Cut) -> None:
    if (loops := library()) is None:
        raise RuntimeError("the library of native loops is missing")
    for start in range(0, cut.rows, cut.step * cut.tasks):
        team.checkpoint()
        stop = min(start + cut.step * cut.tasks, cut.rows)
        loops.team_run(getattr(loops, loop), ctypes.byref(work), start, stop, cut.step, cut.threads)


def run_here(loop: str, work: ctypes.Structure, rows: int) -> None:
    """On this thread alone, and at once."""
    run(loop, work, Cut(rows, rows))


def _padded(columns: int, itemsize: int) -> int:
    """An odd number of cache lines, so that rows do not evict each other."""
    line = CACHE_LINE // itemsize
    return columns if columns <= line else (ceil_div(columns, line) | 1) * line
