"""Routes that follow the card's rate for the type."""

from dataclasses import replace

import pytest

from gpu_linalg.policy import Policy
from gpu_linalg.policy._cards import arithmetic_of, float32_flops
from gpu_linalg.policy._cost import TypeCosts, predict
from gpu_linalg.policy._decision import decide
from gpu_linalg.policy._fitting import fit_rates
from gpu_linalg.policy._profile_file import default_rates, profile_text
from gpu_linalg.policy._profiles import rates_for
from tests.policy.examples import CONSUMER_CARD, DATA_CENTRE_CARD, LARGE, READY, product

RATES = default_rates()
TYPES = ("float64", "float32", "float16")


def routes(rates, shape=(4096, 4096, 4096), op="gemm", **fields):
    works = [product(*shape, op=op, dtype=dtype) for dtype in TYPES]
    return [decide(work, Policy(**fields), READY, rates).route for work in works]


def timings(rates, dtype):
    shapes = [(n, n, n) for n in (64, 512, 4096)] + [(m, 128, 32) for m in (10**3, 10**6)]
    works = [product(*shape, resident=held, dtype=dtype) for shape in shapes for held in (False, True)]
    return [(w, *timing) for w in works for timing in zip(("cpu", "gpu"), predict(w, rates, READY), strict=True)]


@pytest.mark.parametrize("op", ["gemm", "xtwx", "linear", "conv"])
def test_a_consumer_card_gets_the_lower_precisions_alone(op):
    assert routes(rates_for(Policy(), CONSUMER_CARD, 16), op=op) == ["cpu", "gpu", "gpu"]
    assert routes(rates_for(Policy(), DATA_CENTRE_CARD, 16), op=op) == ["gpu"] * 3


def test_so_does_one_whose_profile_has_no_factors(profile):
    text = profile_text(replace(rates_for(Policy(), CONSUMER_CARD, 16), types={}), {"float32_to_float64_ratio": 64})
    assert "factor" not in text
    assert routes(Policy.from_file(profile(text)).rates) == ["cpu", "gpu", "gpu"]


def test_numbers_are_blind_to_the_type():
    rates = rates_for(Policy(), CONSUMER_CARD, 16)
    assert routes(rates, gemm_min_flops=LARGE.flops) == ["gpu"] * 3
    assert routes(rates, gemm_min_flops=LARGE.flops + 1) == ["cpu"] * 3


def test_converting_float16_makes_the_cpu_lose_sooner():
    assert routes(RATES, (10**6, 64, 2)) == ["cpu", "cpu", "gpu"]


@pytest.mark.parametrize("threads", [1, 4, 64])
def test_a_large_conversion_is_shared_by_the_threads(threads):
    work, machine = product(10**8, 64, 2, dtype="float16"), READY._replace(cpu_threads=threads)
    free = replace(RATES, types={"float16": RATES.types["float16"]._replace(converted_byte=0)})
    alone = (work.operand_bytes + work.result_bytes) * RATES.types["float16"].converted_byte
    assert predict(work, RATES, machine)[0] - predict(work, free, machine)[0] == pytest.approx(
        alone / threads, rel=0.02
    )


def test_the_factors_leave_float64_alone():
    assert predict(LARGE, replace(RATES, types={}), READY) == predict(LARGE, RATES, READY)


def test_a_fit_recovers_a_types_costs_and_touches_nothing_else():
    prior = rates_for(Policy(), CONSUMER_CARD, 16)
    truth = TypeCosts(0.8, 2 * prior.types["float16"].gpu_flop_factor, 2e-10)
    fitted = fit_rates(timings(replace(prior, types={"float16": truth}), "float16"), prior, name="", cpu_threads=16)
    assert fitted.types["float16"] == pytest.approx(truth, rel=0.1, abs=0)
    assert (fitted.costs, fitted.types["float32"]) == (prior.costs, prior.types["float32"])


@pytest.mark.parametrize("flop", [0.0, 1e-18])
def test_a_factor_on_almost_nothing_stays_near_its_prior(flop):
    gemm = RATES.of("gemm")
    prior = replace(RATES, costs=(gemm._replace(gpu=gemm.gpu._replace(flop=flop, narrow_flop=0.0)),))
    slower = [(work, route, 2 * seconds) for work, route, seconds in timings(RATES, "float32")]
    assert 1 <= fit_rates(slower, prior, name="", cpu_threads=16).types["float32"].gpu_flop_factor <= 1.25


def test_calibrating_on_top_of_a_calibration_never_makes_float32_much_slower_than_float64():
    slower, rates = [(work, route, 3 * seconds) for work, route, seconds in timings(RATES, "float32")], RATES
    for _ in range(3):
        rates = fit_rates(slower, rates, name="", cpu_threads=16)
    assert rates.types["float32"].gpu_flop_factor == pytest.approx(1.25, rel=0.01)


@pytest.mark.parametrize(
    ("name", "capability", "multiprocessors", "clock_hz", "ratio", "teraflops"),
    [
        ("V100", (7, 0), 80, 1.53e9, 2, (7.8, 15.7, 125)),
        ("A100", (8, 0), 108, 1.41e9, 2, (19.5, 19.5, 312)),
        ("GeForce RTX 4090", (8, 9), 128, 2.52e9, 64, (1.3, 82.6, 165)),
        ("GeForce GTX 1080", (6, 1), 20, 1.73e9, 32, (0.28, 8.9, 8.9)),
        ("GeForce GTX 1660", (7, 5), 22, 1.785e9, 32, (0.157, 5.0, 5.0)),
    ],
)
def test_nominal_rates(name, capability, multiprocessors, clock_hz, ratio, teraflops):
    card = CONSUMER_CARD._replace(name=name, capability=capability, multiprocessors=multiprocessors, clock_hz=clock_hz)
    speeds = arithmetic_of(card._replace(float32_to_float64_ratio=ratio))
    assert [speeds[dtype].speed * float32_flops(card) / 1e12 for dtype in TYPES] == pytest.approx(teraflops, rel=0.02)
