"""Drawn shapes, strides, groups, types and epilogues, against the definitions."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpu_linalg import nn
from tests.nn import reference
from tests.nn.checks import assert_rounds, run_on
from tests.nn.reference import exact, wide
from tests.support.layouts import LAYOUTS, WRITEABLE_LAYOUTS

SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
pytestmark = pytest.mark.usefixtures("either_tiling")

DTYPES = [np.float64, np.float32, np.float16, np.complex128, np.int8, bool]
sizes = st.sampled_from([2, 3, 1, 5, 9, 17, 4, 0])
counts = st.sampled_from([2, 1, 3, 1, 2, 3, 2, 0])


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array.copy()


class Operands:
    """Draws the arrays of one call: mostly of one type, in any layout."""

    def __init__(self, data):
        self.draw = data.draw
        self.types = st.sampled_from([self.draw(st.sampled_from(DTYPES))] * 12 + DTYPES)
        self.drawn = []

    def array(self, *shape):
        values = exact(*shape, seed=len(self.drawn), dtype=self.draw(self.types))
        self.drawn.append(values.dtype)
        return self.draw(st.sampled_from([channels_last] * 6 + list(LAYOUTS)))(values) if shape else values

    def term(self, shape, vector):
        """A Python number, or an array that broadcasts to `shape`. A vector has the length `vector`, if given."""
        if self.draw(st.integers(0, 4)) == 0:
            return self.draw(st.sampled_from([0.5, -2, 0]))
        kept = shape[self.draw(st.integers(0, len(shape))) :]
        if vector is not None and (len(kept) == 1 or self.draw(st.booleans())):
            kept = (vector,)
        return self.array(*[self.draw(st.sampled_from([size, size, 1])) for size in kept])

    @property
    def dtype(self):
        return np.result_type(*[dtype if dtype.kind in "fc" else np.float64 for dtype in self.drawn])

    def epilogue(self, shape, names, clips=(None,), vector=None):
        terms = {name: self.term(shape, vector) for name in names if self.draw(st.booleans())}
        if self.dtype.kind == "f":
            terms["activation"] = self.draw(st.sampled_from(list(reference.ACTIVATIONS)))
            if clip := self.draw(st.sampled_from(clips)):
                terms["clip"] = clip
        return terms

    def check(self, route, op, function, args, options, expected):
        out = None
        if self.draw(st.booleans()):
            layout = self.draw(st.sampled_from([channels_last] * 4 + list(WRITEABLE_LAYOUTS)))
            out = layout(np.full(expected.shape, np.nan, self.dtype))
        before = [np.array(value) for value in args]
        result = run_on(route, op, function, *args, **options, out=out)
        assert out is None or result is out
        assert_rounds(result, expected, self.dtype, exactly=options.get("activation") in (None, "relu"))
        assert all(np.array_equal(*pair) for pair in zip(before, args, strict=True))


CLIPS = [None, None, (0, 1), (None, 0.25), (-1.5, None)]


@pytest.mark.slow
@SEEDED
@given(data=st.data(), rows=st.lists(sizes, max_size=3), k=sizes, n=sizes)
def test_linear(route, data, rows, k, n):
    operands = Operands(data)
    x, weight = operands.array(*rows, k), operands.array(k, n)
    options = operands.epilogue((*rows, n), ["bias", "scale"], CLIPS)
    expected = reference.finished(wide(x) @ wide(weight), **options)
    operands.check(route, "linear", nn.linear, (x, weight), options, expected)


@pytest.mark.slow
@SEEDED
@given(data=st.data(), rows=st.lists(sizes, max_size=2), k=sizes, n=sizes, shift=st.integers(-9, 9))
def test_gather_matmul(route, data, rows, k, n, shift):
    operands = Operands(data)
    a, values = operands.array(*rows, k), operands.array(41)
    down = np.array(data.draw(st.lists(st.integers(0, 20), min_size=k, max_size=k)), np.int8) + shift
    across = np.array(data.draw(st.lists(st.integers(0, 20), min_size=n, max_size=n)), np.int64) - shift
    options = operands.epilogue((*rows, n), ["bias", "scale"], CLIPS)
    expected = reference.finished(wide(a) @ wide(values)[down[:, None] + across], **options)
    operands.check(route, "gather_gemm", nn.gather_matmul, (a, values, down, across), options, expected)


@st.composite
def convolutions(draw):
    """The shapes of x and w, and the settings."""
    count, groups, channels, filters = draw(st.integers(1, 3)), draw(st.integers(1, 3)), draw(counts), draw(counts)
    axes, strides = [], st.integers(1, draw(st.sampled_from([4, 1, 4])))
    for _ in range(count):
        taps, stride, dilation = draw(st.integers(1, 6 - count)), draw(strides), draw(st.integers(1, 3))
        size, before = draw(st.integers(1, 12 // count)), draw(st.integers(0, 3))
        after = max(draw(st.integers(0, 3)), (taps - 1) * dilation + 1 - size - before)
        axes.append((size, taps, stride, dilation, (before, after)))
    size, taps, stride, dilation, padding = zip(*axes, strict=True)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    x_shape, w_shape = (draw(counts), groups * channels, *size), (groups * filters, channels, *taps)
    return x_shape, w_shape, options | {"flip": draw(st.booleans())}


def methods(data):
    """A way to compute a convolution, often in a workspace that takes many tiles."""
    algorithm = data.draw(st.sampled_from(["gather", "direct", "auto", "gather", "cudnn"]))
    return {"algorithm": algorithm, "workspace": data.draw(st.sampled_from([None, 3000, 20_000]))}


def result_shape(x_shape, w_shape, options):
    return reference.conv(np.zeros(x_shape), np.zeros(w_shape), **options).shape


@pytest.mark.slow
@SEEDED
@given(data=st.data(), case=convolutions())
def test_conv(route, data, case):
    (x_shape, w_shape, options), operands = case, Operands(data)
    x, w = operands.array(*x_shape), operands.array(*w_shape)
    product = reference.conv(x, w, **options)
    terms = operands.epilogue(product.shape, ["residual", "scale", "bias"], vector=len(w))
    if "residual" in terms and data.draw(st.booleans()):
        terms["residual_scale"] = -0.5
    along_filters = (..., *[None] * (x.ndim - 2))
    by_channel = {name: term[along_filters] for name, term in terms.items() if np.ndim(term) == 1}
    expected = reference.finished(product, **terms | by_channel)
    operands.check(route, "conv", nn.conv, (x, w), options | terms | methods(data), expected)


@pytest.mark.slow
@SEEDED
@given(data=st.data(), case=convolutions())
def test_conv_backward_data(route, data, case):
    (x_shape, w_shape, options), operands = case, Operands(data)
    args = operands.array(*result_shape(*case)), operands.array(*w_shape), x_shape
    expected = reference.conv_backward_data(*args, **options)
    operands.check(route, "conv_backward_data", nn.conv_backward_data, args, options | methods(data), expected)


@pytest.mark.slow
@SEEDED
@given(data=st.data(), case=convolutions())
def test_conv_backward_filter(route, data, case):
    (x_shape, w_shape, options), operands = case, Operands(data)
    args = operands.array(*x_shape), operands.array(*result_shape(*case)), w_shape
    expected = reference.conv_backward_filter(*args, **options)
    operands.check(route, "conv_backward_filter", nn.conv_backward_filter, args, options | methods(data), expected)


@pytest.mark.slow
@SEEDED
@given(case=convolutions())
def test_the_gradients_are_the_adjoints(route, case):
    x_shape, w_shape, options = case
    x, w = exact(*x_shape, seed=1), exact(*w_shape, seed=2)
    y = run_on(route, "conv", nn.conv, x, w, **options)
    dy = exact(*y.shape, seed=3)
    assert np.vdot(y, dy) == np.vdot(x, nn.conv_backward_data(dy, w, x_shape, **options))
    assert np.vdot(y, dy) == np.vdot(w, nn.conv_backward_filter(x, dy, w_shape, **options))
