"""Cutting a call into shares for the workers, and a share into stripes that fit memory. Shapes only."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpu_linalg._backends.device.array import ITEM_BYTES, DType, sum_type
from gpu_linalg._memory.gpu import DEEPEST_PIPELINE
from gpu_linalg._operands.protocol import Shape
from gpu_linalg._plan.geometry import UNIT_AXIS, Axes, Box, Geometry

# BLAS runs well below its rate on stripes thinner than this.
_THIN_STRIPE = 128
_ALIGNMENT = 256


class Ring(NamedTuple):
    """The slots in the arena that one array's pieces take in turn."""

    offset: int
    slot_bytes: int
    slots: int


class Tiling(NamedTuple):
    tile: Shape  # a stripe's extent on each axis
    depth: int  # stripes in flight
    rings: tuple[Ring, ...]  # the operands', the results', the narrow operands' own, and the scratch memory's
    nbytes: int
    stripes: int
    result_type: DType  # the first one's in the arena: a float16 sum that is made in parts is kept in float32


class Demand(NamedTuple):
    """One share of a call, as far as memory is concerned."""

    geometry: Geometry
    axis: int
    length: int  # the share's extent on `axis`
    moving: tuple[bool, ...]  # whether each operand, and the first result, needs a place in the arena
    scratch: tuple[int, int]
    stripe_bytes: tuple[int, int]
    longest: int  # the most of `axis` that one stripe may take


def choose_axis(geometry: Geometry, costs: Sequence[tuple[Axes, int]]) -> int:
    """The axis to share out: the one that the fewest bytes lack, since those go whole to every worker."""
    return min(
        geometry.splittable,
        key=lambda axis: sum([nbytes for axes, nbytes in costs if axis not in axes]),
        default=UNIT_AXIS,
    )


@functools.lru_cache(maxsize=1024)
def least_bytes(geometry: Geometry, moving: tuple[bool, ...], scratch: int) -> int:
    """The memory below which no tiling exists."""
    tile = [1 if axis in geometry.splittable else extent for axis, extent in enumerate(geometry.extents)]
    return _lay_out(geometry, geometry.extents, tile, moving, scratch, 1).nbytes


@functools.lru_cache(maxsize=1024)
def choose_tiling(demand: Demand, budget: int) -> Tiling | None:
    """The stripes for a share: sized to keep the link busy, then made smaller until they fit."""
    geometry, axis = demand.geometry, demand.axis
    extents = (*geometry.extents[:axis], demand.length, *geometry.extents[axis + 1 :])
    least_scratch, most_scratch = demand.scratch
    spare = budget - least_bytes(geometry, demand.moving, least_scratch)
    if spare < 0:
        return None
    scratch = max(least_scratch, min(most_scratch, spare // 4 // _ALIGNMENT * _ALIGNMENT))
    tile = list(extents)
    tile[axis] = _stripe_length(demand, extents)
    # Cutting another axis means uploading something twice, so it is left for when the shared arrays crowd the rest out.
    thinnest = [1 if other == axis else extent for other, extent in enumerate(extents)]
    roomy = _lay_out(geometry, extents, thinnest, demand.moving, least_scratch, 1).nbytes <= (budget - scratch) * 3 // 4
    depth = DEEPEST_PIPELINE
    while True:
        tiling = _lay_out(geometry, extents, tile, demand.moving, scratch, depth)
        if tiling.nbytes <= budget:
            return tiling
        longest = max(geometry.splittable, key=tile.__getitem__, default=UNIT_AXIS)
        cut = axis if tile[axis] > (1 if roomy else _THIN_STRIPE) else longest
        if tile[cut] <= _THIN_STRIPE and depth > 1:
            depth //= 2
        elif tile[cut] > 1:
            tile[cut] = (tile[cut] + 1) // 2
        else:
            scratch = least_scratch


def blocks_of(
    geometry: Geometry, share: Box, axis: int, tile: Shape
) -> Iterator[tuple[Box, tuple[bool, ...], tuple[bool, ...]]]:
    """Each stripe's box and, for each result, whether stripes of the same block came before it, and none come after."""
    lacking = [[other for other in range(len(tile)) if other not in axes] for axes in geometry.results]
    kept = sorted({other for axes in geometry.results for other in axes})
    kept.sort(key=lambda other: (sum([other in axes for axes in lacking]), other != axis))
    summed = [other for other in range(len(tile)) if other not in kept]

    def cuts(axes: list[int]) -> Iterator[tuple[int, ...]]:
        return itertools.product(*[range(*share[other], tile[other]) for other in axes])

    for block in cuts(kept):
        for part in cuts(summed):
            box = list(share)
            for other, start in zip(kept + summed, block + part, strict=True):
                box[other] = (start, min(start + tile[other], share[other][1]))
            adds = tuple([any(box[other][0] != share[other][0] for other in axes) for axes in lacking])
            yield box, adds, tuple([all(box[other][1] == share[other][1] for other in axes) for axes in lacking])


def _stripe_length(demand: Demand, extents: Shape) -> int:
    geometry = demand.geometry
    arrays = enumerate(zip(geometry.arrays, _with_further_results(geometry, demand.moving), strict=True))
    streamed = sum(geometry.nbytes(index, extents) for index, (axes, moves) in arrays if moves and demand.axis in axes)
    for index, itemsize in geometry.narrow:
        if demand.axis in geometry.operands[index]:  # its wide form has one slot, which may be as large as a ring
            wide = geometry.nbytes(index, extents)
            streamed += max(wide // DEEPEST_PIPELINE, geometry.narrow_bytes(index, itemsize, extents)) - wide
    least, most = demand.stripe_bytes
    count = max(1, streamed // min(max(streamed // DEEPEST_PIPELINE, least), most))
    length = -(-demand.length // count)
    if geometry.batch == 1:
        length = max(length, _THIN_STRIPE)
    length = min(length, demand.longest)
    if length > _THIN_STRIPE:  # whole BLAS tiles, and aligned columns
        length = -(-length // 64) * 64
    return min(length, demand.length)


def _lay_out(
    geometry: Geometry, extents: Shape, tile: Sequence[int], moving: tuple[bool, ...], scratch: int, depth: int
) -> Tiling:
    counts = [-(-extent // length) for extent, length in zip(extents, tile, strict=True)]
    stripes = math.prod(counts)
    first, types = geometry.first_result, geometry.types
    result_type = types[first]
    if sum_type(result_type) != result_type and _sums_in_parts(geometry, tile):
        result_type, moving = sum_type(result_type), (*moving[:first], True)
        geometry = geometry._replace(types=(*types[:first], result_type, *types[first + 1 :]))
    sizes = [
        (geometry.nbytes(index, tile), min(depth, stripes) if any(counts[axis] > 1 for axis in axes) else 1)
        if moves
        else (0, 0)
        for index, (axes, moves) in enumerate(
            zip(geometry.arrays, _with_further_results(geometry, moving), strict=True)
        )
    ]
    for index, itemsize in geometry.narrow:
        nbytes, slots = sizes[index]
        sizes.append((geometry.narrow_bytes(index, itemsize, tile) if slots else 0, slots))
        sizes[index] = nbytes, min(slots, 1)  # only the stream that computes touches it
    rings = []
    offset = 0
    for nbytes, slots in (*sizes, (scratch, 1)):
        # Aligning small pieces fully would only make a tight limit tighter.
        alignment = _ALIGNMENT if nbytes >= 16 * _ALIGNMENT else 2 * ITEM_BYTES
        offset, nbytes = -(-offset // alignment) * alignment, -(-nbytes // alignment) * alignment
        rings.append(Ring(offset, nbytes, slots))
        offset += nbytes * slots
    return Tiling(tuple(tile), depth, tuple(rings), offset, stripes, result_type)


def _with_further_results(geometry: Geometry, moving: tuple[bool, ...]) -> tuple[bool, ...]:
    """Those always go to the host."""
    return moving + (True,) * (len(geometry.results) - 1)


def _sums_in_parts(geometry: Geometry, tile: Sequence[int]) -> bool:
    cut = [axis for axis, extent in enumerate(geometry.extents) if tile[axis] < extent]
    return geometry.running_sum or any(axis not in geometry.result for axis in cut)
