"""A large reduction on the CPU. The pieces depend on the array alone, so the threads cannot change a bit."""

import numpy as np

from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.layout import spans
from gpu_linalg._operands.protocol import Array
from gpu_linalg._ops.reduce.reduction import Reduction

PIECE_ENTRIES = 1 << 18
# With pieces this thick, their partial results are a small fraction of the array.
_THINNEST = 64
_LONG_AXIS = 16 * _THINNEST


def reduce(reduction: Reduction, x: Array, out: Array) -> None:
    axis = max(range(x.ndim), key=lambda axis: (min(x.shape[axis], _LONG_AXIS), abs(x.strides[axis])))
    step = max(PIECE_ENTRIES * x.shape[axis] // x.size, _THINNEST)
    parts = [(*[slice(None)] * axis, span) for span in spans(x.shape[axis], step)]
    target = reduction.with_all_axes(out)
    partials = np.empty((len(parts), *target.shape), reduction.working) if axis in reduction.axes else None

    def task(index: int) -> None:
        place = target[parts[index]] if partials is None else partials[index]
        place[...] = reduction.partial(x[parts[index]])

    team.run(task, len(parts), team.threads_for(x.size * team.ENTRY_COST))
    if partials is not None:
        target[...] = reduction.joined(partials)
