"""Searches for the thresholds under which a logged workload replays fastest."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gpu_linalg.diagnostics._replay import Outcome, Replay
from gpu_linalg.diagnostics._workload import Workload
from gpu_linalg.policy._ops import OPS
from gpu_linalg.policy._settings import Policy

Thresholds = dict[str, float | str]

# A number fits this log alone, while "auto" also adapts to other calls. So each must save this share of the time.
_PRICE_OF_A_NUMBER = 0.01
_ROUNDS = 3
# A smaller saving is within the noise of the timings.
_LEAST_SHARE, _LEAST_SECONDS = 0.05, 0.001
LEAST_SAVING = f"{_LEAST_SHARE:.0%} of the logged time, and {_LEAST_SECONDS * 1000:g} ms"


class Proposal(NamedTuple):
    """A policy, how the log would have run under it, and the variables that set it."""

    policy: Policy
    outcome: Outcome
    variables: dict[str, str]
    helps: bool


def proposal_of(policy: Policy, replay: Replay) -> Proposal:
    outcome, logged = replay.outcome(policy), replay.workload.elapsed
    settings = _settings_for(policy, replay.workload)
    variables = {f"GPU_LINALG_{field.upper()}": _spelt(value) for field, value in settings.items()}
    return Proposal(policy, outcome, variables, logged - outcome.elapsed >= max(_LEAST_SHARE * logged, _LEAST_SECONDS))


def best_proposal(replay: Replay) -> Proposal | None:
    """The change of settings that saves most, if any is worth making."""
    cuts = _cuts(replay)
    policy = _best_policy(replay, cuts)
    if _is_beyond_thresholds(replay.workload):
        policy = min(policy, Policy(mode="cpu"), key=replay.elapsed)
    best = proposal_of(policy, replay)
    if best.helps and not best.variables:
        # The logged settings should have routed better than they did, so only numbers can be relied on.
        best = proposal_of(_policy(replay.workload, _of_flops(cuts)), replay)
    return best if best.helps and best.variables else None


def _is_beyond_thresholds(workload: Workload) -> bool:
    """Whether the GPU had work that only the mode takes away: an `Array`'s steps, or uploads for its calls."""
    followed_rows = any(size.work.rows_on == "gpu" for size in workload.sizes)
    return followed_rows or (workload.uploading > 0 and any(item.on_gpu for item in workload.items))


def _spelt(value: float | str) -> str:
    if isinstance(value, str):
        return value
    short = f"{value:g}".replace("e+0", "e").replace("e+", "e")
    return short if float(short) == value else f"{value:.0f}"


def _round_between(low: int, high: int) -> float:
    """A number with few digits, above `low` and at most `high`."""
    middle = math.sqrt(low * high) if low else 0.75 * high
    rounded = (float(f"{middle:.{digits}e}") for digits in range(17))
    return next((float(math.ceil(value)) for value in rounded if low < math.ceil(value) <= high), float(high))


def _best_cut(gains: Mapping[int, float]) -> float:
    """The threshold above which the gains add up to the most; infinite if the GPU never gains."""
    descending = sorted(gains, reverse=True)
    best, best_total, total = math.inf, 0.0, 0.0
    for value, below in zip(descending, [*descending[1:], 0], strict=True):
        total += gains[value]
        if total > best_total:
            best, best_total = _round_between(below, value), total
    return best


def _cuts(replay: Replay) -> dict[str, float]:
    """The best number for each threshold that applies to the log, taken alone."""
    gains: defaultdict[str, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
    for size, gain in zip(replay.workload.sizes, replay.gains().tolist(), strict=True):
        if size.work.rows_on:  # the log cannot price moving some of an `Array`'s calls away from the others
            continue
        gains[f"{size.work.op}_min_flops"][size.work.flops] += gain
        if min_rows := OPS[size.work.op].min_rows:
            gains[min_rows][size.work.rows] += gain
    return {field: _best_cut(by_value) for field, by_value in gains.items()}


def _of_flops(cuts: Mapping[str, float]) -> Thresholds:
    return {field: cut for field, cut in cuts.items() if field.endswith("_flops")}


def _policy(workload: Workload, thresholds: Thresholds) -> Policy:
    return Policy(deterministic=workload.deterministic, **thresholds)  # type: ignore[arg-type]


def _best_policy(replay: Replay, cuts: Mapping[str, float]) -> Policy:
    """Improves one threshold at a time, from three starting points: whether to start CUDA ties them together."""
    costs: dict[Policy, float] = {}

    def cost(thresholds: Thresholds) -> float:
        candidate = _policy(replay.workload, thresholds)
        if candidate not in costs:
            numbers = sum(value != "auto" for value in thresholds.values())
            costs[candidate] = replay.elapsed(candidate) * (1 + _PRICE_OF_A_NUMBER * numbers)
        return costs[candidate]

    def improved(thresholds: Thresholds) -> Thresholds:
        for _ in range(_ROUNDS):
            for field, cut in cuts.items():
                options: tuple[float | str, ...] = ("auto", cut, math.inf)
                thresholds = min(({**thresholds, field: option} for option in options), key=cost)
        return thresholds

    starts: list[Thresholds] = [{}, _of_flops(cuts), dict.fromkeys(_of_flops(cuts), math.inf)]
    return _policy(replay.workload, min(map(improved, starts), key=cost))


def _settings_for(policy: Policy, workload: Workload) -> Thresholds:
    """What to set so that the logged calls meet `policy`; nothing if that is what they met."""
    ops = {size.work.op for size in workload.sizes}
    wanted: Thresholds = {"mode": policy.mode}
    for op in ops:
        wanted |= dict(policy._limits[op].named)
    logged = workload.settings
    if all(values == {wanted.get(field, "auto")} for field, values in logged.items()) and all(
        value == "auto" or field in logged for field, value in wanted.items()
    ):
        return {}
    fields = {field for field, value in wanted.items() if value != "auto"}
    fields |= {field for field, values in logged.items() if values != {"auto"} and hasattr(policy, field)}
    # A threshold put back to "auto" follows another, whose value the log may not show.
    for op in ops:
        own, follows = f"{op}_min_flops", OPS[op].follows
        if follows and own in fields and getattr(policy, own) == "auto":
            fields.add(follows)
    return {field: getattr(policy, field) for field in sorted(fields)}
