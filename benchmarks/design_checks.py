"""Checks of a design's products, by plain NumPy on the arrays that it was built from."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks.checks import Check, WrongResultError, norm, require_small, rounding_bound
from benchmarks.data import Array


class Coded(NamedTuple):
    """`basis[codes]`, or without a basis the indicators of the levels."""

    codes: Any
    levels: int
    basis: Array | None = None


class Reference:
    """Blocks side by side: `Coded` ones, and dense or sparse matrices."""

    def __init__(self, blocks: Sequence[Any]) -> None:
        self._blocks = blocks
        self._edges = np.cumsum([_width(block) for block in blocks])
        self._norm = math.sqrt(sum(_squared_norm(block) for block in blocks))
        self.width = int(self._edges[-1])

    def product(self, beta: Array) -> Check:
        return _near(self._times(beta), rounding_bound(self.width, self._norm * norm(beta)))

    def transposed_product(self, v: Array) -> Check:
        return _near(self._transposed_times(v), rounding_bound(len(v), self._norm * norm(v)))

    def gram(self, weights: Array) -> Check:
        probe = np.random.default_rng(2).standard_normal(self.width)
        probe /= norm(probe)
        bound = rounding_bound(len(weights), self._norm**2 * float(np.abs(weights).max()))
        check = _near(self._transposed_times(weights * self._times(probe)), bound)
        return lambda result: check(result @ probe)

    def _times(self, beta: Array) -> Any:
        total: Any = 0.0
        for block, own in zip(self._blocks, np.split(beta, self._edges[:-1]), strict=True):
            if isinstance(block, Coded):
                total += (own if block.basis is None else block.basis @ own)[block.codes]
            else:
                total += block @ own
        return total

    def _transposed_times(self, v: Array) -> Array:
        def of(block: Any) -> Any:
            if not isinstance(block, Coded):
                return block.T @ v
            sums = np.bincount(block.codes, v, block.levels)
            return sums if block.basis is None else sums @ block.basis

        return np.concatenate([of(block) for block in self._blocks])


def _width(block: Any) -> int:
    if isinstance(block, Coded):
        return block.levels if block.basis is None else block.basis.shape[1]
    return int(block.shape[1])


def _squared_norm(block: Any) -> float:
    """Or a bound on it."""
    if isinstance(block, Coded):
        return len(block.codes) * (1.0 if block.basis is None else float(np.square(block.basis).sum(axis=1).max()))
    return norm(block if isinstance(block, np.ndarray) else block.data) ** 2


def _near(expected: Array, bound: float) -> Check:
    def check(result: Array) -> None:
        if not isinstance(result, np.ndarray) or result.shape != expected.shape:
            raise WrongResultError(f"expected ndarray {expected.shape}, got {type(result).__name__} {np.shape(result)}")
        require_small(result - expected, bound)

    return check
