"""Which entry of the input each pair of a tap and an output reads, as strided views."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numpy.lib.stride_tricks import as_strided

from gpu_linalg._backends.host import team
from gpu_linalg._backends.host.layout import Array, ceil_div, spans
from gpu_linalg.nn._conv.window import Axis


class Run(NamedTuple):
    """Taps and outputs along one axis, every pair of which reads an entry of the input."""

    taps: slice
    outputs: slice


def view_of(x: Array, axes: Sequence[Axis], channels: int, box: Sequence[Run]) -> Array:
    """(group, channel, *taps, batch, *outputs), for a run along each axis."""
    between_images, between_channels, *steps = x.strides
    taps, outputs = ([part.stop - part.start for part in parts] for parts in zip(*box, strict=True))
    corner = [
        slice(run.taps.start * axis.dilation + run.outputs.start * axis.stride - axis.before, None)
        for run, axis in zip(box, axes, strict=True)
    ]
    # A step longer than its axis is never taken, and might overflow.
    strides = (
        between_channels * channels,
        between_channels,
        *[step * min(axis.dilation, axis.size) for step, axis in zip(steps, axes, strict=True)],
        between_images,
        *[step * min(axis.stride, axis.size) for step, axis in zip(steps, axes, strict=True)],
    )
    return as_strided(x[:, :, *corner], (x.shape[1] // channels, channels, *taps, len(x), *outputs), strides)


def matches(x: Array, patches: Array, axes: Sequence[Axis], *, distinct: bool = False) -> Iterator[tuple[Array, Array]]:
    """Views of `x` and the parts of `patches` that stand for them. With `distinct`, none holds an entry twice."""
    for box in itertools.product(*map(_distinct_runs if distinct else runs_of, axes)):
        team.checkpoint()
        part = patches[:, :, *[run.taps for run in box], :, *[run.outputs for run in box]]
        yield view_of(x, axes, patches.shape[1], box), part


@functools.lru_cache(maxsize=32)
def runs_of(axis: Axis) -> list[Run]:
    """The few rectangles that cover the pairs inside the input."""
    if not axis.is_padded:
        return [Run(slice(0, axis.taps), slice(0, axis.outputs))]
    tap_line, output_line = (axis.taps, axis.dilation), (axis.outputs, axis.stride)
    if axis.taps <= axis.outputs:
        return [Run(taps, outputs) for taps, outputs in _rectangles(axis, tap_line, output_line)]
    return [Run(taps, outputs) for outputs, taps in _rectangles(axis, output_line, tap_line)]


def _rectangles(axis: Axis, outer: tuple[int, int], inner: tuple[int, int]) -> Iterator[tuple[slice, slice]]:
    """Each line is a count and a step. Neighbours on the outer one that reach the same inner range share a box."""
    (outer_count, outer_step), (inner_count, inner_step) = outer, inner

    def reached(position: int) -> tuple[int, int]:
        start = position * outer_step - axis.before
        return max(-(start // inner_step), 0), min(ceil_div(axis.size - start, inner_step), inner_count)

    for (low, high), alike in itertools.groupby(range(outer_count), reached):
        positions = list(alike)
        if low < high:
            yield slice(positions[0], positions[-1] + 1), slice(low, high)


def _distinct_runs(axis: Axis) -> Iterator[Run]:
    """Taps that span less than a stride never meet, and nor do outputs that span less than a dilation."""
    for taps, outputs in runs_of(axis):
        most_taps, most_outputs = ceil_div(axis.stride, axis.dilation), ceil_div(axis.dilation, axis.stride)
        if (taps.stop - taps.start) * most_outputs <= (outputs.stop - outputs.start) * most_taps:
            yield from [Run(part, outputs) for part in _split(taps, most_taps)]
        else:
            yield from [Run(taps, part) for part in _split(outputs, most_outputs)]


def _split(whole: slice, most: int) -> list[slice]:
    return [slice(whole.start + part.start, whole.start + part.stop) for part in spans(whole.stop - whole.start, most)]
