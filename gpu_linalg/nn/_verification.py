"""Spot checks of a GPU's result. No random vector gets through an activation, so a sample is summed again."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gpu_linalg._backends.device.array import sum_type
from gpu_linalg._operands.protocol import Array
from gpu_linalg.nn._device.algorithms import Convolution
from gpu_linalg.nn._epilogue import Epilogue
from gpu_linalg.nn._window import Window

# About how many terms a check multiplies, and the fewest entries that it looks at.
_TERMS, _LEAST_ENTRIES = 1 << 21, 4
# No activation but `exp` is steeper.
_STEEPEST = 1.2

Index = tuple[Array, ...]
# The two factors of each term, in a row for each of these entries.
Factors = Callable[[Index], tuple[Array, Array]]


def linear_agrees(epilogue: Epilogue, arrays: Sequence[Array], result: Array, random: np.random.Generator) -> bool:
    x, weight = arrays[:2]

    def factors(index: Index) -> tuple[Array, Array]:
        return x[index[: x.ndim - 1]], weight.T[index[x.ndim - 1 :]]

    return _sample_agrees(factors, len(weight), epilogue, arrays, result, random)


def gather_agrees(epilogue: Epilogue, arrays: Sequence[Array], result: Array, random: np.random.Generator) -> bool:
    a, data, rows, columns = arrays[:4]

    def factors(index: Index) -> tuple[Array, Array]:
        return a[index[:-1]], data[columns[index[-1], None].astype(np.intp) + rows.astype(np.intp)]

    return _sample_agrees(factors, len(rows), epilogue, arrays, result, random)


def convolution_agrees(
    convolution: Convolution, arrays: Sequence[Array], result: Array, random: np.random.Generator
) -> bool:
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

    return _sample_agrees(flat_factors, math.prod(shape), convolution.epilogue, arrays, result, random)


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


def _sample_agrees(
    factors: Factors,
    depth: int,
    epilogue: Epilogue,
    arrays: Sequence[Array],
    result: Array,
    random: np.random.Generator,
) -> bool:
    """An entry whose bound is not finite, or that may have overflowed, proves nothing and passes."""
    count = min(result.size, max(_TERMS // depth, _LEAST_ENTRIES))
    index = np.unravel_index(random.choice(result.size, count, replace=False), result.shape) if result.ndim else ()
    left, right = factors(index)
    products = np.atleast_2d(np.multiply(left, right, dtype=np.float64))
    terms = {name: term[index].astype(np.float64) for name, term in epilogue.terms_of(arrays, result.shape).items()}
    working, stored = np.finfo(sum_type(result.dtype)), np.finfo(result.dtype)

    expected, size = products.sum(axis=1), np.abs(products).sum(axis=1) + depth * float(working.tiny)
    unsure = ~(4 * size < float(working.max))
    epilogue.apply(expected, terms)
    magnitudes = Epilogue(constants=tuple([(name, abs(value)) for name, value in epilogue.constants]))
    magnitudes.apply(size, {name: np.abs(term) for name, term in terms.items()})
    bound = 2 * (depth + 8) * float(working.eps) * size
    bound = np.expm1(bound) * np.abs(expected) if epilogue.activation == "exp" else _STEEPEST * bound
    bound += (16 * float(working.eps) + float(stored.eps)) * (np.abs(expected) + float(stored.tiny))
    unsure |= ~(4 * size < float(working.max)) | ~(np.abs(expected) + bound < float(stored.max))
    return bool(np.all((np.abs(result[index] - expected) <= bound) | unsure))
