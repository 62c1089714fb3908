"""An Array as a Python object: printed, converted, copied, and handed to the operations and to other libraries."""

import copy
import pickle
import pickletools
import weakref

import numpy as np
import pytest

import gpu_linalg as gl
from gpu_linalg._memory import parallel
from tests.arrays.twins import assert_same, conversions, run_both
from tests.contract.test_dlpack import Foreign, on_one_device
from tests.robustness.helpers import whole
from tests.support.routes import THREE_SIMULATED, over_routes

ample = over_routes(lambda route: route.ordinals and not route.tight)


@pytest.mark.parametrize("shape", [(), (0,), (4,), (3, 2), (1500,), (400, 3), (2, 600)])
@pytest.mark.parametrize("dtype", [float, np.float32, bool])
def test_it_prints_as_an_ndarray(route, shape, dtype):
    values = np.asarray(whole(*shape) / 3).astype(dtype)
    with gl.asarray(values) as held:
        for ours, theirs in ((held.copy(), values), (held.T, values.T)):
            assert (str(ours), repr(ours), f"{ours}") == (str(theirs), repr(theirs), f"{theirs}")
    assert repr(held) == str(held) == f"Array(shape={shape}, dtype={values.dtype}, closed)"


@ample
@pytest.mark.parametrize(
    "look", [repr, lambda a: a[700, 1], lambda a: a[-1], lambda a: str(a[::-1].T), lambda a: bool(a[5:6, 0])]
)
def test_a_look_brings_few_rows_to_the_host(route, look):
    with gl.asarray(whole(2000, 3)) as x:
        doubled, before = x * 2, gl.diagnostics.summary().resident_bytes_out
        with gl.diagnostics.capture() as records:
            assert_same(look(doubled), look(whole(2000, 3) * 2))
        moved = gl.diagnostics.summary().resident_bytes_out - before + sum(record.bytes_out for record in records)
        assert 0 < moved <= 10 * 3 * 8


def test_one_value_is_a_number(route):
    with gl.asarray(2.5, copy=True) as number, gl.asarray(3) as count, gl.asarray([0.0]) as one:
        number += 1
        assert (float(number), int(number), complex(number), f"{number:.2f}", number[()]) == (3.5, 3, 3.5, "3.50", 3.5)
        assert (range(count), number * count, bool(one), bool(one + 1)) == (range(3), 10.5, False, True)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))])
@pytest.mark.parametrize("part", [lambda a: a, lambda a: a[2:, 1], lambda a: a.T])
def test_a_copy_is_an_array_of_its_own(route, duplicate, part):
    with gl.asarray(whole(9, 3)) as x, duplicate(part(x)) as other:
        other += 1
        assert type(other) is gl.Array
        assert_same([other, x], [part(whole(9, 3)) + 1, whole(9, 3)])


def test_a_thread_that_starts_late_keeps_no_temporary_alive(monkeypatch):
    late = []
    monkeypatch.setattr(parallel, "start_thread", lambda *arguments: late.append(arguments))
    with THREE_SIMULATED.active(), gl.asarray(whole(600)) as v:
        temporary = weakref.ref(v * 2)
        assert late
        assert temporary() is None


@pytest.mark.parametrize("kind", [gl.Array, gl.Resident])
def test_calling_the_class_names_the_function_that_makes_one(kind):
    with pytest.raises(TypeError, match=r"gl\.asarray"):
        kind(np.ones(3))


def test_a_pickle_holds_no_private_name():
    texts = [text for _, text, _ in pickletools.genops(pickle.dumps(gl.asarray([1.0]) + 1)) if isinstance(text, str)]
    assert [text for text in texts if "gpu_linalg" in text] == ["gpu_linalg"]


def test_a_plain_resident_is_an_operand_but_has_no_arithmetic_of_its_own(route):
    with gl.asarray(whole(9)) as v, gl.resident(whole(9)) as plain:
        assert_same([v * plain, plain - v, plain == v], [whole(9) ** 2, np.zeros(9), np.ones(9, bool)])
        with pytest.raises(TypeError):
            plain + 1


def test_an_operand_that_declines_ufuncs_has_its_turn():
    class Unit:
        __array_ufunc__ = None

        def __rmul__(self, other):
            return other

    v = gl.asarray([1.0])
    assert v * Unit() is v


@pytest.mark.parametrize(
    "code",
    [
        "gl.gram(X[:, 1:], w * w)",
        "gl.crossprod(X[5:], F[5:, :2], abs(F[5:, 0]))",
        "gl.matmul(X[::2].T, v[::2])",
        "gl.quadratic_diag(X[:, :3] * 2, np.tri(3)) + v",
        "gl.wls(X[:, :4], X[:, 4] + v, w)",
        "gl.wls(X[10:], v[10:], np.exp(v)[10:])",
        "nn.linear(X[:, ::2], np.ones((3, 2)), b[:2], 'relu').sum(axis=1) * w",
    ],
)
def test_the_operations_take_arrays_and_views(route, code):
    _, records = run_both(f"from gpu_linalg import nn; result = {code}")
    assert not conversions(records)


@pytest.mark.parametrize(
    "code",
    [
        "gl.wls(X, F[:, :2], w[:, None])",
        "gl.wls(X, counts, mask)",
        "gl.wls(X, host, w - 0.55, penalty=1.0)",
        "gl.wls(X.astype(np.float32), single, abs(single))",
        "gl.wls(X[:, [0, 1, 0]], v, w, dependent='zero')",
        "gl.wls(X * 1e200, v * 1e190, w)",
    ],
)
def test_wls_takes_arrays_on_each_of_its_ways(route, code):
    assert not conversions(run_both(f"result = {code}")[1])


def test_wls_refuses_an_array_that_is_not_finite(route):
    with gl.asarray(whole(50, 2)) as x, pytest.raises(ValueError, match="y must not contain"):
        gl.wls(x, x[:, 0] / 0)


@on_one_device
def test_dlpack_shares_a_result_and_its_views(route):
    values = whole(40, 3)
    with gl.asarray(values) as x:
        doubled = x * 2
        with gl.asarray(Foreign(doubled)) as shared, gl.asarray(Foreign(doubled[10:20])) as part:
            assert_same([shared + 1, part.sum(axis=0)], [values * 2 + 1, 2 * values[10:20].sum(axis=0)])
            del doubled
            others = [x * k for k in range(4)]
            assert_same([shared + 0, others[3]], [values * 2, values * 3])


@on_one_device
def test_a_write_reaches_exported_memory(route):
    with gl.asarray(whole(40), copy=True) as v, gl.asarray(Foreign(v)) as shared:
        v += 1
        assert_same([shared + 0, v], [whole(40) + 1] * 2)


def test_numpy_takes_it_through_dlpack():
    with gl.policy_context(mode="cpu"), gl.asarray(whole(9, 3)) as x:
        assert_same(np.from_dlpack((x + 1)[:, 1]), whole(9, 3)[:, 1] + 1)
