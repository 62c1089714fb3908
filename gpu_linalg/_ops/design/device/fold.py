"""The launches of fold.cuh: sums of small arrays along some of their dimensions."""

import math
import struct
from typing import Any, NamedTuple

import numpy as np

from gpu_linalg._backends.device.own_kernel import Launch, OwnKernel, Program, only, remembered
from gpu_linalg._backends.device.walks import THREADS
from gpu_linalg._backends.host.layout import ceil_div
from gpu_linalg._ops.design.device.axes import FUNCTIONS, MODULE, padded

# As in fold.cuh.
_MOST_FOLDS, _MOST_DIMENSIONS = 32, 72
_DIMENSION, _FOLD = struct.Struct("3qI4x"), struct.Struct("3Q3I6H")
# Of a thread, unless a whole block shares the result.
_TERMS_EACH = 16


class Fold(NamedTuple):
    """Its arrays have one shape. `source * basis` is summed along the dimensions in which `target` has no stride."""

    source: Any
    basis: Any  # or None
    target: Any
    adds: bool
    of_sums: bool  # whether a -0 in the source is a cell that no row reached, which takes no part


class _Dimension(NamedTuple):
    source: int
    basis: int
    target: int
    size: int


@remembered
def _launches(program: Program, folds: tuple[Fold, ...]) -> list[Launch]:
    """No fold may touch another's target."""
    launches: list[Launch] = []
    dimensions: list[bytes] = []
    packed: list[bytes] = []
    blocks = 0

    def launch() -> Launch:
        arrays = padded(dimensions, _MOST_DIMENSIONS, _DIMENSION.size) + padded(packed, _MOST_FOLDS, _FOLD.size)
        return Launch((blocks, 1), arrays + struct.pack("i4x", len(packed)), only("fold"), function="fold")

    for fold in folds:
        kept, summed = _dimensions_of(fold)
        if len(packed) == _MOST_FOLDS or len(dimensions) + len(kept) + len(summed) > _MOST_DIMENSIONS:
            launches.append(launch())
            dimensions, packed, blocks = [], [], 0
        results, terms = (math.prod([each.size for each in some]) for some in (kept, summed))
        lanes = min(1 << ((terms - 1) // _TERMS_EACH).bit_length(), THREADS)
        addresses = fold.source.address, fold.basis.address if fold.basis else 0, fold.target.address
        counts = blocks, results, terms, len(dimensions), len(kept), len(summed), lanes
        packed.append(_FOLD.pack(*addresses, *counts, fold.adds, fold.of_sums))
        dimensions += [_DIMENSION.pack(*each) for each in (*kept, *summed)]
        blocks += ceil_div(results * lanes, THREADS)
    return [*launches, launch()]


def _dimensions_of(fold: Fold) -> tuple[list[_Dimension], list[_Dimension]]:
    """The kept and the summed ones, in the order of the source's memory, and as few as their strides allow."""
    source = fold.source
    basis_strides = fold.basis.strides if fold.basis else (0,) * source.ndim
    merged: list[_Dimension] = []
    for each in sorted(map(_Dimension, source.strides, basis_strides, fold.target.strides, source.shape)):
        if merged and each[:3] == tuple([stride * merged[-1].size for stride in merged[-1][:3]]):
            merged[-1] = merged[-1]._replace(size=merged[-1].size * each.size)
        elif each.size > 1:
            merged.append(each)
    return [each for each in merged if each.target], [each for each in merged if not each.target]


def _in_numpy(folds: tuple[Fold, ...]) -> None:
    for source, basis, target, adds, of_sums in folds:
        terms = (source if basis is None else source * basis) + 0.0
        if of_sums:
            terms = np.where((source == 0) & np.signbit(source), -0.0, terms)
        summed = tuple([axis for axis, stride in enumerate(target.strides) if not stride])
        kept = target[(*[slice(None) if stride else 0 for stride in target.strides], ...)]
        totals = np.sum(terms, summed, initial=-0.0)
        kept[...] = kept + totals if adds else totals


FOLD = OwnKernel(__package__, MODULE, _launches, _in_numpy, together=FUNCTIONS)
