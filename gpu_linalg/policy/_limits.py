"""The least that work can cost on given hardware. A fit stays above it, whatever its timings leave open."""

from dataclasses import replace

from gpu_linalg.policy._cards import link_rate, nominal_flops
from gpu_linalg.policy._cost import CpuCosts, GpuCosts, OpCosts, Rates
from gpu_linalg.policy._facts import Card
from gpu_linalg.policy._ops import OPS, OpSettings

# Beyond any hardware, for what is not known. A thread's is two 512-bit multiply-adds a cycle at 5 GHz.
_THREAD_FLOPS = 160e9
_ANY_CARD_FLOPS = 1e15
_ANY_CARD_BYTES = 5e13
_ANY_LINK_BYTES = 1e12
_LAUNCH_SECONDS = 1e-6


def least_costs(op: str, card: Card | None, cpu_threads: int) -> OpCosts:
    """By the nominal rates of the card, of its memory and of its link."""
    done = 0.5 if OPS.get(op, OpSettings()).symmetric else 1.0
    flops = (card and nominal_flops(card, "float64")) or _ANY_CARD_FLOPS
    memory = (card and card.memory_bytes_per_second) or _ANY_CARD_BYTES
    link = 1 / (link_rate(card) if card else _ANY_LINK_BYTES)
    cpu = CpuCosts(*[0.0] * len(CpuCosts._fields))._replace(
        serial_flop=done / _THREAD_FLOPS, flop=done / (_THREAD_FLOPS * cpu_threads)
    )
    return OpCosts(op, cpu, GpuCosts(_LAUNCH_SECONDS, link, link, link, link, done / flops, 0.0, 1 / memory, 0.0))


def least_gpu_factor(rates: Rates, dtype: str, card: Card | None) -> float:
    """The `gpu_flop_factor` below which some operation would beat the card's nominal rate for the type."""
    if card is None or not nominal_flops(card, dtype):
        return 0.0
    attained = max(least_costs(op, card, 1).gpu.flop / gpu.flop for op, _, gpu in rates.costs)
    return attained * nominal_flops(card, "float64") / nominal_flops(card, dtype)


def within_limits(rates: Rates, card: Card | None) -> Rates:
    """The same rates, with each impossible cost raised to the least possible."""
    costs = []
    for op, cpu, gpu in rates.costs:
        least = least_costs(op, card, rates.cpu_threads)
        costs.append(OpCosts(op, CpuCosts(*map(max, cpu, least.cpu)), GpuCosts(*map(max, gpu, least.gpu))))
    rates = replace(rates, costs=tuple(costs))
    types = {
        dtype: each._replace(gpu_flop_factor=max(each.gpu_flop_factor, least_gpu_factor(rates, dtype, card)))
        for dtype, each in rates.types.items()
    }
    return replace(rates, types=types)
