"""The penalty of a least-squares fit: a diagonal or a matrix, perhaps singular, perhaps far larger than the data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpu_linalg._operands.protocol import Array

EPSILON = float(np.finfo(np.float64).eps)
# An eigenvalue below this share of the largest is the rounding error of a singular matrix.
_NULL_EIGENVALUE = 16 * EPSILON


def power_of_two_above(sizes: Array) -> Array:
    """Scaling by these is exact. Zero gives 1."""
    return np.ldexp(1.0, np.minimum(np.frexp(sizes)[1], 1023))


class Roots(NamedTuple):
    """S as EᵀE − FᵀF, without the rounding error in its null space: a huge multiple of that would outweigh the data."""

    positive: Array
    negative: Array
    times: Callable[[Array], Array]  # Sβ, for that S


class Penalty:
    """S, from a finite float64 number, diagonal or matrix. βᵀSβ sees only a matrix's symmetric part."""

    def __init__(self, values: Array, size: int) -> None:
        self.diagonal: Array = values.diagonal() if values.ndim == 2 else np.broadcast_to(values, size)
        full = values.ndim == 2 and np.count_nonzero(values) > np.count_nonzero(self.diagonal)
        self._matrix: Array | None = values / 2 + values.T / 2 if full else None

    def __bool__(self) -> bool:
        return self._matrix is not None or bool(self.diagonal.any())

    def added_to(self, square: Array) -> Array:
        return np.asarray(square + (np.diag(self.diagonal) if self._matrix is None else self._matrix))

    def times(self, beta: Array) -> Array:
        """Sβ. A large penalty drives β into its null space, where a plain product would be all rounding error."""
        if self._matrix is None:
            return self.diagonal[:, None] * beta
        scale = power_of_two_above(np.sqrt(np.abs(self.diagonal)))[:, None]
        penalised = self._matrix.any(axis=1, keepdims=True)
        return scale * _accurate_product(self._matrix / scale / scale.T, beta * scale * penalised)

    def roots(self) -> Roots:
        if self._matrix is None:
            rows = np.diag(np.sqrt(np.abs(self.diagonal)))
            return Roots(rows[self.diagonal > 0], rows[self.diagonal < 0], self.times)
        used = np.flatnonzero(self._matrix.any(axis=1))
        scale = power_of_two_above(np.sqrt(np.abs(self.diagonal[used])))
        scaled = self._matrix[np.ix_(used, used)] / scale / scale[:, None]
        values, vectors = np.linalg.eigh(scaled)
        directions = np.zeros((len(used), len(self.diagonal)))
        directions[:, used] = vectors.T * scale
        null = np.abs(values) <= _NULL_EIGENVALUE * np.abs(values).max()
        rows = np.sqrt(np.abs(values))[:, None] * directions
        # What S holds in its null space, as a Schur complement, which the eigenvectors' own errors do not disturb.
        image = vectors.T @ _accurate_product(scaled, vectors[:, null])
        rounding = image[null] - image[~null].T / values[~null] @ image[~null]
        basis = directions[null]

        def times(beta: Array) -> Array:
            return np.asarray(self.times(beta) - basis.T @ (rounding @ (basis @ beta)))

        return Roots(rows[~null & (values > 0)], rows[~null & (values < 0)], times)


def _accurate_product(a: Array, b: Array) -> Array:
    """AB in almost twice the working precision: slices with few enough bits multiply and add without rounding."""
    bits = (52 - len(b).bit_length()) // 2
    a_high, a_middle, a_low = _slices(a, bits, axis=1)
    b_high, b_middle, b_low = _slices(b, bits, axis=0)
    exact = a_high @ b_high + a_high @ b_middle + a_middle @ b_high + a_middle @ b_middle
    product: Array = exact + ((a - a_low) @ b_low + a_low @ b)
    return product


def _slices(matrix: Array, bits: int, axis: int) -> tuple[Array, Array, Array]:
    unit = np.ldexp(power_of_two_above(np.abs(matrix).max(axis=axis, keepdims=True)), -bits)
    high = np.rint(matrix / unit) * unit
    unit = np.ldexp(unit, -bits)
    middle = np.rint((matrix - high) / unit) * unit
    return high, middle, matrix - high - middle
