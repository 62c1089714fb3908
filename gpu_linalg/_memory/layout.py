"""Which rows lie on which worker."""

import math
from collections.abc import Sequence


def split(length: int, weights: Sequence[float], capacities: Sequence[int] | None = None) -> list[int]:
    """Lengths in proportion to the weights. What one cannot hold goes to the others, as far as they can."""
    capacities = capacities or [length] * len(weights)
    lengths = [0] * len(weights)
    remaining = sum(weights)
    for index in sorted(range(len(weights)), key=lambda i: capacities[i] / weights[i]):
        lengths[index] = min(capacities[index], length, math.ceil(length * weights[index] / remaining - 1e-6))
        length -= lengths[index]
        remaining = max(remaining - weights[index], min(weights))
    for index, capacity in enumerate(capacities):  # what rounding left over
        extra = min(length, capacity - lengths[index])
        lengths[index] += extra
        length -= extra
    return lengths
