"""Chooses a call's route. Real calls, `explain` and replays of a log all go through here."""

from gpu_linalg.policy._cost import Rates, predict
from gpu_linalg.policy._facts import Decision, Machine, Work
from gpu_linalg.policy._ops import CPU_OPS
from gpu_linalg.policy._profile_file import default_rates
from gpu_linalg.policy._settings import Policy

# Any other threshold was chosen for matrices, and would part an `Array` from its vectors.
_OF_ARRAYS_ALONE = ("map", "reduce")


def decide(work: Work, policy: Policy, machine: Machine, rates: Rates) -> Decision:
    """Where `work` is to run, and why. The same arguments always give the same answer."""
    if work.op in CPU_OPS:
        return Decision("cpu", "no_gpu_route", (), None, None)
    if work.empty or not work.supported:
        return Decision("cpu", "empty" if work.empty else "unsupported_type", policy._limits[work.op].named, None, None)
    cpu, gpu = predict(work, rates, machine)
    corrected = cpu * machine.cpu_correction, gpu * machine.gpu_correction
    return decide_by_times(work, policy, machine, corrected, rates.startup_seconds)


def decide_by_times(
    work: Work, policy: Policy, machine: Machine, predicted: tuple[float, float], startup_seconds: float
) -> Decision:
    """For a call that both routes can run. A log holds their predicted times, but not the rates behind them."""
    thresholds, numeric, min_flops, min_rows = policy._limits[work.op]
    cpu, gpu = predicted
    mode, state = policy.mode, machine.state

    if mode == "cpu":
        return Decision("cpu", "mode_cpu", thresholds, cpu, gpu)
    if mode == "gpu":
        wanted, reason = True, "mode_gpu"
    elif numeric and (not work.rows_on or work.op in _OF_ARRAYS_ALONE):
        wanted, reason = work.flops >= min_flops and work.rows >= min_rows, "above_threshold"
    elif work.rows_on == "cpu":
        return Decision("cpu", "with_its_rows", thresholds, cpu, gpu)
    elif work.rows_on == "gpu":
        wanted, reason = True, "with_its_rows"
    elif machine.trial == "cpu" and gpu < cpu:
        return Decision("cpu", "trial", thresholds, cpu, gpu)
    elif machine.trial == "gpu" and cpu <= gpu:
        wanted, reason = True, "trial"
    else:
        if policy.deterministic and state == "ready" and gpu < cpu:
            cpu, gpu = _times_if_declined_before_start(work, policy, machine) or (cpu, gpu)
        wanted, reason = gpu < cpu, "predicted_faster"
    if not wanted:
        return Decision("cpu", "below_threshold", thresholds, cpu, gpu)

    if state == "not_started":
        counts_startup = reason == "predicted_faster" and not policy.deterministic
        # Not their sum, which would start CUDA in the last steps of a fit that was too short for it.
        so_far, to_come = machine.forgone + (cpu - gpu), work.repeats * (machine.forgone_in_step + cpu - gpu)
        if counts_startup and max(so_far, to_come) <= startup_seconds:
            return Decision("cpu", "startup_cost", thresholds, cpu, gpu)
        return Decision("start", reason, thresholds, cpu, gpu)
    if state == "ready" and work.least_bytes <= machine.room:
        return Decision("gpu", reason, thresholds, cpu, gpu)
    obstacle = "does_not_fit" if state == "ready" else state
    return Decision("none" if mode == "gpu" else "cpu", obstacle, thresholds, cpu, gpu)


def _times_if_declined_before_start(work: Work, policy: Policy, machine: Machine) -> tuple[float, float] | None:
    """The times predicted before any card is known, if they keep this call on the CPU.

    A deterministic route must not depend on whether some earlier call happened to start CUDA.
    """
    cpu, gpu = predict(work, policy.rates or default_rates(), machine._replace(cards=0, cards_used=0, room=0))
    return (cpu, gpu) if cpu <= gpu else None
