from dataclasses import replace

import numpy as np
import pytest

from gpu_linalg.policy._cost import predict
from gpu_linalg.policy._fitting import fit_rates
from gpu_linalg.policy._profile_file import default_rates
from tests.policy.examples import LARGE, NOT_STARTED, READY, TINY, product

RATES = default_rates()


def times(work, rates=RATES, **machine):
    return np.array(predict(work, rates, READY._replace(**machine)))


def test_only_large_calls_gain_from_threads():
    assert times(LARGE, cpu_threads=2)[0] == pytest.approx(8 * times(LARGE)[0], rel=0.05)
    assert times(TINY, cpu_threads=2) == pytest.approx(times(TINY), rel=0.01)


def test_only_large_calls_gain_from_cards():
    assert times(LARGE)[1] / 4 < times(LARGE._replace(shared_bytes=0), cards=4)[1] < times(LARGE)[1]
    assert times(LARGE, cards=4)[1] > times(LARGE._replace(shared_bytes=0), cards=4)[1]
    assert times(TINY, cards=4)[1] == times(TINY)[1]
    assert predict(LARGE, RATES, NOT_STARTED) == predict(LARGE, RATES, READY)


def test_narrow_shapes_stacks_and_fetches_cost_more():
    assert all(times(LARGE._replace(narrowest=4)) > times(LARGE))
    assert all(times(LARGE._replace(batch=1000)) > times(LARGE))
    extra = times(LARGE._replace(fetch_bytes=10**9)) - times(LARGE)
    assert extra == pytest.approx([1e9 * RATES.of("gemm").gpu.download_byte, 0], rel=0.02)


def test_an_operation_without_rates_is_costed_as_a_product():
    assert all(times(LARGE._replace(op="later")) == times(LARGE))


def test_restating_rates_for_other_threads_keeps_the_predictions():
    assert times(LARGE, RATES.on_threads(3), cpu_threads=6) == pytest.approx(times(LARGE, cpu_threads=6))


def random_work(rng):
    m, k, n = (int(size) for size in 2 ** rng.uniform([2, 2, 2], [18, 12, 12]))
    if rng.random() < 0.2:
        return product(m % 60 + 2, k % 60 + 2, n % 60 + 2, batch=int(2 ** rng.uniform(3, 16)))
    return product(m, k, n, resident=rng.random() < 0.4)


@pytest.mark.parametrize("arithmetic_slowdown", [1, 100])
@pytest.mark.parametrize("seed", range(4))
def test_a_fit_recovers_a_machine_from_noisy_timings(seed, arithmetic_slowdown):
    rng = np.random.default_rng(seed)
    gemm = RATES.of("gemm")
    cpu, gpu = (costs._make(costs * 4 ** rng.uniform(-1, 1, len(costs))) for costs in (gemm.cpu, gemm.gpu))
    gpu = gpu._replace(flop=gpu.flop * arithmetic_slowdown)
    truth = replace(RATES, cpu_threads=8, costs=(gemm._replace(cpu=cpu, gpu=gpu),))
    squares = [product(n, n, n, resident=resident) for n in (16, 256, 4096) for resident in (False, True)]
    samples = [
        (work, route, seconds * rng.lognormal(0, 0.05))
        for work in squares + [random_work(rng) for _ in range(30)]
        for route, seconds in zip(("cpu", "gpu"), times(work, truth, cpu_threads=8), strict=True)
    ]
    fitted = fit_rates(samples, RATES, name="fitted", cpu_threads=8)

    def typical_error(rates):
        ratios = [times(work, rates, cpu_threads=8) / times(work, truth, cpu_threads=8) for work in unseen]
        return np.abs(np.log(ratios)).mean(axis=0)

    unseen = [random_work(rng) for _ in range(200)]
    assert all(typical_error(fitted) < 0.1)
    assert all(typical_error(fitted) < typical_error(RATES) / 2)
    assert fitted.of("gemm").cpu.call == pytest.approx(cpu.call, rel=0.5)
    assert fitted.of("gemm").gpu.call == pytest.approx(gpu.call, rel=0.1)
    if arithmetic_slowdown > 1:
        assert fitted.device_flops == pytest.approx(truth.device_flops, rel=0.15)
    assert min(fitted.of("gemm").cpu + fitted.of("gemm").gpu) >= 0


def test_what_the_timings_do_not_show_stays_as_it_was():
    fitted = fit_rates([(TINY, "gpu", 3e-4)], RATES, name="fitted", cpu_threads=16, startup_seconds=2.0)
    assert times(TINY, fitted)[1] == pytest.approx(3e-4, rel=0.01)
    assert times(LARGE, fitted) == pytest.approx(times(LARGE), rel=0.05)
    assert fitted.of("trsm") == RATES.of("trsm")
    assert (fitted.name, fitted.startup_seconds) == ("fitted", 2.0)


@pytest.mark.parametrize("route", ["cpu", "gpu"])
@pytest.mark.parametrize("op", [costs.op for costs in RATES.costs])
def test_slow_tiny_calls_say_little_about_large_ones(op, route):
    def predicted(work, rates):
        return times(work._replace(op=op), rates)[int(route == "gpu")]

    tiny = [(product(4, 4, 4), 1.0), (product(4, 4, 4)._replace(batch=3), 2.0), (product(12, 12, 12), 2.0)]
    samples = [(work._replace(op=op), route, slowdown * predicted(work, RATES)) for work, slowdown in tiny]
    fitted = fit_rates(samples, RATES, name="fitted", cpu_threads=16)
    for large in (LARGE, LARGE._replace(batch=10_000)):
        assert predicted(large, fitted) < 3 * predicted(large, RATES)


@pytest.mark.parametrize(("route", "seconds"), [("mixed", 1.0), ("cpu", 0.0), ("gpu", float("nan"))])
def test_a_bad_sample_is_refused(route, seconds):
    with pytest.raises(ValueError, match="a sample needs"):
        fit_rates([(TINY, route, seconds)], RATES, name="fitted", cpu_threads=1)
