"""The rates of cards that share a call, each taking rows by its speed in the call's type."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from operator import mul

from gpu_linalg.policy._cards import speed_of
from gpu_linalg.policy._cost import GpuCosts, OpCosts, Rates
from gpu_linalg.policy._facts import Card
from gpu_linalg.policy._profiles import rates_for
from gpu_linalg.policy._settings import Policy


def rates_together(policy: Policy, cards: Sequence[Card], dtype: str, cpu_threads: int) -> Rates:
    """Those of as many equal cards that would take as long, for calls in this type. The order plays no part."""
    if len(set(cards)) <= 1:
        return rates_for(policy, cards[0] if cards else None, cpu_threads)
    ranked = sorted([(speed_of(card, dtype), card) for card in cards], reverse=True)
    return _joined(tuple([(speed, rates_for(policy, card, cpu_threads)) for speed, card in ranked]), dtype)


@lru_cache(maxsize=64)
def _joined(cards: tuple[tuple[float, Rates], ...], dtype: str) -> Rates:
    """The card that finishes its share last sets each cost. The CPU's are those measured beside the fastest."""
    fastest, mean_speed = cards[0][1], sum(speed for speed, _ in cards) / len(cards)
    loads = [(speed / mean_speed, rates.on_threads(fastest.cpu_threads)) for speed, rates in cards]

    def of_share(load: float, rates: Rates, op: str) -> GpuCosts:
        flop = load * (rates.types[dtype].gpu_flop_factor if dtype in rates.types else 1.0)
        link = math.sqrt(load)  # as the model divides transfers among equal cards
        return GpuCosts(*map(mul, rates.of(op).gpu, GpuCosts(1, 1, 1, link, link, flop, flop, load, load)))

    costs = [
        OpCosts(op, cpu, GpuCosts(*map(max, *(of_share(*load, op) for load in loads)))) for op, cpu, _ in fastest.costs
    ]
    types = {name: each._replace(gpu_flop_factor=1.0) for name, each in fastest.types.items()}
    name = " and ".join(dict.fromkeys(rates.name for _, rates in cards))
    return replace(fastest, name=name, costs=tuple(costs), types=types)
