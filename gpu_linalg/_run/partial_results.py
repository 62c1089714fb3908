"""Results that lack the axis that is shared out: each range of it gives a part, and the host combines them."""

from collections.abc import Sequence

import numpy as np

from gpu_linalg._backends.device.array import sum_type
from gpu_linalg._memory.layout import Span
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.call import Call


def targets_for(call: Call, axis: int, span: Span, targets: Sequence[Array]) -> Sequence[Array]:
    """Where a range's results go: into the call's own arrays, or into new ones for its parts."""
    geometry = call.geometry
    if span == (0, geometry.extents[axis]):
        return targets
    pairs = zip(geometry.results, targets, strict=True)
    return [target if axis in axes else np.empty_like(target, sum_type(target.dtype)) for axes, target in pairs]


def combine(call: Call, done: Sequence[tuple[Span, Sequence[Array]]], targets: Sequence[Array]) -> None:
    """In the order of the ranges, whichever finished first."""
    ordered = [own for _, own in sorted(done, key=lambda item: item[0])]
    for position, (result, target) in enumerate(zip(call.results, targets, strict=True)):
        if parts := [own[position] for own in ordered if own[position] is not target]:
            with np.errstate(all="ignore"):
                target[...] = result.combine(parts)
