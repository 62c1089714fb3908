"""Choosing a few joint tables, of which many small ones are margins."""

import functools
import math
from collections import Counter

Keys = frozenset[int]

_MOST_KEYS = 8


@functools.lru_cache(maxsize=128)
def covering(needs: tuple[Keys, ...], levels: tuple[int, ...], most_cells: int) -> list[tuple[list[int], list[Keys]]]:
    """Each table's keys, and the needs that it meets. Only a table that is itself a need has over `most_cells`.

    A table starts as the largest need that is left, and takes on the keys that meet the most others for their size.
    """
    ordered = sorted(needs, key=lambda need: -math.prod([levels[key] for key in need]))
    # Under each key, the unmet needs that have it. Those of one key or none may join any table, and are under None.
    waiting: dict[int | None, dict[Keys, None]] = {key: {} for key in (None, *range(len(levels)))}
    for need in ordered:
        for key in _listed_under(need):
            waiting[key][need] = None

    tables = []
    for seed in ordered:
        if seed not in waiting[_listed_under(seed)[0]]:
            continue
        keys = set(seed)
        while True:
            near = {need: need - keys for key in (None, *sorted(keys)) for need in waiting[key]}
            spare = most_cells // math.prod([levels[key] for key in keys])
            gains = Counter(key for lacking in near.values() if len(lacking) == 1 for key in lacking)
            fitting = [key for key in gains if levels[key] <= spare]
            if not fitting or len(keys) == _MOST_KEYS:
                break
            keys.add(max(fitting, key=lambda key: gains[key] / math.log(levels[key] + 1)))
        met = [need for need, lacking in near.items() if not lacking]
        for need in met:
            for key in _listed_under(need):
                del waiting[key][need]
        tables.append((sorted(keys, key=lambda key: (levels[key], key)), met))
    return tables


def _listed_under(need: Keys) -> list[int | None]:
    return [*need] if len(need) > 1 else [None]
