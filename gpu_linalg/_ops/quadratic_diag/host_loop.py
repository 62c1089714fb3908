"""diag(XAXᵀ) by the loop in `host_loop.c`, on the native team."""

import ctypes
from ctypes import c_void_p

import numpy as np

from gpu_linalg._backends.host import native, scratch, team
from gpu_linalg._backends.host.layout import Array, address, describe

# Beyond this, a step that OpenBLAS multiplies without packing has too few rows.
WIDEST = 128
SMALL_PRODUCT = 1_000_000
DEEPEST = 240

_LOOPS = {np.dtype(np.float32): "quadratic_of_float", np.dtype(np.float64): "quadratic_of_double"}


class _Quadratic(ctypes.Structure):
    """`struct quadratic`."""

    _fields_ = (("walk", native.Walk), ("a", c_void_p), ("out", c_void_p))


def suits(x: Array, out: Array) -> bool:
    """Whether the native threads can read X and write `out` as they lie."""
    is_plain = out.dtype in _LOOPS and out.flags.c_contiguous and out.flags.aligned
    return is_plain and x.shape[1] <= WIDEST and describe(x, out.dtype) is not None and native.has_team()


def quadratic_diag(x: Array, a: Array, out: Array) -> None:
    n, p = x.shape
    if a.shape != (p, p) or out.shape != (n,) or out.dtype != x.dtype:
        raise RuntimeError(f"A of shape {a.shape} or {out.dtype} {out.shape} does not suit {x.dtype} {x.shape}")
    form, cut = np.require(a, x.dtype, ["C", "A"]), native.cut_for_team(n, p * (2 * p + team.ENTRY_COST))
    depth = min(SMALL_PRODUCT // p**2 // 16 * 16, DEEPEST)
    with scratch.borrow() as (spare, _):
        walk = native.walk_of(x, depth, cut.threads, spare)
        native.run(_LOOPS[x.dtype], _Quadratic(walk, address(form), address(out)), cut)
