"""Gaussian elimination. On the host it is NumPy's, with a stack shared among threads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._backends.device.blas import DeviceBlas
from gpu_linalg._backends.host import drivers, team
from gpu_linalg._backends.host.layout import Index
from gpu_linalg._operands.protocol import Array, Shape
from gpu_linalg._ops import stacks
from gpu_linalg._ops.solve import device
from gpu_linalg._ops.solve.spot_check import solves
from gpu_linalg._ops.systems import as_columns, as_device_columns
from gpu_linalg._plan.kernel import Kernel, Random

# What LAPACK spends on a system however small, and on each entry, in flops.
_SYSTEM_COST, _ENTRY_COST = 10_000, 600
# On this many entries in a matrix or in its right-hand sides, OpenBLAS starts threads of its own.
_LEAST_THREADED_ENTRIES = 10_000
# Up to this many in both, a solve is mostly a wait for OpenBLAS's one lock, and two threads can be slower than one.
_MOST_LOCKED_ENTRIES = 48


def flops_of(n: int, m: int, matrices: int = 1, systems: int = 1) -> int:
    return matrices * (2 * n**3 // 3) + systems * 2 * n * n * m


def _is_locked(n: int, m: int) -> bool:
    return n * (n + m) <= _MOST_LOCKED_ENTRIES and drivers.is_openblas()


class Elimination(Kernel):
    plain_flops = math.inf

    def __init__(self, a_shape: Shape, batch: Shape, m: int, suits_numpy: bool) -> None:
        """`suits_numpy` if it would convert nothing, and its result could be returned as it is."""
        n, count = a_shape[-1], math.prod(batch)
        self._order, self._has_one_matrix = n, math.prod(a_shape[:-2]) == 1
        self._cost = count * (flops_of(n, m) + _SYSTEM_COST + _ENTRY_COST * n * (n + m))
        self.libraries, self.scratch = device.libraries_for(n), device.scratch_bytes(n, m, count)
        is_unshared = a_shape[:-2] == batch and self._cost <= team.CALL_COST and _is_locked(n, m)
        if count == 1 or self._cost < 4 * team.THREAD_COST or (is_unshared and suits_numpy):
            self.plain = np.linalg.solve

    def on_host(self, operands: Sequence[Any], results: Sequence[Array]) -> str:
        b, out = as_columns(operands[1], results[0])
        solve = self._all_sides_at_once if self._has_one_matrix else self._in_pieces
        solve(operands[0], np.broadcast_to(b, out.shape), out)
        return self.foreseen_on_host()

    def on_device(self, blas: DeviceBlas, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> str:
        return device.solve(blas, operands[0], *as_device_columns(operands[1], results[0]))

    def spot_check(self, operands: Sequence[Array], results: Sequence[Array], random: Random) -> bool:
        return solves(operands[0], *as_columns(operands[1], results[0]), random)

    def foreseen_on_host(self) -> str:
        return "numpy.linalg.solve" if self._has_one_matrix else "numpy.linalg.solve over the stack"

    def locate_failure(self, operands: Sequence[Any]) -> None:
        a = operands[0]
        side = np.zeros(self._order)

        def fails(part: Index) -> bool:
            try:
                np.linalg.solve(a[part], side)
            except np.linalg.LinAlgError:
                return True
            return False

        if a.ndim > 2 and (index := stacks.first_failure(fails, a.shape[:-2], self._order**2)):
            where = index[0] if len(index) == 1 else index
            raise np.linalg.LinAlgError(f"Singular matrix: the first of the stack is at index {where}") from None

    def _all_sides_at_once(self, a: Array, b: Array, out: Array) -> None:
        n, by_rows = self._order, np.moveaxis(out, -2, 0)
        x = np.linalg.solve(a.reshape(n, n), np.moveaxis(b, -2, 0).reshape(n, -1))
        by_rows[...] = x.reshape(by_rows.shape)

    def _in_pieces(self, a: Array, b: Array, out: Array) -> None:
        batch, (n, m) = out.shape[:-2], out.shape[-2:]
        matrices = np.broadcast_to(a, (*batch, n, n))

        def solve(part: Index) -> None:
            out[part] = np.linalg.solve(matrices[part], b[part])

        is_threaded = n * max(n, m) >= _LEAST_THREADED_ENTRIES
        threads = 1 if is_threaded or _is_locked(n, m) else stacks.looping_threads(team.threads_for(self._cost), n)
        stacks.in_pieces(solve, batch, stacks.PIECE_ENTRIES // (n * (n + m)), threads)
