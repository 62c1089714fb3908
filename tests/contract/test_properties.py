"""Drawn shapes, strides, types, special values, memory limits and device counts, against the oracle."""

import dataclasses
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import gpu_linalg as gl
from tests.support.checks import check
from tests.support.layouts import LAYOUTS, WRITEABLE_LAYOUTS
from tests.support.oracle import expect
from tests.support.routes import LEAST_MEMORY, Route
from tests.support.samples import as_type, dominant, normal

# The route fixture may be shared by a test's examples: each leaves the devices as it found them.
SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

# Mostly what reaches a GPU: no empty axis, and a float64 result.
sizes = st.sampled_from([2, 3, 1, 5, 8, 9, 16, 17, 31, 33, 4, 7, 12, 0])
lengths = st.one_of(sizes, st.integers(34, 300))
dtypes = st.sampled_from([np.float64] * 12 + [np.float32, np.int64, np.int8, bool, np.complex128])
specials = st.lists(st.tuples(st.integers(0, 10**4), st.sampled_from([0.0, -0.0, np.nan, np.inf, -np.inf])), max_size=3)
batches = mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=3).map(lambda shapes: shapes.input_shapes)


@st.composite
def operands_of(draw, shapes, first=normal, spoil=True):
    types = [draw(dtypes) for _ in shapes]
    # Which of NaN and infinity a complex product gives depends on how it is multiplied out.
    spoil = spoil and np.complex128 not in types and draw(st.booleans())
    operands = []
    for position, (shape, dtype) in enumerate(zip(shapes, types, strict=True)):
        array = as_type((normal if position else first)(*shape, seed=position), dtype)
        if spoil and array.size and array.dtype.kind == "f":
            for index, value in draw(specials):
                array.flat[index % array.size] = value
        operands.append(draw(st.sampled_from(LAYOUTS))(array))
    return operands


@st.composite
def products(draw):
    m, k, n = draw(st.permutations([draw(lengths), draw(sizes), draw(sizes)]))
    a_batch, b_batch = draw(st.one_of(st.just(((), ())), batches))
    a_shape = draw(st.sampled_from([(*a_batch, m, k)] * 3 + [(k,)]))
    b_shape = draw(st.sampled_from([(*b_batch, k, n)] * 3 + [(k,)]))
    return gl.matmul, draw(operands_of([a_shape, b_shape])), {}


def weight_shapes(rows):
    return st.sampled_from([[(rows,)], [], [(rows, 1)]])


@st.composite
def grams(draw):
    rows = draw(lengths)
    return gl.gram, draw(operands_of([(rows, draw(sizes)), *draw(weight_shapes(rows))])), {}


@st.composite
def crossprods(draw):
    rows = draw(lengths)
    y_shape = draw(st.sampled_from([(rows, draw(sizes)), (rows,)]))
    return gl.crossprod, draw(operands_of([(rows, draw(sizes)), y_shape, *draw(weight_shapes(rows))])), {}


@st.composite
def solves(draw):
    n = draw(sizes)
    a_batch, b_batch = draw(st.one_of(st.just(((), ())), batches))
    b_shape = draw(st.sampled_from([(*b_batch, n, draw(lengths))] * 3 + [(n,)]))
    flags = dict.fromkeys(["lower", "unit_diagonal", "check_finite"], st.booleans())
    options = draw(st.fixed_dictionaries({"trans": st.sampled_from([0, 1, 2]), **flags}))
    a, b = draw(operands_of([(*a_batch, n, n), b_shape], first=dominant, spoil=False))
    if not options["check_finite"] and b.size and b.dtype.kind == "f" and a.dtype.kind == "f":
        b = b.copy(order="K")
        b.flat[draw(st.integers(0, b.size - 1))] = np.nan
    return gl.solve_triangular, [a, b], options


over_operations = pytest.mark.parametrize("calls", [products, grams, crossprods, solves])


def spare(expected):
    """Enough memory for what cannot be split, even once resident arrays have taken their three quarters."""
    return 4 * expected.indivisible_bytes


def run_drawn(route, data, function, values, options):
    """Makes any of the operands resident, and sends the result to any kind of `out`."""
    expected = expect(function, *values, **options)
    with route.limited(sum(value.nbytes for value in values), spare(expected)), ExitStack() as stack:
        operands = [
            stack.enter_context(gl.resident(value))
            if data.draw(st.integers(0, 3), label="resident if 3") == 3
            else value
            for value in values
        ]
        out = None
        if function is not gl.solve_triangular:
            like = np.asarray(expected.value)
            kind = data.draw(st.sampled_from(["none", "array", "resident"]), label="out")
            if kind == "array" and like.ndim:
                out = data.draw(st.sampled_from(WRITEABLE_LAYOUTS))(np.ones_like(like))
            elif kind == "resident":
                out = stack.enter_context(gl.empty(like.shape, like.dtype))
        check(route, function, *operands, values=values, out=out, **options)


@over_operations
@settings(SEEDED, max_examples=25)
@given(data=st.data())
def test_any_call_on_each_route(route, calls, data):
    run_drawn(route, data, *data.draw(calls()))


@pytest.mark.slow
@over_operations
@settings(SEEDED, max_examples=60)
@given(data=st.data())
def test_any_call_on_any_devices(calls, data):
    function, values, options = data.draw(calls())
    least = LEAST_MEMORY + spare(expect(function, *values, **options))
    # Twice the least, since the policy leaves a share of each device alone.
    memory = data.draw(st.lists(st.sampled_from([2, 3, 10, 1000]).map(least.__mul__), min_size=1, max_size=4))
    route = Route("drawn", tuple(range(len(memory))), simulated=True, memory=tuple(memory))
    route = dataclasses.replace(route, seed=data.draw(st.integers(0, 99)), tight=data.draw(st.booleans()))
    with route.active():
        run_drawn(route, data, function, values, options)
