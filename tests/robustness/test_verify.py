"""Spot checks catch a device that computes wrongly, and never accuse a sound one."""

import json
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import gpu_linalg as gl
from gpu_linalg._backends.simulated.device import SimulatedStream
from gpu_linalg._memory.gpu import Gpu
from tests.robustness.cases import STYLES, cases, name_of
from tests.robustness.helpers import checked_gram, gpu_if_possible, values_of, warned
from tests.support.routes import over_routes, recorded
from tests.support.samples import FORMS, normal

DAMAGE = {"slight": lambda value: value + 1e-5, "nan": lambda value: np.nan, "inf": lambda value: np.inf}


@pytest.fixture
def corrupt(monkeypatch):
    """Makes a device damage one entry of every result that it sends back."""
    download = SimulatedStream.download

    def install(device, damage):
        def damaged(stream, target, address):
            download(stream, target, address)
            is_result = target.base is not None  # part of a pinned buffer, unlike a factorisation's status
            if is_result and stream._scheduler is device._simulator.scheduler:
                stream.submit(lambda: target.put(len(target) // 2, damage(target[len(target) // 2])))

        monkeypatch.setattr(SimulatedStream, "download", damaged)

    return install


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("case", cases(rows=96), ids=name_of)
def test_a_wrong_result_is_computed_again_and_its_device_set_aside(case, damage, corrupt):
    for style in filter(lambda style: style.suits(case), STYLES):
        with gl.testing.simulated_devices(2) as devices, warned() as messages, ExitStack() as stack:
            stack.enter_context(gl.policy_context(mode="gpu", verify=1))
            corrupt(devices[0], DAMAGE[damage])
            operands, options = style.arguments(case, stack)
            result, record = recorded(case.function, *operands, **options)
            np.testing.assert_array_equal(values_of(result), case.expected)
            assert (record.route, record.reason) == ("mixed", "verification_failed")
            assert 0 not in record.devices
            assert checked_gram(100, 4).devices == (1,)
        assert len(messages) == 1


def test_a_mismatch_is_logged(corrupt, tmp_path):
    log = tmp_path / "calls.jsonl"
    with gl.testing.simulated_devices() as (device,), gpu_if_possible(verify=1, log=str(log)):
        corrupt(device, DAMAGE["slight"])
        with pytest.warns(RuntimeWarning, match="verification"):
            checked_gram(100, 4)
        checked_gram(100, 4)
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(line["kind"], line.get("reason")) for line in lines] == [
        ("device_lost", None),
        ("call", "verification_failed"),
        ("call", "device_failed"),
    ]


def test_only_the_given_share_is_checked_and_no_global_generator_is_drawn_from():
    x = normal(20, 3)
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    with gl.testing.simulated_devices(), gl.policy_context(mode="gpu", verify=0.5), gl.zeros((3, 3)) as out:
        # A result comes down to be checked, and stays on the device otherwise.
        checked = sum(recorded(gl.gram, x, out=out)[1].bytes_out > 0 for _ in range(200))
    assert 50 < checked < 150  # seven standard deviations
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_chance_does_not_shape_a_deterministic_call():
    x, b = normal(9000, 8), normal(8, 8)
    policy = gl.policy_context(mode="gpu", verify=0.5, deterministic=True)
    with gl.testing.simulated_devices(), policy, gl.zeros(x.shape) as out:
        assert len({recorded(gl.matmul, x, b, out=out)[1].stripes for _ in range(20)}) == 1


EXPONENTS = st.sampled_from([0, 0, 0, -1074, -1040, -1000, -530, -300, 300, 510, 1000, 1021])
SPECIALS = st.lists(st.sampled_from([np.nan, np.inf, -np.inf, 1.7e308, -1.7e308, 5e-324]), max_size=2)


def awkward(values, data, generator):
    """Scaled as a whole and along one axis, to both ends of the range, and with a few special entries."""
    spread = data.draw(st.sampled_from([0, 0, 30, 500, 1000]))
    along = [1] * values.ndim
    axis = data.draw(st.integers(0, values.ndim - 1))
    along[axis] = values.shape[axis]
    with np.errstate(all="ignore"):
        values = np.ldexp(values, data.draw(EXPONENTS) + generator.integers(-spread, spread + 1, along))
    if data.draw(st.integers(0, 3)) == 0:
        for special in data.draw(SPECIALS):
            values.flat[generator.integers(values.size)] = special
    return values


@pytest.mark.slow
@over_routes(lambda route: len(route.ordinals) == 1 and not route.tight)
@settings(max_examples=600, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(form=st.sampled_from(FORMS), seed=st.integers(0, 2**32), data=st.data())
def test_no_false_alarm_on_awkward_data(route, form, seed, data):
    generator = np.random.default_rng(seed)
    operands = [awkward(generator.standard_normal(shape), data, generator) for shape in form.shapes]
    options = {}
    if form.function is gl.solve_triangular:
        diagonal = np.einsum("...ii->...i", operands[0])
        diagonal[diagonal == 0] = 5e-324
        options = {name: data.draw(st.booleans()) for name in ("lower", "unit_diagonal")}
        options |= {"trans": data.draw(st.integers(0, 1)), "check_finite": False}
    assert_no_alarm(route, form.function, *operands, **options)


def assert_no_alarm(route, function, *operands, **options):
    """An alarm is caught here, so that it does not set a real card aside for the tests that follow."""
    with gl.policy_context(verify=1), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Gpu, "set_aside", lambda gpu, cause: None)
        record = recorded(function, *operands, **options)[1]
    assert (record.route, record.faults) == ("gpu", ())


@over_routes(lambda route: len(route.ordinals) == 1 and not route.tight)
@pytest.mark.parametrize("size", [40, 300, 1200])
def test_no_false_alarm_on_an_ill_conditioned_triangle(route, size):
    for columns in (1, 70):
        assert_no_alarm(route, gl.solve_triangular, normal(size, size), normal(size, columns))


@over_routes(lambda route: len(route.ordinals) == 1 and not route.tight)
def test_no_false_alarm_when_only_one_order_of_multiplying_overflows(route):
    large, small, weights = np.full((9, 2), 1e200), np.full((9, 3), 1e-200), np.full(9, 1e200)
    assert_no_alarm(route, gl.crossprod, large, small, weights)
    assert_no_alarm(route, gl.crossprod, small, large, weights)


@over_routes(lambda route: len(route.ordinals) == 1 and not route.tight)
@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e300])
@pytest.mark.parametrize("size", [3, 40, 300])
def test_no_false_alarm_on_an_ill_conditioned_factorisation(route, size, scale):
    rotation = np.linalg.qr(normal(size, size))[0]
    a = rotation * np.logspace(0, -11, size) @ rotation.T * scale
    for lower in (False, True):
        assert_no_alarm(route, gl.cholesky, a, lower)
        assert_no_alarm(route, gl.cho_solve, gl.cho_factor(a, lower), normal(size, 5))
