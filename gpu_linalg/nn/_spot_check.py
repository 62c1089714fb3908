"""Spot checks of a GPU's result. No random vector gets through an activation, so a sample is summed again."""

from collections.abc import Callable, Sequence

import numpy as np

from gpu_linalg._backends.device.array import sum_type
from gpu_linalg._operands.protocol import Array
from gpu_linalg._plan.kernel import Random
from gpu_linalg.nn._epilogue import Epilogue

# About how many terms a check multiplies, and the fewest entries that it looks at.
_TERMS, _LEAST_ENTRIES = 1 << 21, 4
# No activation but `exp` is steeper.
_STEEPEST = 1.2

Index = tuple[Array, ...]
# The two factors of each term, in a row for each of these entries.
Factors = Callable[[Index], tuple[Array, Array]]


def sample_is_right(
    factors: Factors,
    depth: int,
    epilogue: Epilogue,
    arrays: Sequence[Array],
    result: Array,
    random: Random,
) -> bool:
    """An entry whose bound is not finite, or that may have overflowed, proves nothing and passes."""
    count = min(result.size, max(_TERMS // depth, _LEAST_ENTRIES))
    index = np.unravel_index(random.choice(result.size, count, replace=False), result.shape) if result.ndim else ()
    left, right = factors(index)
    products = np.atleast_2d(np.multiply(left, right, dtype=np.float64))
    terms = {name: term[index].astype(np.float64) for name, term in epilogue.terms_of(arrays, result.shape).items()}
    working, stored = np.finfo(sum_type(result.dtype)), np.finfo(result.dtype)

    expected, size = products.sum(axis=1), np.abs(products).sum(axis=1) + depth * float(working.tiny)
    unsure = ~(4 * size < float(working.max))
    epilogue.apply(expected, terms)
    magnitudes = Epilogue(constants=tuple([(name, abs(value)) for name, value in epilogue.constants]))
    magnitudes.apply(size, {name: np.abs(term) for name, term in terms.items()})
    bound = 2 * (depth + 8) * float(working.eps) * size
    bound = np.expm1(bound) * np.abs(expected) if epilogue.activation == "exp" else _STEEPEST * bound
    bound += (16 * float(working.eps) + float(stored.eps)) * (np.abs(expected) + float(stored.tiny))
    unsure |= ~(4 * size < float(working.max)) | ~(np.abs(expected) + bound < float(stored.max))
    return bool(np.all((np.abs(result[index] - expected) <= bound) | unsure))
