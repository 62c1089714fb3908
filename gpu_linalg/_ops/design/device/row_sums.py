"""XB and the diagonal of XAXᵀ: bases are applied to the coefficients, and each row looks its own up."""

import functools
import math

from gpu_linalg._backends.device.array import DeviceArray
from gpu_linalg._ops.design.device.axes import Axis, Kind, key_of
from gpu_linalg._ops.design.device.fold import Fold
from gpu_linalg._ops.design.device.look_up import LOOK_UP, Lookup
from gpu_linalg._ops.design.device.queueing import Command, Shelf, in_stages


@functools.lru_cache(maxsize=64)
def plan_row_sums(lookups: tuple[Lookup, ...], out: DeviceArray, adds: bool, scratch: DeviceArray) -> list[Command]:
    """The commands that put the sum of the lookups in `out`, or add it."""
    commands: list[Command] = []
    shelf = Shelf(scratch)
    ready: list[Lookup] = []
    chains: list[list[Fold]] = []
    for lookup in lookups:
        early, cells = _worth_applying(lookup, out.shape[0], shelf.size)
        if cells > shelf.free:
            commands += [*in_stages(chains), (LOOK_UP, (tuple(ready), out, adds))]
            ready, chains, adds = [], [], True
            shelf.empty()
        applied, chain = lookup, []
        for position in early:
            applied, fold = _with_basis_applied(applied, position, shelf)
            chain.append(fold)
        ready.append(applied)
        chains.append(chain)
    return [*commands, *in_stages(chains), (LOOK_UP, (tuple(ready), out, adds))]


def _worth_applying(lookup: Lookup, rows: int, room: int) -> tuple[list[int], int]:
    """The positions of the bases that cost less for each level than for each row, and the cells that they take."""
    shape, kinds = list(lookup.coefficients.shape), [axis.source.kind for axis in lookup.axes]
    positions, cells = [], 0
    for position, axis in enumerate(lookup.axes):
        if axis.source.kind != Kind.BASIS:
            continue
        levels = key_of(axis.source).size
        indexed = math.prod([size for size, kind in zip(shape, kinds, strict=False) if kind < Kind.BASIS])
        needed = math.prod(shape) // axis.size * levels
        if indexed * levels <= rows and cells + needed <= room:
            shape[position], kinds[position] = levels, Kind.KEY
            positions.append(position)
            cells += needed
    return positions, cells


def _with_basis_applied(lookup: Lookup, position: int, shelf: Shelf) -> tuple[Lookup, Fold]:
    """The basis's axis becomes a key. The fold sums over its columns, as a last dimension."""
    axes, coefficients = lookup
    key, basis = key_of(axes[position].source), axes[position].source.arrays[1]
    target = shelf.take(_replaced(coefficients.shape, position, key.size))
    shape = *target.shape, axes[position].size
    source_strides = *_replaced(coefficients.strides, position, 0), coefficients.strides[position]
    basis_strides = *_replaced((0,) * target.ndim, position, basis.strides[0]), basis.strides[1]
    fold = Fold(
        DeviceArray(coefficients.address, shape, source_strides),
        DeviceArray(basis.address, shape, basis_strides),
        DeviceArray(target.address, shape, (*target.strides, 0)),
        adds=False,
        of_sums=False,
    )
    keyed: tuple[Axis, ...] = (*axes[:position], key.whole, *axes[position + 1 :])
    return Lookup(keyed, target), fold


def _replaced(numbers: tuple[int, ...], position: int, number: int) -> tuple[int, ...]:
    return (*numbers[:position], number, *numbers[position + 1 :])
