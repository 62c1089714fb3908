"""Arrays of `decimal.Decimal`, which neither overflows nor underflows, and positive definite systems of them."""

import decimal
import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from decimal import Decimal

import numpy as np
from numpy.linalg import LinAlgError

from gpu_linalg._fit.wls.errors import indefinite
from gpu_linalg._fit.wls.inverse import Inverse
from gpu_linalg._loading import load
from gpu_linalg._operands.protocol import Array

# The last is twice the 1,300 orders of magnitude between the largest sum of w·x·x and the least penalty.
_PRECISIONS = (40, 80, 160, 320, 640, 1280, 2560)
# A factor is used if one step with it leaves no more than this share of an error.
_WORST_CONTRACTION = Decimal("1e-5")
_FLOAT_DIGITS = 17

Step = Callable[[Array], Array]  # applies a matrix's inverse, roughly


def precision(digits: int = decimal.MAX_PREC) -> AbstractContextManager[decimal.Context]:
    """By default, sums and products are exact. The caller's own context plays no part."""
    traps = [decimal.InvalidOperation, decimal.DivisionByZero]
    limits = decimal.MIN_EMIN, decimal.MAX_EMAX
    return decimal.localcontext(decimal.Context(digits, decimal.ROUND_HALF_EVEN, *limits, 1, 0, [], traps))


def as_decimals(numbers: Array) -> Array:
    return np.asarray(np.frompyfunc(Decimal.from_float, 1, 1)(numbers))


def powers(base: int, exponents: Array) -> Array:
    """Of 2 or 10, exactly."""
    inverse = {2: Decimal("0.5"), 10: Decimal("0.1")}[base]
    with precision():
        return np.array([(inverse if k < 0 else Decimal(base)) ** abs(k) for k in exponents.tolist()], object)


def solve_positive(matrix: Array, sides: Array, digits: int, negligible: Decimal, guess: Step | None = None) -> Array:
    """The solution, with each entry right to `digits` digits or to within `negligible`.

    A rounded factor corrects it from exact residuals. The factor is that of the least precision that serves.
    `guess` takes floats, and may know more than the matrix does once that is rounded to them.
    """
    with precision():
        if not (matrix.diagonal() > 0).all():
            raise indefinite()
        halves = np.array([entry.adjusted() // 2 for entry in matrix.diagonal()], int)
        shrink = powers(10, -halves)[:, None]
        scaled = matrix * shrink * shrink.T
        probe = as_decimals(load("numpy.random").default_rng(0).standard_normal((len(matrix), 1)))
        image, floors = scaled @ probe, negligible * powers(10, halves)[:, None]
        for step in _steps(scaled, guess and functools.partial(_equilibrated, guess, shrink.astype(float))):
            if np.abs(step(image) - probe).max() < _WORST_CONTRACTION:
                solution = _corrected(scaled, sides * shrink, step, digits, floors)
                if solution is not None:
                    return np.asarray(shrink * solution)
    raise indefinite()


def inverse_of_positive(matrix: Array) -> Inverse:
    """Each entry of the inverse is right to within the rounding of the two diagonal entries that it lies between."""
    if not (matrix.diagonal() > 0).all():
        raise indefinite()
    for digits in _PRECISIONS:
        lower, pivots = _factor(matrix, digits)
        if pivots[-1] <= 0:
            continue
        with precision(digits):
            root = _unit_lower_inverse(lower) / np.sqrt(pivots)[:, None]
            tops = np.abs(root).max(axis=0)
            condition = len(matrix) ** 2 * (tops * tops * matrix.diagonal()).max()
            if condition.adjusted() < digits - _FLOAT_DIGITS:
                shares = (root / tops).astype(float)
                inverse = (as_decimals(shares.T @ shares) * np.outer(tops, tops)).astype(float) + 0.0
                with precision(2 * _FLOAT_DIGITS):
                    return Inverse(inverse, float(pivots.prod().ln()))
    raise indefinite()


def _unit_lower_inverse(lower: Array) -> Array:
    inverse = as_decimals(np.eye(len(lower)))
    for j in range(len(lower)):
        used = j + 1 + np.flatnonzero(lower[j + 1 :, j])
        inverse[used, : j + 1] -= np.outer(lower[used, j], inverse[j, : j + 1])
    return inverse


def _corrected(matrix: Array, residuals: Array, step: Step, digits: int, floors: Array) -> Array | None:
    """None if the corrections stop shrinking."""
    solution, share = np.full(residuals.shape, Decimal(0)), Decimal(1).scaleb(-digits)
    limits = np.full(residuals.shape[1], Decimal("Infinity"))
    while True:
        change = step(residuals)
        solution, sizes = solution + change, np.abs(change).max(axis=0)
        if (sizes <= np.maximum(share * np.abs(solution), floors)).all():
            return np.asarray(solution)
        if (sizes > limits).any():
            return None
        residuals, limits = residuals - matrix @ change, sizes * Decimal("0.1")


def _steps(matrix: Array, guess: Step | None) -> Iterator[Step]:
    """Ever closer inverses of a matrix with a diagonal near 1, until it proves indefinite."""
    load("scipy.linalg")
    from scipy.linalg import cho_factor, cho_solve

    if guess is not None:
        yield functools.partial(_thrice, matrix, functools.partial(_in_floats, guess))
    try:
        factor = cho_factor(matrix.astype(float), check_finite=False)
    except LinAlgError:
        pass
    else:
        yield functools.partial(_in_floats, functools.partial(cho_solve, factor, check_finite=False))
    failed = Decimal(0)
    for digits in _PRECISIONS:
        lower, pivots = _factor(matrix, digits)
        if pivots[-1] > 0:
            yield functools.partial(_solve_in_decimals, lower, pivots, digits)
        elif abs(pivots[-1] - failed) < -failed * _WORST_CONTRACTION:  # rounding would not give the same pivot twice
            return
        failed = pivots[-1]


def _equilibrated(step: Step, shrink: Array, sides: Array) -> Array:
    return np.asarray(step(sides / shrink) / shrink)


def _thrice(matrix: Array, step: Step, sides: Array) -> Array:
    """Rounding the sides can throw one step far along a weak direction, and the next ones take that back."""
    solution = step(sides)
    for _ in range(2):
        solution = solution + step(sides - matrix @ solution)
    return solution


def _in_floats(step: Step, sides: Array) -> Array:
    orders = np.array([size.adjusted() if size else 0 for size in np.abs(sides).max(axis=0)], int)
    solution = step((sides * powers(10, -orders)).astype(float))
    with precision(_FLOAT_DIGITS):
        return np.asarray(as_decimals(np.nan_to_num(solution)) * powers(10, orders))


def _factor(matrix: Array, digits: int) -> tuple[Array, Array]:
    """L and the diagonal of D in LDLᵀ, up to the first pivot that is not positive."""
    with precision(digits):
        lower, pivots = +np.tril(matrix), np.zeros(len(matrix), object)
        for j in range(len(matrix)):
            used = np.flatnonzero(lower[j, :j])
            column = lower[j:, j] - lower[j:, used] @ (lower[j, used] * pivots[used])
            pivots[j] = column[0]
            if pivots[j] <= 0:
                return lower, pivots[: j + 1]
            lower[j:, j] = column / pivots[j]
    return lower, pivots


def _solve_in_decimals(lower: Array, pivots: Array, digits: int, sides: Array) -> Array:
    with precision(digits):
        solution = +sides
        for j in range(len(lower)):
            solution[j] -= lower[j, :j] @ solution[:j]
        for j in reversed(range(len(lower))):
            solution[j] = solution[j] / pivots[j] - lower[j + 1 :, j] @ solution[j + 1 :]
    return solution
