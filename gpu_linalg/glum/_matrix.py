"""A tabmat matrix whose products go through the library."""

from functools import cached_property
from typing import Any

import numpy as np
import tabmat  # type: ignore[import-untyped]

import gpu_linalg as gl
from gpu_linalg._operands.sparse import is_sparse
from gpu_linalg.glum._scores import ScaledRows
from gpu_linalg.glum._sources import Array, Source
from gpu_linalg.glum._stand_in import StandIn
from gpu_linalg.glum._standardized import LeanStandardizedMatrix, restriction

# The library multiplies whole matrices. Below this share of the whole's work, tabmat's loop over a subset is quicker.
_LEAST_SHARE_ON_HOST, _LEAST_SHARE_ON_DEVICES = 0.25, 1e-4
# For more columns than this, the diagonal of XᵀWX is not worth the rest of it, and nor is a corner of a design's.
_WIDEST_FOR_GRAM = 2048
# Up to this many columns are read out of a design one by one.
_MOST_SINGLE_COLUMNS = 32


class RoutedMatrix(StandIn):
    """The source's matrix, or its `rows`. Rows and columns are left out by zeros in the vectors, so X never moves."""

    def __init__(self, source: Source, rows: Array | None = None) -> None:
        self._source, self._operand, self._rows = source, source.operand, rows
        self._all_rows, p = source.operand.shape
        self.shape, self.dtype = (self._all_rows if rows is None else len(rows), p), source.dtype

    @cached_property
    def plain(self) -> Any:
        whole = self._source.plain()
        return whole if self._rows is None else whole[self._rows, :]

    def in_float64(self) -> "RoutedMatrix":
        return RoutedMatrix(self._source._replace(dtype=np.dtype(np.float64)), self._rows)

    def __getitem__(self, key: Any) -> Any:
        match key:
            case (np.ndarray(ndim=1) | list() as rows, slice(start=None, stop=None, step=None)):
                own = np.arange(self.shape[0]) if self._rows is None else self._rows
                return RoutedMatrix(self._source, own[rows])
        return super().__getitem__(key)

    def multiply(self, other: Array) -> ScaledRows:
        return ScaledRows(self, other)

    def matvec(self, vec: Any, cols: Any = None, out: Any = None) -> Array:
        vec, cols = self._typed(vec), restriction(cols, self.shape[1])
        product: Array
        if cols is not None and len(cols) == 0:
            product = np.zeros((self._all_rows, *vec.shape[1:]), vec.dtype)
        elif self._is_small_share(self._share_of(cols)):
            product = self._source.plain().matvec(vec, cols)
        else:
            product = self._times(vec, cols)
        product = product if self._rows is None else product[self._rows]
        return product if out is None else np.add(out, product, out=out)

    def transpose_matvec(self, vec: Any, rows: Any = None, cols: Any = None, out: Any = None) -> Array:
        vec, cols = self._over_all_rows(vec, rows), restriction(cols, self.shape[1])
        product: Array
        if self._is_small_share(self._share_of(cols)):
            product = self._source.plain().transpose_matvec(vec, None, cols)
        else:
            product = self._picked(np.asarray(gl.matmul(self._operand.T, vec), vec.dtype), cols)
        if out is not None:
            out[slice(None) if cols is None else cols] += product
        return product if out is None else out

    def sandwich(self, d: Any, rows: Any = None, cols: Any = None) -> Array:
        weights, cols, p = self._over_all_rows(d, rows), restriction(cols, self.shape[1]), self.shape[1]
        row_share = (self.shape[0] if rows is None else len(rows)) / len(weights)
        is_a_corner = p > _WIDEST_FOR_GRAM and cols is not None and len(cols) < p / 2
        if (is_a_corner and isinstance(self._operand, gl.Design)) or self._is_small_share(
            row_share * self._share_of(cols) ** 2
        ):
            subset = self._source.plain().sandwich(weights, np.flatnonzero(weights).astype(np.int32), cols)
            return np.asarray(subset.toarray() if is_sparse(subset) else subset)
        square, places = np.asarray(gl.gram(self._operand, weights), weights.dtype), self._source.places_of(cols)
        return square if places is None else square[np.ix_(places, places)]

    def standardize(self, weights: Array, center_predictors: bool, scale_predictors: bool) -> tuple[Any, Any, Any]:
        matrix, means, deviations = super().standardize(weights, center_predictors, scale_predictors)
        return LeanStandardizedMatrix(self, matrix.shift, matrix.mult), means, deviations

    def has_finite_means(self) -> bool:
        """False if any entry is NaN or infinite."""
        n = self.shape[0]
        with np.errstate(invalid="ignore", over="ignore"):
            return bool(np.isfinite(self.transpose_matvec(np.full(n, 1 / n, self.dtype))).all())

    def _get_col_stds(self, weights: Array, col_means: Array) -> Array:
        """From E[x²] − E[x]², as glum's weights sum to one, except where that loses a quarter of the digits."""
        weights, p = self._over_all_rows(weights, None), self.shape[1]
        indicators = np.isnan(self._source.densities)
        squares = np.where(indicators, col_means, np.nan)
        if not indicators.all() and p <= _WIDEST_FOR_GRAM:
            squares = self._picked(np.asarray(gl.gram(self._operand, weights), self.dtype).diagonal(), None)
        variances = squares - col_means**2
        unsure = ~(variances >= squares * np.finfo(self.dtype).eps ** 0.25)
        deviations: Array = np.sqrt(variances, out=np.zeros(p, self.dtype), where=~unsure)
        if unsure.any():
            deviations[unsure] = self._centred_deviations(np.flatnonzero(unsure), weights, col_means)
        return deviations

    def _centred_deviations(self, cols: Array, weights: Array, means: Array) -> Any:
        """tabmat centres before it squares. It gets a copy of the columns if they are few, and otherwise all of X."""
        p = self.shape[1]
        if self._source.factors and len(cols) <= _MOST_SINGLE_COLUMNS:
            columns = (self._times(np.ones(p, self.dtype), one) for one in cols[:, None])
            pairs = zip(map(tabmat.DenseMatrix, columns), means[cols, None], strict=True)
            return np.concatenate([column._get_col_stds(weights, mean) for column, mean in pairs])
        whole = self._source.plain()
        if isinstance(whole, tabmat.DenseMatrix) and len(cols) <= p // 8:
            return whole[:, cols]._get_col_stds(weights, means[cols])
        return whole._get_col_stds(weights, means)[cols]

    def _times(self, vec: Array, cols: Array | None) -> Array:
        if (places := self._source.places_of(cols)) is not None:
            vec, chosen = np.zeros_like(vec), vec if cols is None else vec[cols]
            vec[places] = chosen
        return np.asarray(gl.matmul(self._operand, vec), vec.dtype)

    def _picked(self, values: Array, cols: Array | None) -> Array:
        places = self._source.places_of(cols)
        return values if places is None else values[places]

    def _typed(self, vec: Any) -> Array:
        vec = np.asarray(vec)
        return np.asarray(vec, np.result_type(self.dtype, vec))

    def _over_all_rows(self, vec: Any, rows: Any) -> Array:
        """`vec` with one entry for each row of the whole matrix, which is zero for the rows left out."""
        kept = _zero_outside(self._typed(vec), restriction(rows, self.shape[0]))
        if self._rows is None:
            return kept
        spread = np.zeros((self._all_rows, *kept.shape[1:]), kept.dtype)
        np.add.at(spread, self._rows, kept)  # a bootstrap repeats rows
        return spread

    def _share_of(self, cols: Array | None) -> float:
        if cols is None or not (whole := self._source.entries_in_a_row(None)):
            return 1.0
        return self._source.entries_in_a_row(cols) / whole

    def _is_small_share(self, share: float) -> bool:
        if share >= _LEAST_SHARE_ON_HOST:
            return False
        return share < _LEAST_SHARE_ON_DEVICES or not getattr(self._operand, "devices", ())


def _zero_outside(vec: Array, indices: Array | None) -> Array:
    if indices is None:
        return vec
    kept = np.zeros(vec.shape, vec.dtype)
    kept[indices] = vec[indices]
    return kept
