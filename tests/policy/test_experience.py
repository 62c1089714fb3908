"""What the router makes of a series of made-up times."""

import itertools
import math
import random

import pytest

from gpu_linalg import Policy
from gpu_linalg.policy._decision import decide
from gpu_linalg.policy._experience import Correction, Experience, kind_of
from tests.policy.examples import LARGE, READY, product
from tests.policy.made_up import flat_rates

PREDICTED = {"cpu": 0.02, "gpu": 0.01}
POLICY = Policy()


def after(*ratios):
    known = Experience()
    for ratio in ratios:
        known = known.after("gpu", PREDICTED, ratio * PREDICTED["gpu"])
    return known


def decisions(count, predicted, seconds):
    """Of a process whose call number n takes `seconds(n, route)`."""
    rates, known, made = flat_rates(gemm=(predicted["cpu"], predicted["gpu"])), Experience(), []
    for number in range(count):
        made.append(decision := decide(LARGE, POLICY, known.correction.applied_to(READY), rates))
        known = known.after(decision.route, predicted, seconds(number, decision.route))
    return made


def settled_routes(made):
    return [route for route, _ in itertools.groupby(each.route for each in made if each.reason != "trial")]


@pytest.mark.parametrize(
    ("ratios", "factor"),
    [
        ((3, 3, 3), 1),
        ((3.1, 2.9, 3, 3.2), 3),
        ((500, 0.3, 0.2, 0.4), 0.3),
        ((math.inf, 3, 3, 3), 3),
        ((math.inf, math.inf, 3, 3), 1),
        ((1.15,) * 4, 1),
        ((3, 0.3, 3, 0.3), 1),
        ((0,) * 4, 1),
        ((3,) * 4 + (1,) * 4, 1),
    ],
)
def test_a_factor_follows_times_that_keep_missing(ratios, factor):
    assert after(*ratios).correction == Correction(gpu=factor)


@pytest.mark.parametrize("outlier", [1e-3, 1e4, math.inf])
def test_one_outlier_changes_nothing(outlier):
    for place in range(8):
        assert after(*[1] * place, outlier, *[1] * (7 - place)) == after(*[1] * 8)


def test_a_card_that_is_wrongly_thought_slow_is_tried_and_kept():
    made = decisions(100, {"cpu": 0.01, "gpu": 0.02}, lambda _, route: {"cpu": 0.01, "gpu": 0.002}[route])
    assert settled_routes(made) == ["cpu", "gpu"]
    assert [each.route for each in made if each.reason == "trial"] == ["gpu"] * 4
    assert made[-1].gpu_seconds == pytest.approx(0.002)


def test_a_card_that_was_busy_for_a_while_is_taken_again():
    made = decisions(400, PREDICTED, lambda number, route: PREDICTED[route] * (5 if number < 4 else 1))
    assert settled_routes(made) == ["gpu", "cpu", "gpu"]


@pytest.mark.parametrize(("slower", "tried"), [(1.1, True), (7, True), (9, False)])
def test_trials_cost_little_where_the_predictions_are_right(slower, tried):
    times = {"cpu": 0.01, "gpu": 0.01 * slower}
    made = decisions(600, times, lambda _, route: times[route])
    assert settled_routes(made) == ["cpu"]
    assert any(each.reason == "trial" for each in made) == tried
    for count, total in enumerate(itertools.accumulate(times[each.route] for each in made), 1):
        assert total <= 1.12 * count * times["cpu"]


def test_noise_does_not_make_equal_routes_take_turns():
    noise = random.Random(0)
    made = decisions(1000, PREDICTED, lambda *_: 0.03 * noise.lognormvariate(0, 0.1))
    assert len(settled_routes(made)) <= 3


def test_only_like_calls_are_of_one_kind():
    def kind(work, **seconds):
        return kind_of(work, PREDICTED | seconds)

    work = product(600, 600, 600)
    assert kind(work) == kind(product(610, 600, 600))
    others = [product(1200, 600, 600), product(600, 600, 600, resident=True), work._replace(op="trsm")]
    assert len({kind(work), *map(kind, others), kind(work._replace(dtype="float32"))}) == 5
    untimed = [kind(work._replace(download_bytes=0)), kind(work._replace(later_passes=3)), kind(work, cpu=1e-5)]
    assert untimed == [None] * 3
