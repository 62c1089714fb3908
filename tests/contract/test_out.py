"""`out` is overwritten and returned, whatever it held, however it lies and whatever it overlaps."""

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg import nn
from tests.support.checks import check, check_refused
from tests.support.layouts import WRITEABLE_LAYOUTS, c_order, f_order, read_only
from tests.support.oracle import expect
from tests.support.samples import cho_solve, definite, dominant, normal, over_forms_and_factors


def result_shape(form):
    return expect(form.function, *form.operands()).value.shape


@over_forms_and_factors
def test_in_every_layout_and_full_of_nan(route, form):
    shape = result_shape(form)
    for layout in WRITEABLE_LAYOUTS if shape else [c_order]:
        check(route, form.function, *form.operands(), out=layout(np.full(shape, np.nan)))


@over_forms_and_factors
def test_nothing_around_it_is_written(route, form):
    shape = result_shape(form)
    whole = np.full([size + 2 for size in shape] or [3], 7.0)
    inside = (slice(1, -1),) * len(shape) or (1, ...)
    check(route, form.function, *form.operands(), out=whole[inside])
    whole[inside] = 7.0
    assert (whole == 7.0).all()


@pytest.mark.parametrize("stack", [(), (3,)])
@pytest.mark.parametrize("rows", [300, 3000])
def test_nothing_around_a_reversed_one_is_written(monkeypatch, stack, rows):
    """NumPy on MKL would, so on any BLAS it must not be asked to."""
    matmul, x, v = np.matmul, np.ones((*stack, rows, 80)), np.ones(80)

    def forwards_only(*operands, out=None, **options):
        assert out is None or min(out.strides) >= 0
        return matmul(*operands, out=out, **options)

    monkeypatch.setattr(np, "matmul", forwards_only)
    calls = [(gl.matmul, x, v), (gl.matmul, v, x.mT)]
    for function, *operands in calls if stack else [*calls, (gl.crossprod, x.T, v), (nn.linear, v, x.T)]:
        whole = np.zeros((*stack, 3 * rows))
        with gl.policy_context(mode="cpu"):
            function(*operands, out=whole[..., rows : 2 * rows][..., ::-1])
        np.testing.assert_array_equal(whole, np.broadcast_to(np.repeat([0, 80, 0], rows), whole.shape))


@over_forms_and_factors
def test_of_another_type_it_gets_the_rounded_result(route, form):
    for dtype in (np.float32, np.complex128):
        check(route, form.function, *form.operands(), out=np.full(result_shape(form), np.nan, dtype))


@over_forms_and_factors
def test_an_unfit_one_is_refused_and_left_alone(route, form):
    shape = result_shape(form)
    unfit = [
        (ValueError, np.ones((1, *shape))),
        (ValueError, np.ones((*shape[:-1], 99))),
        (ValueError, read_only(np.ones(shape))),
        (TypeError, np.ones(shape, np.int64)),
        (TypeError, np.ones(shape).tolist()),
    ]
    for error, out in unfit:
        message = check_refused(error, form.function, *form.operands(), out=out)
        assert np.all(np.equal(out, 1))
        if np.shape(out) != shape:
            assert str(shape) in message
            assert str(out.shape) in message


def test_a_refused_call_leaves_it_alone(route):
    out = np.ones((3, 2))
    check_refused(ValueError, gl.matmul, normal(3, 4), normal(5, 2), out=out)
    assert (out == 1).all()


@pytest.mark.slow
def test_a_square_into_itself_in_several_stripes(route):
    a = normal(1000, 1000)
    record = check(route, gl.matmul, a, a, out=a)
    if route.tight or len(route.ordinals) > 1:
        assert record.stripes > 1


def filled(view, make):
    view[...] = make(*view.shape)
    return view


OVERLAPS = {
    "is-a": lambda m: (gl.matmul, [m[:48], normal(48, 48)], m[:48]),
    "is-b": lambda m: (gl.matmul, [normal(48, 48), m[:48]], m[:48]),
    "is-a-transposed": lambda m: (gl.matmul, [m[:48], normal(48, 48)], m[:48].T),
    "is-a-reversed": lambda m: (gl.matmul, [m, normal(48, 48)], m[::-1]),
    "a-row-after-a": lambda m: (gl.matmul, [m[:-1], normal(48, 48)], m[1:]),
    "a-row-before-a": lambda m: (gl.matmul, [m[1:], normal(48, 48)], m[:-1]),
    "is-the-vector": lambda m: (gl.matmul, [normal(48, 48), m[0]], m[0]),
    "a-column-of-a": lambda m: (gl.matmul, [m, normal(48)], m[:, 0]),
    "is-the-stack": lambda m: (gl.matmul, [m.reshape(8, 12, 48)[..., :12]] * 2, m.reshape(8, 12, 48)[..., :12]),
    "holds-the-broadcast": lambda m: (gl.matmul, [m.reshape(8, 12, 48), m[:48]], m.reshape(8, 12, 48)),
    "gram-last-rows-of-x": lambda m: (gl.gram, [m, normal(96)], m[48:]),
    "gram-holds-weights": lambda m: (gl.gram, [normal(96, 48), m[:, 0]], m[48:]),
    "crossprod-in-x": lambda m: (gl.crossprod, [m, normal(96, 48, seed=1)], m[48:]),
    "crossprod-in-y": lambda m: (gl.crossprod, [normal(96, 48, seed=1), m], m[:48]),
    "crossprod-in-weights": lambda m: (gl.crossprod, [normal(96, 48, seed=1), normal(96), m[:, 0]], m[48:, 0]),
    "solution-is-b": lambda m: (gl.solve_triangular, [dominant(96, 96), m], m),
    "solution-is-b-reversed": lambda m: (cho_solve, [dominant(96, 96), m], m[:, ::-1]),
    "solution-is-the-triangle": lambda m: (cho_solve, [filled(m[:48], dominant), normal(48, 48)], m[:48]),
    "factor-is-a": lambda m: (gl.cholesky, [filled(m[:48], definite)], m[:48]),
    "factor-a-row-after-a": lambda m: (gl.cholesky, [filled(m[:48], definite)], m[1:49]),
}


@pytest.mark.parametrize("overlap", OVERLAPS)
def test_overlapping_an_input_it_acts_as_if_separate(route, overlap):
    for layout in (c_order, f_order):
        function, operands, out = OVERLAPS[overlap](layout(normal(96, 48)))
        check(route, function, *operands, out=out)
