"""Telling the router how long its calls took."""

import weakref

from gpu_linalg._plan.lessons import learn
from gpu_linalg._plan.plan import Plan
from gpu_linalg._plan.router import Routing
from gpu_linalg.diagnostics._emit import Emitter
from gpu_linalg.policy._experience import LEAST_TIMED_SECONDS


def note_time(routing: Routing, seconds: float) -> None:
    """`seconds` is infinite if the call did other work than was predicted."""
    if routing.lesson is not None:
        learn(routing.lesson, routing.decision.route, seconds, routing.fleet)


def emitter_for_replays(plan: Plan, emitter: Emitter) -> Emitter:
    return emitter if plan.routing.lesson is None else _TimingEmitter(plan, emitter)


class _TimingEmitter(Emitter):
    """Through this the entry times a replay without a step more for any other. It stands down once one is quick."""

    __slots__ = ("_plain", "_plan", "_routing")

    def __init__(self, plan: Plan, plain: Emitter) -> None:
        super().__init__(plain.record, plan.policy.log)
        self._plan, self._routing, self._plain = weakref.ref(plan), plan.routing, plain

    def emit(self, elapsed: float) -> None:
        super().emit(elapsed)
        note_time(self._routing, elapsed)
        if elapsed < LEAST_TIMED_SECONDS and not self._routing.machine.trial and (plan := self._plan()) and plan.replay:
            plan.replay = plan.replay[0], self._plain
