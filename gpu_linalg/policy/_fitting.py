"""Fits the cost model's coefficients to timings."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from operator import mul

import numpy as np

from gpu_linalg.policy._cost import (
    OVERLAP,
    CpuCosts,
    GpuCosts,
    OpCosts,
    Rates,
    TypeCosts,
    cpu_quantities,
    fetch_seconds,
    gpu_phases,
    gpu_quantities,
    predict,
    scattered_part,
)
from gpu_linalg.policy._facts import Card, Machine, Work
from gpu_linalg.policy._limits import least_costs, least_gpu_factor, within_limits
from gpu_linalg.policy._profile_file import default_rates

_PULL_TO_PRIOR = 0.05  # doubling a cost weighs as much in a fit as half this relative error in one timing
_FIT_ROUNDS = 12
_LEAST_SHOWN_SHARE = 0.02  # of some call's time, by the prior
# How many times a type's costs may differ from the prior's. Where transfers hide the arithmetic, float64's cost of a
# flop is fitted as the least, and a free factor on that would grow until it explained some other error.
_LEEWAY = TypeCosts(cpu_flop_factor=4, gpu_flop_factor=4, converted_byte=64)
# No card is much slower in a narrower type. Those with float64 tensor cores come closest.
_MOST_GPU_FLOP_FACTOR = 1.25

Sample = tuple[Work, str, float]  # a call, its route and its seconds


def fit_rates(
    samples: Iterable[Sample],
    prior: Rates,
    *,
    name: str,
    cpu_threads: int,
    startup_seconds: float | None = None,
    cards: int = 1,
    card: Card | None = None,
) -> Rates:
    """The rates that best explain `(work, "cpu" or "gpu", seconds)` timings, in relative error.

    A cost that the timings say little about stays near that of `prior`. Only float64 timings set the operations'
    costs, and the others then set those of their type. No cost is below what the nominal rates of `card` allow.
    """
    timings: dict[str, dict[str, list[tuple[Work, float]]]] = {
        costs.op: {"cpu": [], "gpu": []} for costs in prior.costs
    }
    typed: dict[str, list[Sample]] = {}
    for work, route, seconds in samples:
        if route not in ("cpu", "gpu") or not 0 < seconds < math.inf:
            raise ValueError(f"a sample needs the route cpu or gpu and a time above 0, not {route!r} and {seconds!r}")
        if work.dtype == "float64":
            priced = scattered_part(work) if work.design else work
            timings.setdefault(priced.op, {"cpu": [], "gpu": []})[route].append((priced, seconds))
        else:
            typed.setdefault(work.dtype, []).append((work, route, seconds))
    prior = within_limits(prior.on_threads(cpu_threads), card)
    costs = []
    for op, by_route in timings.items():
        least = least_costs(op, card, cpu_threads)
        gpu = _fit_gpu(by_route["gpu"], prior.of(op).gpu, least.gpu, cards)
        costs.append(OpCosts(op, _fit_cpu(by_route["cpu"], prior.of(op).cpu, least.cpu, gpu), gpu))
    startup_seconds = prior.startup_seconds if startup_seconds is None else startup_seconds
    rates = within_limits(replace(prior, name=name, startup_seconds=startup_seconds, costs=tuple(costs)), card)
    types = {dtype: _fit_type(typed.get(dtype, []), rates, dtype, cards, card) for dtype in rates.types}
    return replace(rates, types=types)


def _fit_type(samples: list[Sample], rates: Rates, dtype: str, cards: int, card: Card | None) -> TypeCosts:
    from scipy.optimize import least_squares

    prior, machine = rates.types[dtype], Machine("ready", cards, 0, rates.cpu_threads, 0.0, cards_used=cards)
    least_factor = least_gpu_factor(rates, dtype, card)

    def changed(logarithms: Iterable[float]) -> TypeCosts:
        costs = TypeCosts(*map(mul, prior, map(math.exp, logarithms)))
        return costs._replace(gpu_flop_factor=max(min(costs.gpu_flop_factor, _MOST_GPU_FLOP_FACTOR), least_factor))

    def errors(logarithms: Iterable[float]) -> list[float]:
        trial = replace(rates, types={dtype: changed(logarithms)})
        ratios = [predict(work, trial, machine)[route == "gpu"] / seconds for work, route, seconds in samples]
        return [*map(math.log, ratios), *(_PULL_TO_PRIOR * each for each in logarithms)]

    if not samples:
        return prior
    reach = np.log(_LEEWAY)
    return changed(least_squares(errors, np.zeros(len(prior)), bounds=(-reach, reach)).x)


def _fit_cpu(timings: list[tuple[Work, float]], prior: CpuCosts, least: CpuCosts, gpu: GpuCosts) -> CpuCosts:
    rows = [[quantity / seconds for quantity in cpu_quantities(work)] for work, seconds in timings]
    targets = [1 - fetch_seconds(work.fetch_bytes, gpu) / seconds for work, seconds in timings]
    return CpuCosts(*_solve(lambda _: rows, targets, prior, least, _usual("cpu")))


def _fit_gpu(timings: list[tuple[Work, float]], prior: GpuCosts, least: GpuCosts, cards: int) -> GpuCosts:
    def row(work: Work, seconds: float, costs: Sequence[float]) -> list[float]:
        # Once it is known which phase hides behind the other, the time is linear in the costs.
        quantities = gpu_quantities(work, cards)
        _, transfer, arithmetic = gpu_phases(quantities, costs)
        link, device = (1 - OVERLAP, 1.0) if transfer < arithmetic else (1.0, 1 - OVERLAP)
        exposed = GpuCosts(1, 1, 1, link, link, device, device, device, device)
        return [part / seconds for part in map(mul, quantities, exposed)]

    def rows(costs: Sequence[float]) -> list[list[float]]:
        return [row(*timing, costs) for timing in timings]

    return GpuCosts(*_solve(rows, [1.0] * len(timings), prior, least, _usual("gpu")))


def _usual(route: str) -> list[float]:
    """The size of each cost in those operations that have it."""
    by_op = [getattr(costs, route) for costs in default_rates().costs]
    return [statistics.median(filter(None, sizes)) for sizes in zip(*by_op, strict=True)]


def _solve(
    rows_at: Callable[[Sequence[float]], list[list[float]]],
    targets: list[float],
    prior: Sequence[float],
    least: Sequence[float],
    usual: Sequence[float],
) -> list[float]:
    """Least squares above `least`, pulled weakly to the prior and repeated, as rows and scales depend on the answer."""
    from scipy.optimize import nnls  # slow to import, and only a calibration needs it

    costs = start = np.array(prior, dtype=float)
    sizes = np.where(start > 0, start, usual)
    for _ in range(_FIT_ROUNDS if targets else 0):
        rows = np.array(rows_at(costs.tolist()))
        # Each cost is measured against its own size, so the pull levels off for one that is far from the prior.
        # Not so for one that the timings hardly show, or the errors of tiny calls would make it huge.
        parts = rows * sizes
        is_shown = (parts >= _LEAST_SHOWN_SHARE * parts.sum(axis=1, keepdims=True)).any(axis=0)
        scale = np.where(is_shown, np.maximum(sizes, costs), sizes)
        matrix = np.vstack([rows * scale, _PULL_TO_PRIOR * np.eye(len(start))])
        wanted = np.concatenate([targets, _PULL_TO_PRIOR * start / scale])
        costs = least + scale * nnls(matrix, wanted - matrix @ (least / scale), maxiter=1000)[0]
    return [float(cost) for cost in costs]
