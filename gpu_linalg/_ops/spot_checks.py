"""Spot checks of a GPU's result: both sides of its equation times a random vector, within the rounding bound.

Each check is one or two passes over the operands. A row whose bound is not finite proves nothing and passes.
"""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from gpu_linalg._backends.device.array import sum_type
from gpu_linalg._operands.protocol import Array

_EPSILON = float(np.finfo(np.float64).eps)
_TINY = float(np.finfo(np.float64).tiny)
_BLOCK_ELEMENTS = 1 << 20
# No order of working overflows while every magnitude, and every divisor's inverse, is below this.
_MODERATE = 1e100


def product_agrees(a: Array, weights: Array | None, b: Array, result: Array, random: np.random.Generator) -> bool:
    """Whether `result` is A·diag(weights)·B."""
    probe = _probe(b.shape[-1], random)
    inner, inner_size = _apply(b, probe, np.abs(probe))
    floor = 1.0
    working, stored = np.finfo(sum_type(result.dtype)), np.finfo(result.dtype)
    tiny = float(working.tiny)
    if weights is not None:
        scale = weights[:, None].astype(np.float64)
        inner, inner_size = inner * scale, inner_size * np.abs(scale)
        # Another order of multiplying may underflow, or overflow, where this one does not.
        heaviest, largest = _largest(scale), _largest(b)
        floor += heaviest + largest
        if not np.isfinite(result).all() and heaviest * max(_largest(a), largest) > float(working.max):
            return True
    terms = a.shape[-1] + b.shape[-1]
    expected, size = _apply(a, inner, inner_size + terms * floor * tiny)
    size = np.where(4 * size < float(working.max), size + terms**2 * floor * tiny, np.inf)
    actual, magnitude = _apply(result, probe, np.abs(probe))
    last_rounding: Array | float = 0.0
    if stored.dtype != working.dtype:
        last_rounding = float(stored.eps) * (magnitude + len(probe) * float(stored.tiny))
        size[np.isinf(magnitude) & (2 * size > float(stored.max))] = np.inf  # it may have overflowed
    return _within_rounding(actual, expected, size, terms, float(working.eps), last_rounding)


def solution_agrees(a: Array, lower: bool, unit: bool, b: Array, result: Array, random: np.random.Generator) -> bool:
    """Whether `result` solves AX = B to a small backward error, however ill-conditioned A is."""
    from scipy.linalg import solve_triangular

    solve = functools.partial(solve_triangular, lower=lower, check_finite=False)
    probe = _probe(b.shape[-1], random)
    expected, b_size = _apply(b, probe, np.abs(probe))
    inner, inner_size = _apply(result, probe, np.abs(probe))
    terms = a.shape[-1] + b.shape[-1]
    triangle = (np.tril(a, -unit) if lower else np.triu(a, unit)).astype(np.float64, copy=False)
    if unit:
        np.einsum("...ii->...i", triangle)[...] = 1.0
    if not np.isfinite(inner_size).all() and _is_needlessly_infinite(triangle, solve, b, result, random):
        return False
    actual, size = _apply(triangle, inner, inner_size + terms * _TINY)
    return _within_rounding(actual, expected, size + b_size + terms**2 * _TINY, terms)


def _is_needlessly_infinite(
    triangle: Array, solve: Callable[[Array, Array], Array], b: Array, result: Array, random: np.random.Generator
) -> bool:
    """NaN or inf in a solution spoils its own bound, so one such column is solved again."""
    suspects = np.argwhere(~np.isfinite(result).all(axis=-2))
    if not len(suspects):
        return False
    *position, column = random.choice(suspects)
    stack = result.shape[:-2]
    factor = np.broadcast_to(triangle, (*stack, *triangle.shape[-2:]))[*position]
    side = np.broadcast_to(b, result.shape)[*position][:, column].astype(np.float64)
    solution = solve(factor, side)
    return all(_largest(values) < _MODERATE for values in (factor, 1 / factor.diagonal(), solution))


def factor_agrees(a: Array, factor: Array, random: np.random.Generator) -> bool:
    """Whether LLᵀ is the symmetric matrix whose lower triangle is `a`'s. A factor that was accepted is finite."""
    n = a.shape[-1]
    probe = _probe(n, random)
    expected = _apply(np.where(np.tri(n, dtype=bool), a, a.mT), probe, probe)[0]
    inner, inner_size = _apply(factor.mT, probe, np.abs(probe))
    actual, size = _apply(factor, inner, inner_size + n * _TINY)
    return math.isfinite(_largest(factor)) and _within_rounding(actual, expected, size + n * n * _TINY, 3 * n)


def factored_solution_agrees(factor: Array, b: Array, result: Array, random: np.random.Generator) -> bool:
    """Whether `result` solves LLᵀX = B to a small backward error, for the lower triangle L of `factor`."""
    from scipy.linalg import cho_solve

    probe, terms = _probe(b.shape[-1], random), 3 * factor.shape[-1] + b.shape[-1]
    triangle = np.tril(factor).astype(np.float64, copy=False)
    expected, b_size = _apply(b, probe, np.abs(probe))
    actual, size = _apply(result, probe, np.abs(probe))
    if not np.isfinite(size).all() and _is_needlessly_infinite(
        triangle, lambda c, side: cho_solve((c, True), side, check_finite=False), b, result, random
    ):
        return False
    for matrix in (triangle.mT, triangle):
        actual, size = _apply(matrix, actual, size + terms * _TINY)
    return _within_rounding(actual, expected, size + b_size + terms**2 * _TINY, terms)


def quadratic_agrees(x: Array, a: Array, result: Array, random: np.random.Generator) -> bool:
    """Whether `result` is diag(XAXᵀ). No vector can probe a diagonal, so a random sample of rows is computed again."""
    n, p = x.shape
    rows = random.choice(n, min(n, max(_BLOCK_ELEMENTS // (4 * p), 16)), replace=False)
    sample, a = x[rows].astype(np.float64), a.astype(np.float64, copy=False)
    size = ((np.abs(sample) @ np.abs(a) + p * _TINY) * np.abs(sample)).sum(axis=1)
    return _within_rounding(result[rows], (sample @ a * sample).sum(axis=1), size + p * _TINY, 2 * p)


def _probe(length: int, random: np.random.Generator) -> Array:
    """No entry is near zero, so no column of the result goes unseen."""
    return np.copysign(random.uniform(0.5, 1.0, (length, 1)), random.standard_normal((length, 1)))


def _within_rounding(
    actual: Array, expected: Array, size: Array, terms: int, epsilon: float = _EPSILON, slack: Array | float = 0.0
) -> bool:
    bound = 2 * (terms + 4) * epsilon * size + slack
    return bool(np.all(((np.abs(actual - expected) <= bound) & np.isfinite(actual)) | ~np.isfinite(4 * size)))


def _apply(matrix: Array, vector: Array, magnitudes: Array) -> tuple[Array, Array]:
    """matrix @ vector and |matrix| @ magnitudes, with no temporary of the matrix's size."""
    stack = np.broadcast_shapes(matrix.shape[:-2], vector.shape[:-2])
    value, size = np.zeros((2, *stack, matrix.shape[-2], 1))
    for rows, columns in _blocks(matrix):
        block = matrix[..., rows, columns].astype(np.float64, copy=False)
        value[..., rows, :] += block @ vector[..., columns, :]
        size[..., rows, :] += np.abs(block) @ magnitudes[..., columns, :]
    return value, size


def _largest(matrix: Array) -> float:
    return max(abs(float(matrix.max())), abs(float(matrix.min())))


def _blocks(matrix: Array) -> Iterator[tuple[slice, slice]]:
    rows, columns = matrix.shape[-2:]
    longer = max(rows, columns)
    step = max(1, _BLOCK_ELEMENTS * longer // matrix.size)
    for start in range(0, longer, step):
        part = slice(start, start + step)
        yield (part, slice(None)) if rows >= columns else (slice(None), part)
