"""A table like an insurer's: a few numbers, and many factors whose levels are skewed."""

from typing import Any

import numpy as np

from benchmarks import peers

ROWS = 10_000_000
NUMERIC_COLUMNS = 10
LEVELS = (2, 2, 3, 4, 5, 6, 8, 10, 12, 20, 25, 50, 100, 300, 1000)
COLUMNS = NUMERIC_COLUMNS + sum(LEVELS)


def table(rows: int) -> Any:
    pandas, rng = peers.load("pandas"), np.random.default_rng(0)
    columns: dict[str, Any] = {f"x{j}": rng.standard_normal(rows) for j in range(NUMERIC_COLUMNS)}
    for j, levels in enumerate(LEVELS):
        codes = (levels * rng.random(rows) ** 2).astype(np.int16)
        columns[f"f{j}"] = pandas.Categorical.from_codes(codes, [f"level {level}" for level in range(levels)])
    return pandas.DataFrame(columns)
