"""What a process has learnt from timing one kind of call. Plain values and pure functions."""

import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from gpu_linalg.policy._facts import Machine, Work

BATCH = 4  # timings that are judged together
LEAST_TIMED_SECONDS = 5e-4  # a quicker call has little to gain, and would notice being timed
_LEAST_PREDICTED_SECONDS = 1e-4  # on the CPU; lower, since the prediction may be what is wrong
_TOLERANCE = 1.2  # a smaller miss is noise
_MOST_DOUBT = 8  # a route that is predicted to be slower by more than this is never tried
_TRIAL_SHARE = 0.1  # of the time that the calls have taken: the most that a trial may be predicted to lose
_FIRST_TRIAL_SECONDS = 0.05
_BACK_OFF = 8  # the next trial waits until the calls have taken this many times as long


class Correction(NamedTuple):
    cpu: float = 1.0
    gpu: float = 1.0
    trial: str = ""

    def applied_to(self, machine: Machine) -> Machine:
        return machine._replace(cpu_correction=self.cpu, gpu_correction=self.gpu, trial=self.trial)


class Experience(NamedTuple):
    correction: Correction = Correction()
    ratios: Mapping[str, tuple[float, ...]] = {"cpu": (), "gpu": ()}  # the unjudged times, over their predictions
    spent: float = 0.0  # by all the calls, as their corrected predictions have it, so that a stall adds nothing
    next_trial: float = _FIRST_TRIAL_SECONDS  # the least `spent` for one

    def after(self, route: str, predicted: Mapping[str, float], seconds: float) -> "Experience":
        """`predicted` is uncorrected. `seconds` is infinite for a call whose time says nothing of its route."""
        batch = (*self.ratios[route], seconds / predicted[route])
        if len(batch) < BATCH:
            return self._replace(ratios={**self.ratios, route: batch})
        other, trial = "cpu" if route == "gpu" else "gpu", self.correction.trial
        factors = {"cpu": self.correction.cpu, "gpu": self.correction.gpu}
        factors[route] = _revised(factors[route], batch)
        each = predicted[route] * factors[route]
        spent, next_trial = self.spent + BATCH * each, self.next_trial
        if trial == route:
            trial, next_trial = "", _BACK_OFF * spent
        elif spent >= next_trial and _is_worth_a_trial(predicted[other], factors[other], each, spent):
            trial = other
        correction = Correction(factors["cpu"], factors["gpu"], trial)
        return Experience(correction, {route: (), other: ()}, spent, next_trial)


def _revised(factor: float, batch: tuple[float, ...]) -> float:
    """The slowest call may have compiled a kernel or stalled. The rest must all miss, and on the same side."""
    least, middle, most, _ = sorted(batch)
    missed = least > factor * _TOLERANCE or most < factor / _TOLERANCE
    return float(f"{middle:.3g}") if missed and least > 0 and most < math.inf else factor


def _is_worth_a_trial(predicted: float, factor: float, rival: float, spent: float) -> bool:
    """Only a route that runs is timed, so one that is wrongly thought slow would stay so for good."""
    loss = BATCH * (predicted * factor - rival)
    return 0 <= loss <= _TRIAL_SHARE * spent and predicted * min(factor, 1) <= _MOST_DOUBT * rival


def kind_of(work: Work, predicted: Mapping[str, float]) -> Hashable:
    """Calls of one kind share their corrections. None for a call that is not timed.

    One whose result stays on the card returns before it is done, and a fit that is priced whole never runs as one call.
    """
    if (
        predicted["cpu"] < _LEAST_PREDICTED_SECONDS
        or not predicted["gpu"]
        or not work.download_bytes
        or work.later_passes
    ):
        return None
    sizes = work.flops, work.operand_bytes, work.upload_bytes, work.download_bytes, work.fetch_bytes
    return work.op, work.design, work.dtype, *[size.bit_length() for size in sizes]
