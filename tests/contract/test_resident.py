"""A Resident stands in for an array everywhere, is uploaded once, and guards what it borrows."""

import gc
import pickle
import weakref
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

import gpu_linalg as gl
from tests.support import oracle
from tests.support.checks import check, check_refused
from tests.support.layouts import LAYOUTS, c_order, f_order, read_only
from tests.support.memory import peak_of
from tests.support.routes import ONE_SIMULATED, THREE_SIMULATED, as_params, recorded
from tests.support.samples import as_type, normal, over_forms

pytestmark = pytest.mark.usefixtures("one_limit")


@over_forms()
def test_in_place_of_each_operand(route, form):
    for layout in (c_order, f_order):
        values = [layout(operand) for operand in form.operands()]
        for position, value in enumerate(values):
            with gl.resident(value) as held:
                operands = [*values[:position], held, *values[position + 1 :]]
                record = check(route, form.function, *operands, values=values)
            assert record.resident == tuple(operand is held for operand in operands)


@over_forms()
def test_in_place_of_all_operands(route, form):
    values = form.operands()
    with ExitStack() as stack:
        held = [stack.enter_context(gl.resident(value)) for value in values]
        check(route, form.function, *held, values=values)


@over_forms(lambda form: len(form.shapes[0]) == 2)
def test_transposed(route, form):
    first, *others = form.operands()
    with gl.resident(c_order(first.T)) as held:
        check(route, form.function, held.T, *others, values=[first, *others])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_of_any_layout(route, layout):
    x, weights = layout(normal(61, 7)), normal(61)
    with gl.resident(x) as held:
        check(route, gl.gram, held, weights, values=[x, weights])
        check(route, gl.matmul, held.T, held, values=[x.T, x])
        check(route, gl.matmul, held, held.T, values=[x, x.T])
        np.testing.assert_array_equal(held.numpy(), x)


@pytest.mark.parametrize("dtype", [bool, np.int32, np.float32, np.complex128])
def test_promotes_as_its_array_would(route, dtype):
    x = as_type(normal(31, 5), dtype)
    with gl.resident(x) as held:
        assert held.dtype == dtype
        check(route, gl.gram, held, values=[x])
        for other in (normal(5), as_type(normal(5), dtype)):
            check(route, gl.matmul, held, other, values=[x, other])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_with_no_entries(route, shape):
    with gl.resident(np.ones(shape)) as held:
        check(route, gl.gram, held, values=[np.ones(shape)])


def test_describes_itself_and_leaves_no_record(route):
    x = normal(600, 5)
    with gl.diagnostics.capture() as records, gl.resident(x) as held:
        assert isinstance(held, gl.Resident)
        assert (held.shape, held.dtype, held.ndim, held.nbytes) == (x.shape, x.dtype, 2, x.nbytes)
        assert set(held.devices) == set(route.ordinals)
        assert (held.T.shape, held.T.T.shape) == ((5, 600), (600, 5))
        np.testing.assert_array_equal(held.T.numpy(), x.T)
    assert records == []


def test_the_matmul_operator_from_both_sides(route):
    x, left, right = normal(31, 5), normal(4, 31), normal(5)
    with gl.resident(x) as held:
        for product, expected in [
            (lambda: held @ right, oracle.matmul(x, right)),
            (lambda: held @ right.tolist(), oracle.matmul(x, right)),
            (lambda: left @ held, oracle.matmul(left, x)),
            (lambda: left[0].tolist() @ held, oracle.matmul(left[0], x)),
            (lambda: held.T @ held, oracle.matmul(x.T, x)),
        ]:
            result, record = recorded(product)
            route.assert_took(record, expected.op)
            assert type(result) is np.ndarray
            oracle.assert_agrees(result, expected)


@pytest.mark.parametrize("layout", [c_order, f_order])
def test_only_vectors_move_and_rows_that_do_not_fit_are_streamed(route, layout):
    x, beta, weights, y = layout(normal(4001, 30)), normal(30), normal(4001), normal(4001, seed=1)
    tenth = {"memory_limit": x.nbytes // 10} if route.tight else {}
    with gl.policy_context(**tenth), gl.resident(x) as held:
        for function, operands, values in 2 * [
            (gl.matmul, [held, beta], [x, beta]),
            (gl.matmul, [held.T, y], [x.T, y]),
            (gl.matmul, [y, held], [y, x]),
            (gl.gram, [held, weights], [x, weights]),
            (gl.crossprod, [held, y, weights], [x, y, weights]),
        ]:
            record = check(route, function, *operands, values=values)
            vectors = sum(value.nbytes for value in values if value.ndim == 1)
            if route.tight:
                assert record.bytes_in > 0.8 * x.nbytes
                assert record.stripes > 1
            elif route.ordinals:
                assert sorted(record.devices) == list(route.ordinals)
                assert vectors <= record.bytes_in <= max(vectors, beta.nbytes * len(route.ordinals))


@pytest.mark.slow
@pytest.mark.parametrize("simulated", as_params([ONE_SIMULATED, THREE_SIMULATED]))
@pytest.mark.parametrize("release", ["close", "collect"])
def test_device_memory_is_one_copy_and_comes_back(simulated, release):
    x = normal(6000, 20)
    with simulated.active() as devices:
        held = gl.resident(x)
        assert all(device.allocated >= 0.9 * x.nbytes / len(devices) for device in devices)
        assert sum(device.allocated for device in devices) < 1.1 * x.nbytes
        if release == "close":
            held.close()
        else:
            del held
            gc.collect()
        gl.synchronize()
        assert sum(device.allocated for device in devices) == 0
        assert x.flags.writeable


def test_it_outlives_a_change_of_mode(route):
    x = normal(40, 5)
    with gl.resident(x) as early:
        with gl.policy_context(mode="cpu"):
            result, record = recorded(gl.gram, early)
            late = gl.resident(x)
        assert (record.route, record.reason, late.devices) == ("cpu", "mode_cpu", ())
        oracle.assert_agrees(result, oracle.gram(x))
        with late:
            check(route, gl.gram, late, values=[x])


def test_a_borrowed_array_is_read_only_until_its_last_handle_closes(route):
    x = normal(20, 3)
    with gl.resident(x) as second:
        with gl.resident(x) as first:
            view = first.numpy()
            assert np.shares_memory(view, x)
            assert not view.flags.writeable
        first.close()  # a second close must not count against the other handle
        assert not x.flags.writeable
        check(route, gl.gram, second, values=[x])
    assert x.flags.writeable


def test_the_old_flag_comes_back_also_after_an_error(route):
    for x, flag in [(normal(20, 3), True), (read_only(normal(20, 3)), False)]:
        with pytest.raises(ZeroDivisionError), gl.resident(x):
            raise ZeroDivisionError
        assert x.flags.writeable is flag


@pytest.mark.slow
@pytest.mark.parametrize(
    ("remake", "unlockable"),
    [
        pytest.param(lambda x: pickle.loads(pickle.dumps(x, protocol=4)), False, id="unpickled"),
        pytest.param(np.from_dlpack, False, id="from_dlpack"),
        pytest.param(np.lib.stride_tricks.as_strided, False, id="as_strided"),
        pytest.param(lambda x: pickle.loads(pickle.dumps(x, protocol=4))[1:], True, id="view of unpickled"),
        pytest.param(lambda x: np.ndarray(x.shape, x.dtype, bytearray(x.tobytes())), True, id="bytearray"),
    ],
)
def test_the_flag_comes_back_whatever_the_base(route, remake, unlockable):
    x = remake(normal(400, 5))
    flags, reference = x.flags.num, weakref.ref(x)
    with gl.resident(x) as held:
        assert not (unlockable and x.flags.writeable)
        check(route, gl.gram, held, values=[x])
    assert x.flags.num == flags
    del x
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("first_closed", [0, 1])
def test_a_view_and_its_base_both_get_their_flags_back(route, first_closed):
    base = normal(20, 3)
    view = base[:10]
    handles = [gl.resident(base), gl.resident(view)]
    handles[first_closed].close()
    assert (base.flags.writeable, view.flags.writeable) == (first_closed == 0, first_closed == 1)
    handles[1 - first_closed].close()
    assert (base.flags.writeable, view.flags.writeable) == (True, True)


def test_closing_does_not_go_through_the_other_loans():
    with gl.policy_context(mode="cpu"):
        handles = [gl.resident(np.zeros(2)) for _ in range(2000)]
    assert peak_of(handles.pop().close)[1] < 8 * len(handles)
    for handle in handles:
        handle.close()


def test_a_copy_is_a_snapshot(route):
    x = normal(20, 3)
    with gl.resident(x, copy=True) as held:
        x[...] = np.nan
        held.numpy()[...] = np.nan
        check(route, gl.gram, held, values=[normal(20, 3)])
        np.testing.assert_array_equal(held.numpy(), normal(20, 3))


@pytest.mark.parametrize(("given", "wanted"), [("f8", "f4"), ("f8", "f2"), ("f4", "f8"), ("i8", "f8"), ("f8", "c16")])
def test_dtype_converts_into_a_snapshot(route, given, wanted):
    x = as_type(normal(20, 3), np.dtype(given))
    values = x.astype(wanted)
    with gl.resident(x, dtype=wanted) as held:
        x[...] = 0
        assert held.dtype == wanted
        check(route, gl.gram, held, values=[values])


def test_its_own_dtype_still_borrows():
    x = normal(20, 3)
    with gl.resident(x, dtype=float) as held:
        assert np.shares_memory(held.numpy(), x)


def test_dtype_gives_up_digits_and_nothing_else():
    with gl.resident([np.inf, np.nan, 1e-30], dtype=np.float16) as held:
        np.testing.assert_array_equal(held.numpy(), [np.inf, np.nan, 0])
    for values in ([1.0, 70_000.0], [1, 70_000]):
        with pytest.raises(ValueError, match="too large for float16"):
            gl.resident(values, dtype=np.float16)
    for values, dtype in (([0.5], int), ([1j], float), ([0.5], str)):
        with pytest.raises(TypeError, match="cannot be made resident as"):
            gl.resident(values, dtype=dtype)


def test_converted_input_is_a_snapshot(route):
    frame = pd.DataFrame({"dose": normal(20), "treated": normal(20, seed=1) > 0})
    values = frame.to_numpy(dtype=np.float64)
    with gl.resident(frame) as held:
        frame.iloc[0, 0] = np.nan
        check(route, gl.gram, held, values=[values])


@over_forms()
def test_a_closed_handle_is_refused(route, form):
    values = form.operands()
    for position, value in enumerate(values):
        with gl.resident(value) as held:
            pass
        check_refused(ValueError, form.function, *values[:position], held, *values[position + 1 :], match="closed")
        with pytest.raises(ValueError, match="closed"):
            held.numpy()


def test_a_transpose_does_not_outlive_its_handle(route):
    with gl.resident(normal(20, 3)) as held:
        transpose = held.T
    check_refused(ValueError, gl.matmul, transpose, normal(20), match="closed")


def test_a_resident_factor_is_checked_like_any_other(route):
    for error, diagonal in [(np.linalg.LinAlgError, 0.0), (ValueError, np.nan)]:
        with gl.resident(np.diag([1.0, 2.0, diagonal])) as held:
            check_refused(error, gl.solve_triangular, held, normal(3))


def test_overwrite_b_spares_a_borrowed_array(route):
    a, b = np.triu(normal(5, 5)) + 4 * np.eye(5), f_order(normal(5, 8))
    with gl.resident(b) as held:
        check(route, gl.solve_triangular, a, held, values=[a, b], overwrite_b=True)
    np.testing.assert_array_equal(b, normal(5, 8))
