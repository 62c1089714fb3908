"""How much slower a rule's choice of route is than the better route."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpu_linalg import Policy
from gpu_linalg.policy._cost import Rates, predict
from gpu_linalg.policy._decision import decide
from gpu_linalg.policy._experience import LEAST_TIMED_SECONDS, Experience, kind_of
from gpu_linalg.policy._facts import Machine, Work

NOTICEABLE_SECONDS = 1e-3
BAD_SLOWDOWN = 1.5


class Timed(NamedTuple):
    """One call, timed on both routes."""

    label: str
    work: Work
    machine: Machine
    cpu: float
    gpu: float
    settled: str = ""  # the route that it took in the end, if it was really repeated under the estimate

    def slowdown(self, on_gpu: bool) -> float:
        return (self.gpu if on_gpu else self.cpu) / min(self.cpu, self.gpu)


Rule = Callable[[Timed], bool]  # whether a call goes to the GPU


class Score(NamedTuple):
    geometric_mean: float
    wrong: int
    misses: list[tuple[float, Timed]]  # of the calls that take over 1 ms as routed; the worst first
    bad_share: float  # of the calls over 1 ms: those beyond `BAD_SLOWDOWN`

    @property
    def worst(self) -> float:
        return self.misses[0][0] if self.misses else 1.0


def score(calls: Sequence[Timed], rule: Rule) -> Score:
    slowdowns = [(call.slowdown(rule(call)), call) for call in calls]
    wrong = [(ratio, call) for ratio, call in slowdowns if ratio > 1]
    misses = [(ratio, call) for ratio, call in wrong if max(call.cpu, call.gpu) > NOTICEABLE_SECONDS]
    mean = statistics.geometric_mean(ratio for ratio, _ in slowdowns)
    noticeable = sum((call.gpu if rule(call) else call.cpu) > NOTICEABLE_SECONDS for call in calls)
    bad_share = sum(ratio > BAD_SLOWDOWN for ratio, _ in misses) / max(noticeable, 1)
    return Score(mean, len(wrong), sorted(misses, key=lambda miss: -miss[0]), bad_share)


def automatic(rates: Rates) -> Rule:
    policy = Policy()
    return lambda call: decide(call.work, policy, call.machine, rates).route == "gpu"


def corrected(rates: Rates, repeats: int) -> Rule:
    """Where a loop of the call settles: as was seen, or else as it would if each call took its measured time."""
    policy = Policy()

    def route(call: Timed, machine: Machine) -> str:
        return decide(call.work, policy, machine, rates).route

    def rule(call: Timed) -> bool:
        if call.settled:
            return call.settled == "gpu"
        predicted = dict(zip(("cpu", "gpu"), predict(call.work, rates, call.machine), strict=True))
        known = Experience()
        for _ in range(repeats if kind_of(call.work, predicted) else 0):
            taken = route(call, known.correction.applied_to(call.machine))
            seconds = getattr(call, taken)
            if seconds < LEAST_TIMED_SECONDS and not known.correction.trial:
                break
            known = known.after(taken, predicted, seconds)
        return route(call, known.correction._replace(trial="").applied_to(call.machine)) == "gpu"

    return rule


def best_threshold(calls: Sequence[Timed]) -> float:
    """The least flops for the GPU that suits these very calls best, which flatters thresholds."""
    candidates = [math.inf, *sorted({call.work.flops for call in calls}, reverse=True)]
    return min(candidates, key=lambda least: sum(math.log(c.slowdown(c.work.flops >= least)) for c in calls))


def best_thresholds(calls: Sequence[Timed]) -> dict[str, float]:
    ops = dict.fromkeys(call.work.op for call in calls)
    return {op: best_threshold([call for call in calls if call.work.op == op]) for op in ops}
