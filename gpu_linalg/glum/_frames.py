"""pandas frames of plain numbers and categories, which need not pass through tabmat.

glum first turns such a frame into an array of Python objects, to see whether that is contiguous, and tabmat then copies
the columns up to three times. Together that takes longer than the fit does on a GPU.
"""

import functools
from typing import Any

import numpy as np
import pandas as pd
import tabmat  # type: ignore[import-untyped]

import gpu_linalg as gl
from gpu_linalg._signals import reraise_if_from_handler
from gpu_linalg.glum._sources import Source, is_worth_a_design, of_blocks

# The types that tabmat takes for numbers, whichever way it reads them.
_NUMBERS = frozenset(map(np.dtype, "?bhilqBHILQfd"))
# More columns of numbers are worth tabmat's search for those that are mostly zero.
_MOST_NUMBERS = 64


class PlainFrame:
    def __init__(self, frame: pd.DataFrame, columns: dict[str, Any]) -> None:
        self._frame, self._columns = frame, columns
        self._factors = {name: column for name, column in columns.items() if isinstance(column, pd.Categorical)}
        least = [(factor.codes, int(factor.codes.argmin())) for factor in self._factors.values()]
        self._rows_with_gaps = [row for codes, row in least if codes[row] < 0]

    @classmethod
    def of(cls, frame: Any) -> "PlainFrame | None":
        """None for any other frame, for a small one, and for one without categories."""
        if type(frame) is not pd.DataFrame or frame.empty:
            return None
        numbers = [dtype for dtype in frame.dtypes if not isinstance(dtype, pd.CategoricalDtype)]
        if len(numbers) == frame.shape[1] or not all(dtype in _NUMBERS for dtype in numbers):
            return None
        columns: dict[Any, Any] = {name: column.values for name, column in frame.items()}
        named = len(columns) == frame.shape[1] and all(isinstance(name, str) for name in columns)
        return cls(frame, columns) if named and is_worth_a_design(frame.size) else None

    def sample(self) -> pd.DataFrame:
        """A few rows, from which glum learns the same columns, levels and missing categories as from all of them."""
        rows = [0, *self._rows_with_gaps]
        return pd.DataFrame({name: column[rows] for name, column in self._columns.items()}, copy=False)

    def is_coded_as_for(self, model: Any) -> bool:
        """Whether a fitted model would take its categories as they are."""
        if self._rows_with_gaps or any(model.has_missing_category_.values()):
            return False
        levels = {name: factor.categories.tolist() for name, factor in self._factors.items()}
        return bool(levels == model.categorical_levels_)

    def source(self, model: Any) -> Source | None:
        options = {name: getattr(model, name) for name in ("drop_first", "cat_missing_method", "cat_missing_name")}
        plain = functools.cache(functools.partial(tabmat.from_df, self._frame, **options))
        if self._rows_with_gaps or len(self._columns) - len(self._factors) > _MOST_NUMBERS:
            return of_blocks(plain())
        densities = [
            np.full(len(column.categories) - bool(model.drop_first), np.nan) if name in self._factors else np.ones(1)
            for name, column in self._columns.items()
        ]
        try:
            design = gl.design(self._frame, drop_first=bool(model.drop_first))
        except ValueError as error:  # a NaN, which is for glum to judge
            reraise_if_from_handler(error)
            return None
        return Source(design, np.dtype(np.float64), plain, np.concatenate(densities), len(self._factors))
