"""Passes over a whole array that memory bandwidth limits, and that one core cannot saturate."""

import numpy as np

from gpu_linalg._backends.host import native_finite, team
from gpu_linalg._backends.host.layout import Array, pieces, spans

PIECE_ENTRIES = 2**20
# Native threads start so quickly that they pay from here.
LEAST_NATIVE_ENTRIES = 2**19
# A tile and its mirror image both stay in cache.
MIRROR_WIDTH = 256
_ABOVE_DIAGONAL = ~np.tri(MIRROR_WIDTH, dtype=bool)


def _memory_order(array: Array) -> list[int]:
    """The axes, from the longest stride to the shortest."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def all_finite(array: Array) -> bool:
    """Whether no entry is NaN or infinite."""
    if array.dtype.kind in "biu":
        return True
    if array.size >= LEAST_NATIVE_ENTRIES and native_finite.suits(array):
        return native_finite.all_finite(array)
    if array.size <= PIECE_ENTRIES:
        return bool(np.isfinite(array).all())
    distinct = np.asarray(array)[tuple(slice(None if stride else 1) for stride in array.strides)]
    ordered = distinct.transpose(_memory_order(distinct))
    parts = pieces(ordered.shape, PIECE_ENTRIES)
    finite = True

    def task(index: int) -> None:
        nonlocal finite
        if finite and not np.isfinite(ordered[parts[index]]).all():
            finite = False

    team.run(task, len(parts), team.threads_for(ordered.size * team.ENTRY_COST // 2))
    return finite


@np.errstate(all="ignore")
def copy(source: Array, out: Array) -> None:
    """`numpy.copyto(out, source)`."""
    if out.size <= PIECE_ENTRIES or source.ndim > out.ndim or np.may_share_memory(source, out):
        np.copyto(out, source)
        return
    axes = _memory_order(out)
    origin, target = np.broadcast_to(source, out.shape).transpose(axes), np.asarray(out).transpose(axes)
    parts = pieces(target.shape, PIECE_ENTRIES)

    def task(index: int) -> None:
        np.copyto(target[parts[index]], origin[parts[index]])

    team.run(task, len(parts), team.threads_for(out.size * team.ENTRY_COST))


def _mirror_tile(tile: Array) -> None:
    np.copyto(tile, tile.T.copy(), where=_ABOVE_DIAGONAL[: len(tile), : len(tile)])


def mirror(out: Array) -> None:
    """Copy the lower triangle of a square matrix onto its upper one."""
    if len(out) <= MIRROR_WIDTH:
        _mirror_tile(out)
        return
    bands = spans(len(out), MIRROR_WIDTH)

    def task(index: int) -> None:
        band = bands[index]
        _mirror_tile(out[band, band])
        for other in bands[index + 1 :]:
            team.checkpoint()
            out[band, other] = out[other, band].T

    team.run(task, len(bands), team.threads_for(out.size * team.ENTRY_COST))
