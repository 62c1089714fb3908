"""Which calls the router learns from, and keeping what it learns.

There is no lock. Each change is one assignment, so at worst a thread or a signal handler loses another's timing.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from gpu_linalg._memory.fleet import Fleet
from gpu_linalg._plan.call import Call
from gpu_linalg.policy import Policy
from gpu_linalg.policy._experience import Correction, Experience


class Lesson(NamedTuple):
    """What a call's time is held against."""

    kind: Hashable
    predicted: Mapping[str, float]  # by route, uncorrected
    correction: Correction  # the one that its route was chosen with


def has_real_times(fleet: Fleet) -> bool:
    return not fleet.simulated


def may_change_route(call: Call, policy: Policy) -> bool:
    """An `Array` that went to a card would stay there, and a sparse matrix is another call on each route."""
    if policy.mode != "auto" or policy.deterministic or policy._limits[call.op].numeric:
        return False
    is_sparse = any(shown.layout == "sparse" for shown in call.shown)
    return not is_sparse and all(operand.keeper is None for operand in call.operands)


def lesson_of(kind: Hashable, predicted: Mapping[str, float], fleet: Fleet) -> Lesson:
    return Lesson(kind, predicted, fleet.experience.get(kind, Experience()).correction)


def learn(lesson: Lesson, route: str, seconds: float, fleet: Fleet) -> None:
    known = fleet.experience.get(lesson.kind, Experience()).after(route, lesson.predicted, seconds)
    fleet.experience[lesson.kind] = known
    if known.correction != lesson.correction:
        fleet.plans = {}  # rather than have every replay look at the corrections
