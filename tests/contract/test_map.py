"""Functions of each entry, and picking rows, on every route."""

import itertools
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.special

import gpu_linalg as gl
from gpu_linalg._backends.device import walks
from gpu_linalg._ops.map import Cast, elementwise, knows, taken, taken_columns
from gpu_linalg._run import entry
from tests.robustness.helpers import whole
from tests.support.checks import check_refused
from tests.support.entrywise import assert_same, every_route, real_source
from tests.support.routes import over_routes, recorded

pytestmark = pytest.mark.usefixtures("emulation", "one_limit")


def check(route, function, *operands, reason=None, ulps=0):
    values = [each.numpy() if isinstance(each, gl.Resident) else each for each in operands]
    result, record = recorded(elementwise, function, *operands)
    route.assert_took(record, "map", [reason] if reason else ())
    assert record.kernel == getattr(function, "__name__", "cast")
    assert_same(result, function(*values), ulps)
    return result


@every_route
@pytest.mark.parametrize("hold", [np.asarray, gl.resident, gl.asarray])
def test_broadcasting_in_any_layout(route, hold):
    x = whole(211, 7)
    for matrix in (x, np.asfortranarray(x), whole(422, 14)[::-2, ::2], np.broadcast_to(x[0], x.shape)):
        for other in (x, np.asfortranarray(x), whole(7), whole(211, 1), whole(2, 1, 1), 2.5):
            check(route, np.subtract, hold(matrix), other)
    check(route, np.multiply, hold(whole(211, 1)), whole(7))
    check(route, np.where, hold(x > 0), whole(211, 1), whole(7))
    check(route, np.clip, hold(x), -1, whole(7))
    check(route, np.add, hold(whole(2, 1, 2, 1, 2, 1, 2)), whole(3, 1, 2, 1, 3, 1))
    check(route, np.exp, hold(x), ulps=2)
    check(route, scipy.special.expit, hold(x), ulps=4)


@every_route
def test_views_of_an_array(route):
    x = gl.asarray(whole(211, 7))
    for index in (np.s_[:, 3], np.s_[5:200, ::-2], np.s_[:, None, 1:4]):
        assert type(check(route, np.negative, x._viewed(index))) is gl.Array
    check(route, np.add, x.T, whole(211))


@every_route
def test_promotion(route):
    arrays = [np.abs(whole(67)).astype(code) for code in "dfq?"]
    for x, y in itertools.product(arrays, [*arrays, 3, 0.1, True, np.float32(0.1), np.float64(0.1), [2] * 67]):
        check(route, np.add, gl.asarray(x), y)
        check(route, np.where, arrays[0] / 8, y, gl.asarray(x))
    check(route, np.equal, np.full(5, 0.1, np.float32), 0.1)
    check(route, np.greater, gl.asarray(np.arange(67, dtype=np.uint8)), -1)
    check(route, np.multiply, gl.asarray(np.arange(67, dtype=np.int32)), 0.5)
    check(route, np.logical_and, arrays[0] / 8, arrays[2])
    check(route, np.add, whole(67).astype(">f8"), 1)
    check(route, np.add, 1.5, 2)


@every_route
def test_large_integers_stay_exact(route):
    y = 2**60 + np.arange(67)
    check(route, np.add, gl.asarray(y), 1)
    check(route, np.add, gl.resident(y), 1, reason="unsupported_type")


@every_route
def test_other_types_and_functions_run_on_the_host(route):
    x = np.arange(1, 9)
    calls = [(np.add, x * 1j, 1), (np.exp, x.astype(np.float16)), (np.floor_divide, x, 3), (np.less, x, 2**70)]
    for function, *operands in [*calls, (scipy.special.j0, x), (Cast(np.int8), x), (np.add, x.astype(np.uint64), 1)]:
        check(route, function, *operands, reason="unsupported_type")
    check(route, np.exp, np.zeros((0, 3)), reason="empty")


@every_route
@pytest.mark.parametrize("rows", [30, 200_000])
def test_a_results_order_is_numpys(route, rows):
    rows = min(rows, 300) if route.ordinals else rows
    x, column_major = whole(rows, 3), np.asfortranarray(whole(rows, 3))
    for operands in itertools.product((x, column_major), (x, column_major, whole(3), whole(rows, 1))):
        assert check(route, np.add, *operands).strides == np.add(*operands).strides


@every_route
def test_out_may_be_larger_or_an_operand(route):
    x, out = whole(211), np.empty((3, 211))
    for _ in range(3):
        expected = x + x[::-1]
        assert elementwise(np.add, x, x[::-1], out=x) is x
        assert_same(x, expected)
        result, record = recorded(elementwise, Cast(np.float64), x, out=out)
        route.assert_took(record, "map")
        assert_same(result, np.tile(x, (3, 1)))


@pytest.mark.slow
@over_routes(lambda route: not route.tight)
def test_a_changing_scalar_is_replayed(route, monkeypatch):
    x = gl.asarray(whole(211))
    for _ in range(4):
        check(route, np.multiply, x, 0.5)
    monkeypatch.setattr(entry, "run", lambda *_, **__: pytest.fail("the call was bound again"))
    for factor in (1.5, -2.0, np.inf):
        with np.errstate(invalid="ignore"):
            check(route, np.multiply, x, factor)


@real_source
def test_an_array_that_takes_several_launches(route, monkeypatch):
    monkeypatch.setattr(walks, "MOST_ENTRIES", 100)
    check(route, np.subtract, whole(53, 9), whole(9))
    check(route, np.negative, whole(1237))


@every_route
@pytest.mark.parametrize("dtype", "df?")
def test_taking_rows_and_columns(route, dtype):
    x, rows, columns = whole(29, 5).astype(dtype), np.array([28, 0, 3, 3, 17] * 5), np.array([4, 0, 0])
    for values in (x, np.asfortranarray(x), x[:, 0]):
        held = gl.asarray(values)
        result, record = recorded(taken, held, rows)
        route.assert_took(record, "map", ["unsupported_type"] if len(route.ordinals) != 1 else ())
        assert record.kernel == "take"
        assert_same(result, values[rows])
    result, record = recorded(taken_columns, gl.asarray(x), columns)
    route.assert_took(record, "map")
    assert_same(result, x[:, columns])


@pytest.mark.slow
def test_a_large_result_is_written_in_place_on_the_host():
    x, out = whole(500_000, 4), np.empty((500_000, 4))
    calls = [(np.subtract, x, whole(4)), (np.where, x > 0, x, 0.0), (np.clip, x, -1, 1), (Cast(float), x[:, :1])]
    for function, *operands in calls:
        tracemalloc.start()
        with gl.policy_context(mode="cpu"):
            elementwise(function, *operands, out=out)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < out.nbytes * 0.6
        assert_same(out, np.broadcast_to(function(*operands), out.shape))
    with gl.policy_context(mode="cpu"):
        assert_same(taken(x, np.arange(500_000)[::-1]), x[::-1])
        assert_same(taken_columns(x, np.array([3, 1])), x[:, [3, 1]])


def test_numpys_errors():
    x = whole(4, 3)
    check_refused(ValueError, elementwise, np.add, x, whole(4), match=r"broadcast together with shapes \(4,3\) \(4,\)")
    check_refused(TypeError, elementwise, np.subtract, x > 0, x > 0, match="boolean subtract")
    check_refused(OverflowError, elementwise, np.add, x.astype(np.int8), 300, match="300")
    check_refused(TypeError, elementwise, np.exp, x, out=np.empty((4, 3), int), match="cannot hold")
    check_refused(TypeError, elementwise, np.modf, x, match="one result")
    check_refused(TypeError, elementwise, np.add, x, match="takes 2 operands")


@pytest.mark.slow
def test_functions_are_known_by_identity_and_without_importing_scipy():
    assert all(map(knows, (np.exp, np.true_divide, np.radians, np.where, scipy.special.digamma, Cast(float))))
    assert not any(map(knows, (np.gcd, np.sum, scipy.special.j0, scipy.special.expm1)))
    code = "import sys, gpu_linalg; sys.exit('scipy.special' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
