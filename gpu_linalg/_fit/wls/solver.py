"""Solving least squares through passes over the rows: by Cholesky, QR or exact sums, the first that has the digits."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_linalg._fit.wls import errors, factors, qr, trust
from gpu_linalg._fit.wls.dependence import dependent_at_any_scale, dependent_in
from gpu_linalg._fit.wls.design_rows import DesignRows
from gpu_linalg._fit.wls.null_space import reduced_rank
from gpu_linalg._fit.wls.penalty import Penalty, power_of_two_above
from gpu_linalg._fit.wls.records import recorded
from gpu_linalg._fit.wls.rows import Rows, x_is_finite
from gpu_linalg._loading import load
from gpu_linalg._operands.protocol import Array

# In bits below the largest weighted response: a column that adds less to the fit may have its coefficient underflow.
_IMMATERIAL = 26


@np.errstate(all="ignore")
def solve(rows: Rows, penalty: Penalty, dtype: np.dtype[Any], zero_dependent: bool, labels: errors.Labels) -> Array:
    """The p × q coefficients in `dtype`. `labels` name the columns in an error."""
    return _Fit(rows, penalty, zero_dependent, labels, dtype).coefficients()


class _Fit:
    """A method in float64 hands over to the next one where it cannot vouch for its result."""

    def __init__(
        self, rows: Rows, penalty: Penalty, zero_dependent: bool, labels: errors.Labels, dtype: np.dtype[Any]
    ) -> None:
        self.rows, self.penalty = rows, penalty
        self.zero_dependent, self.labels, self.dtype = zero_dependent, labels, dtype
        self.equations = rows.normal_equations()
        self.sizes = np.sqrt(self.equations.squares + np.abs(penalty.diagonal))
        self.scale = power_of_two_above(self.sizes)[:, None]
        self.shape = (rows.shape[0], *self.equations.moments.shape)

    def coefficients(self) -> Array:
        rows, equations, p = self.rows, self.equations, self.rows.shape[1]
        if not p:
            return equations.moments.astype(self.dtype)
        if not trust.in_range(self.sizes):
            if not np.isfinite(equations.squares).all() and not all(rows.on_host(x_is_finite)):
                raise ValueError("wls: x must not contain infs or NaNs")
            with recorded("qr", *self.shape):
                dependent = dependent_at_any_scale(rows, self.penalty)
            self._refuse(dependent)
            return self._exactly(np.delete(np.arange(p), dependent))
        start = factors.by_cholesky(equations, self.penalty, self.scale)
        return self._by_qr() if start is None else self._by_cholesky(start)

    def _by_cholesky(self, start: factors.Start) -> Array:
        if not start.beta.size:
            return self._narrowed(start.beta)
        fit = factors.refined(start, self.rows.gradient, self.penalty.times, self.scale)
        if trust.cholesky_sufficed(start, fit, self.scale, self.penalty, self.rows):
            return self._narrowed(fit.beta)
        return self._exactly(np.arange(len(fit.beta)))

    def _by_qr(self) -> Array:
        rows, penalty, (n, p, q) = self.rows, self.penalty, self.shape
        in_range = trust.in_range(np.sqrt(self.equations.squares))
        triangles = factors.triangles_from_gram(self.equations) if penalty and in_range else None
        reduced = None
        if triangles is None and in_range and isinstance(rows, DesignRows):
            reduced = reduced_rank(rows, self.equations, penalty)
        with recorded("qr", n if triangles is None and reduced is None else p, p, q):
            dependent: list[int] = []
            if triangles is None:
                triangles = qr.merged(rows.on_host(qr.triangles_of), p) if reduced is None else reduced.triangles
                dependent = self._dependent(triangles)
            data, roots = np.vstack([triangles.positive, triangles.negative]), penalty.roots()
            # An empty column that is penalised on its own has the coefficient 0, and QR would blur that.
            active = (penalty.ridge <= 0) | data[:, :p].any(axis=0) | (triangles.row_sizes.least == 0)
            active[dependent] = False
            columns, start = np.flatnonzero(active), None
            if (self.zero_dependent or not dependent) and self.sizes[columns].all():
                start = factors.by_qr(triangles, roots, columns)
        self._refuse(dependent)
        if start is None:
            return self._exactly(columns)
        if not q:
            return self._narrowed(start.beta)
        fit = factors.refined(start, rows.gradient if reduced is None else reduced.gradient, roots.times, self.scale)
        if trust.qr_sufficed(start, fit, data, self.scale, penalty, rows):
            return self._narrowed(fit.beta)
        return self._exactly(columns, functools.partial(start.step_within, columns))

    def _dependent(self, triangles: qr.Triangles) -> list[int]:
        data = np.vstack([triangles.positive, triangles.negative])[:, : self.rows.shape[1]]
        if not trust.in_range(qr.lengths(data)):
            return dependent_at_any_scale(self.rows, self.penalty)
        dependent = dependent_in(data, 0, self.penalty, self.rows)
        if dependent and triangles.row_sizes.uneven:
            return min(dependent_at_any_scale(self.rows, self.penalty), dependent, key=len)
        return dependent

    def _refuse(self, dependent: list[int]) -> None:
        if dependent and not self.zero_dependent:
            raise errors.rank_deficient(dependent, self.labels)

    def _exactly(self, kept: Array, guess: Callable[[Array], Array] | None = None) -> Array:
        load("gpu_linalg._fit.wls.exact")
        from gpu_linalg._fit.wls.exact import exact_fit  # `decimal` would slow the package's import

        _, p, q = self.shape
        beta, log_beta, log_lengths = np.zeros((p, q)), np.full((p, q), -np.inf), np.zeros(p)
        if len(kept):
            with recorded("exact_fit", *self.shape):
                beta[kept], log_beta[kept], log_lengths[kept] = exact_fit(self.rows, self.penalty, kept, guess)
        return self._held(beta, log_beta, log_lengths)

    def _narrowed(self, beta: Array) -> Array:
        if self.dtype == beta.dtype:
            return beta
        return self._held(beta, np.log2(np.abs(beta)), np.log2(self.equations.squares) / 2)

    def _held(self, beta: Array, log_beta: Array, log_lengths: Array) -> Array:
        """β in the result's type. It may round to zero only where that leaves the fitted values as they are."""
        held = beta.astype(self.dtype)
        if (overflowed := np.flatnonzero(np.isinf(held).any(axis=1))).size:
            raise errors.out_of_range(overflowed.tolist(), self.labels, self.dtype, overflow=True)
        vanished = (held == 0) & (log_beta > -np.inf)
        if vanished.any():
            vanished &= log_beta + log_lengths[:, None] > self.rows.response_exponents().greatest - _IMMATERIAL
            if (underflowed := np.flatnonzero(vanished.any(axis=1))).size:
                raise errors.out_of_range(underflowed.tolist(), self.labels, self.dtype, overflow=False)
        return held
