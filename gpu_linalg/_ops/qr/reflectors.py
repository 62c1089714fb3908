"""One step of a QR: the reflections that turn a block of rows into a triangle, or fold it into one.

A step on many columns takes them a panel at a time, and updates the rest in strips, which threads can share and between
which Ctrl-C is answered. Panels and strips follow from the shapes alone, so the number of threads changes no bit.
"""

from collections.abc import Callable

import numpy as np

from gpu_linalg._backends.host import routines, team
from gpu_linalg._backends.host.layout import Array, ceil_div

# Up to this many columns, a step is one call to LAPACK.
_ONE_PANEL = 256
_PANEL = 64
_STRIP = 128


def strips_of(width: int) -> int:
    """How many threads can share one step."""
    return 1 if width <= _ONE_PANEL else ceil_div(width, _STRIP)


class Reflectors:
    """A step on column-major matrices, which keeps its reflectors in the block's memory."""

    def __init__(self, block: Array, threads: int, top: Array | None = None, *, triangular: bool = False) -> None:
        """Fold the block, which may be `triangular`, into the triangle `top`. Without one, it becomes R itself."""
        self._block, self._threads, self._folds, self._triangular = block, threads, top is not None, triangular
        width = block.shape[1]
        count = width if self._folds else min(block.shape)
        step = width if width <= _ONE_PANEL else _PANEL
        self._panels = [slice(start, min(start + step, count)) for start in range(0, count, step)]
        self._t = np.empty((_group_size(width), count), block.dtype, order="F")
        for panel in self._panels:
            rows, v, t, slanted = self._parts(panel)
            if top is None:
                routines.geqrt(v, t)
            else:
                routines.tpqrt(top[panel, panel], v, t, slanted)
            self._reflect(panel, top, block[rows], panel.stop, adjoint=True)

    def expand(self, seed: Array, rows: Array) -> None:
        """Fill `rows` with the block's rows of Q·[seed; 0], for an upper triangle `seed`.

        After a fold, `seed` is left with the rows of the top, which are an upper triangle again.
        """
        rows.fill(0)
        if not self._folds:
            rows[: len(seed)] = seed
        for panel in reversed(self._panels):
            # The columns before the panel are still zero in the rows that it mixes.
            self._reflect(panel, seed if self._folds else None, rows[self._parts(panel)[0]], panel.start, adjoint=False)

    def _parts(self, panel: slice) -> tuple[slice, Array, Array, int]:
        """The block's rows that a panel's reflectors touch, their V and T, and how many of them are a triangle."""
        count = panel.stop - panel.start
        rows = slice(panel.stop) if self._triangular else slice(0 if self._folds else panel.start, None)
        return rows, self._block[rows, panel], self._t[:count, panel], count * self._triangular

    def _reflect(self, panel: slice, top: Array | None, bottom: Array, first_column: int, adjoint: bool) -> None:
        team.checkpoint()
        if first_column == bottom.shape[1]:
            return
        _, v, t, slanted = self._parts(panel)

        def reflect(strip: slice) -> None:
            if top is None:
                routines.gemqrt(v, t, bottom[:, strip], adjoint)
            else:
                routines.tpmqrt(v, t, top[panel, strip], bottom[:, strip], slanted, adjoint)

        self._on_strips(reflect, first_column, bottom.shape[1], 4 * v.size)

    def _on_strips(self, work: Callable[[slice], None], start: int, stop: int, column_cost: int) -> None:
        # Against a short panel, a narrow strip would be too little work for a call.
        step = max(_STRIP, team.THREAD_COST // column_cost)
        strips = [slice(first, first + step) for first in range(start, stop, step)]
        if len(strips) == 1:
            work(strips[0])
        else:
            threads = min(self._threads, team.threads_for(column_cost * (stop - start)))
            team.run(lambda index: work(strips[index]), len(strips), threads, uses_blas=True)


def _group_size(width: int) -> int:
    """LAPACK makes a group's reflectors at the speed of vector operations, and applies them as a matrix product."""
    return 8 if width <= 160 else 16 if width <= _ONE_PANEL else 32
