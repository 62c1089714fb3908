"""The rows' scores in a robust covariance, for which glum would build an n × p matrix."""

from functools import cached_property
from typing import Any

import numpy as np

from gpu_linalg.glum._sources import Array
from gpu_linalg.glum._stand_in import StandIn


class ScaledRows(StandIn):
    """diag(`scale`) X. glum stacks it beside the intercept's scores, and takes the `sandwich` of the two."""

    def __init__(self, matrix: StandIn, scale: Array) -> None:
        self._matrix, self._scale = matrix, np.ravel(scale)
        self.shape, self.dtype = matrix.shape, np.result_type(matrix.dtype, scale)

    @cached_property
    def plain(self) -> Any:
        return self._matrix.plain.multiply(self._scale[:, None])

    def sandwich(self, d: Any, rows: Any = None, cols: Any = None) -> Any:
        return self._matrix.sandwich(d * self._scale**2, rows, cols)

    def _cross_sandwich(self, other: Any, d: Any, rows: Any = None, cols: Any = None, other_cols: Any = None) -> Any:
        columns = other.toarray().T if other_cols is None else other.toarray().T[other_cols]
        return np.column_stack([self._matrix.transpose_matvec(d * self._scale * v, rows, cols) for v in columns])
