"""The passes over the rows that a least-squares fit needs, and those passes over arrays in this process."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from gpu_linalg._backends.host import all_finite
from gpu_linalg._operands.protocol import Array
from gpu_linalg._operands.sparse import is_sparse
from gpu_linalg._ops.cross import GRAM, crossprod, gram
from gpu_linalg._ops.matmul import matmul
from gpu_linalg._run.path import run

_MOST_ENTRIES = 1 << 22  # of one product XV, unless a single column has more

Result = TypeVar("Result")
# Takes X as an array, an `Expandable` or the result of `as_rows`, Y as a matrix, and the weights.
HostPass = Callable[[Any, Array, Array | None], Result]


class NormalEquations(NamedTuple):
    """Those of several sets of rows add up, field by field."""

    gram: Array  # XᵀWX
    moments: Array  # XᵀWY, p × q
    squares: Array  # the diagonal of Xᵀ|W|X: the size of the terms, however they cancel


class ResponseExponents(NamedTuple):
    """For each column of √|W|·Y, the base-2 exponents of its entries that are not zero."""

    least: Array
    greatest: Array
    underflow: Array  # whether WY comes near it


class Residuals(NamedTuple):
    """Sums over Y − Xβ. Those of several sets of rows add up."""

    gradient: Array  # as that of `Rows`
    squares: Array  # weighted, for each column


class Rows(Protocol):
    """X, Y and W, wherever they are. Every array passed or returned is float64, and has no axis of length n."""

    @property
    def shape(self) -> tuple[int, int]:
        """That of X."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of X. Its precision sets how nearly dependent a column may be."""

    def normal_equations(self) -> NormalEquations: ...

    def gradient(self, beta: Array) -> Array:
        """XᵀW(Y − Xβ), p × q, from the residuals themselves."""

    def residuals(self, beta: Array) -> Residuals: ...

    def gram_times(self, vectors: Array) -> Array:
        """XᵀW(XV), which keeps the digits that XᵀWX has lost where XV is small."""

    def response_exponents(self) -> ResponseExponents:
        """This does not read X."""

    def on_host(self, function: HostPass[Result]) -> list[Result]:
        """Its result for each set of rows that lie together."""


def gram_weights(x: Any, weights: Any) -> Any:
    """Weights of 1 make XᵀX of any type a float64 sum."""
    if weights is None and x.dtype.kind == "f" and x.dtype.itemsize != 8:
        return np.broadcast_to(1.0, x.shape[0])
    return weights


class LocalRows:
    """`x` is a `Resident`, an array or the result of `as_rows`; `y` and `weights` are finite and float64.

    Beside an `x` that is an `Array` they may be `Array`s too, and then no pass of a well-conditioned fit moves them.
    `held` is a resident form of a sparse `x`, which then takes its place in the products.
    """

    def __init__(self, x: Any, y: Array, weights: Array | None, held: Any = None) -> None:
        if x.dtype.kind == "f" and x.dtype.itemsize > 8:  # long doubles would widen every product
            x = x.astype(np.float64) if is_sparse(x) else np.asarray(x, np.float64)
        self._given, self._x, self._y, self._weights = x, x if held is None else held, y, weights
        self._gram: Array | None = None
        self.shape: tuple[int, int] = x.shape
        self.dtype: np.dtype[Any] = x.dtype

    def gram_if_gpu(self) -> bool:
        """Compute XᵀWX now if the policy takes the GPU for it, and say whether it did."""
        self._gram = run(GRAM, (self._x, gram_weights(self._x, self._weights)), {}, only_gpu=True)
        return self._gram is not None

    def normal_equations(self) -> NormalEquations:
        x, weights = self._x, self._weights
        if self._gram is None:
            self._gram = gram(x, gram_weights(x, weights))
        moments = as_columns(crossprod(x, self._y, weights))
        unsigned = self._gram if weights is None or not (weights < 0).any() else gram(x, np.abs(weights))
        return NormalEquations(self._gram, moments, unsigned.diagonal().copy())

    def gradient(self, beta: Array) -> Array:
        return self._cross(self._residuals(beta))

    @np.errstate(all="ignore")
    def residuals(self, beta: Array) -> Residuals:
        residuals, weights = self._residuals(beta), self._weights
        weighted = residuals if weights is None else residuals * (weights if residuals.ndim == 1 else weights[:, None])
        return Residuals(self._cross(residuals), np.atleast_1d((weighted * residuals).sum(axis=0)))

    def gram_times(self, vectors: Array) -> Array:
        return np.hstack([self._cross(matmul(self._x, vectors[:, some])) for some in self._batches(vectors)])

    def _batches(self, vectors: Array) -> list[slice]:
        step = max(1, _MOST_ENTRIES // max(1, self.shape[0]))
        return [slice(start, start + step) for start in range(0, vectors.shape[1], step)]

    def _residuals(self, beta: Array) -> Any:
        residuals = matmul(self._x, beta if self._y.ndim == 2 else beta[:, 0])
        with np.errstate(all="ignore"):
            return np.subtract(self._y, residuals, out=residuals)

    def _cross(self, columns: Any) -> Array:
        return as_columns(crossprod(self._x, columns, self._weights))

    @np.errstate(divide="ignore")
    def response_exponents(self) -> ResponseExponents:
        halves = 0.0 if self._weights is None else np.log2(np.abs(on_host(self._weights)))[:, None] / 2
        logs = np.log2(np.abs(as_columns(on_host(self._y)))) + halves
        present = logs > -np.inf
        underflow = np.asarray((present & (logs + halves < -1000)).any(axis=0))
        return ResponseExponents(
            logs.min(axis=0, where=present, initial=np.inf), logs.max(axis=0, initial=-np.inf), underflow
        )

    def on_host(self, function: HostPass[Result]) -> list[Result]:
        return [function(on_host(self._given), as_columns(on_host(self._y)), on_host(self._weights))]


def on_host(array: Any) -> Any:
    return array._current_values() if hasattr(array, "_current_values") else array


def counted_rows(n: int, weights: Array | None) -> Array:
    return np.arange(n) if weights is None else np.flatnonzero(weights)


def x_is_finite(x: Any, y: Array, weights: Array | None) -> bool:
    if is_sparse(x):
        return all_finite(x.data)
    return all_finite(x) if isinstance(x, np.ndarray) else bool(x.is_finite())


def as_columns(array: Array) -> Array:
    return array if array.ndim == 2 else array[:, None]
