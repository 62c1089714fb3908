"""The terms of a convolution's entries, for a spot check."""

import math
from collections.abc import Sequence

import numpy as np

from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.kernel import Random
from gpu_linalg.nn._conv.device.algorithms import Convolution
from gpu_linalg.nn._conv.window import Window
from gpu_linalg.nn._spot_check import Index, sample_is_right


def is_convolution(convolution: Convolution, arrays: Sequence[Array], result: Array, random: Random) -> bool:
    first, second = arrays[:2]
    window = convolution.window.of_batch(len(first))
    if convolution.flip:
        spatial = tuple(range(2, first.ndim))
        second, result = (
            (second, np.flip(result, spatial)) if convolution.result == "dw" else (np.flip(second, spatial), result)
        )
    factors, shape = {
        "y": (_forward_factors, (window.channels, *window.taps)),
        "dx": (_data_factors, (window.filters, *window.taps)),
        "dw": (_filter_factors, (window.batch, *window.outputs)),
    }[convolution.result]
    terms = np.indices(shape, sparse=True)

    def flat_factors(index: Index) -> tuple[Array, Array]:
        entries = [along.reshape(-1, *[1] * len(shape)) for along in index]
        left, right = np.broadcast_arrays(*factors(first, second, window, entries, terms))
        return left.reshape(len(left), -1), right.reshape(len(left), -1)

    return sample_is_right(flat_factors, math.prod(shape), convolution.epilogue, arrays, result, random)


def _forward_factors(
    x: Array, w: Array, window: Window, entries: Sequence[Array], terms: Sequence[Array]
) -> tuple[Array, Array]:
    (image, f, *outputs), (channel, *taps) = entries, terms
    return _read(x, window, image, f // window.filters * window.channels + channel, outputs, taps), w[f, *terms]


def _filter_factors(
    x: Array, dy: Array, window: Window, entries: Sequence[Array], terms: Sequence[Array]
) -> tuple[Array, Array]:
    (f, channel, *taps), (image, *outputs) = entries, terms
    channel = f // window.filters * window.channels + channel
    return _read(x, window, image, channel, outputs, taps), dy[image, f, *outputs]


def _data_factors(
    dy: Array, w: Array, window: Window, entries: Sequence[Array], terms: Sequence[Array]
) -> tuple[Array, Array]:
    (image, channel, *inputs), (f, *taps) = entries, terms
    f, read, outputs = channel // window.channels * window.filters + f, np.ones((), bool), []
    for axis, at, tap in zip(window.axes, inputs, taps, strict=True):
        output, remainder = np.divmod(at + axis.before - tap * axis.dilation, axis.stride)
        read = read & (remainder == 0) & (output >= 0) & (output < axis.outputs)
        outputs.append(output.clip(0, axis.outputs - 1))
    return np.where(read, dy[image, f, *outputs], 0), np.where(read, w[f, channel % window.channels, *taps], 0)


def _read(
    x: Array, window: Window, image: Array, channel: Array, outputs: Sequence[Array], taps: Sequence[Array]
) -> Array:
    inside, inputs = np.ones((), bool), []
    for axis, output, tap in zip(window.axes, outputs, taps, strict=True):
        at = output * axis.stride + tap * axis.dilation - axis.before
        inside = inside & (at >= 0) & (at < axis.size)
        inputs.append(at.clip(0, axis.size - 1))
    return np.where(inside, x[image, channel, *inputs], 0)
