"""Each row's error under a ridge fit to all the other rows: its residual, divided by 1 less its leverage."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

import gpu_linalg as gl
from gpu_linalg._operands.protocol import Array
from gpu_linalg.sklearn._centred import Centred


class Spectrum(NamedTuple):
    """XᵀWX = V diag(values) Vᵀ, and `cross` is VᵀXᵀWy."""

    values: Array
    vectors: Array
    cross: Array

    @classmethod
    def of(cls, data: Centred, by_svd: bool) -> "Spectrum":
        if not by_svd:
            values, vectors = gl.eigh(data.gram)
            return cls(values, vectors, vectors.T @ data.cross)
        factor, right = data.reduced()
        left, singular, transposed = linalg.svd(factor)
        return cls(singular**2, transposed.T, singular[:, None] * (left.T @ right))

    def rotated_coef(self, alpha: float) -> Array:
        coef: Array = self.cross / (self.values + alpha)[:, None]
        return coef

    def coef(self, alpha: float) -> Array:
        return self.vectors @ self.rotated_coef(alpha)


def errors(data: Centred, spectrum: Spectrum, alphas: Array, intercept: bool) -> Iterator[tuple[slice, int, Any]]:
    """Some rows, the position of an alpha, and those rows' errors for each target. Each pair comes once."""
    for rows, position, fitted, distance in (_dense if data.is_dense else _sparse)(data, spectrum, alphas):
        leverage = distance + 1 / data.total if intercept else distance
        if (weights := data.weights_of(rows)) is not None:
            leverage = leverage * weights
        yield rows, position, (data.y[rows] - fitted) / (1 - leverage)[:, None]


def _dense(data: Centred, spectrum: Spectrum, alphas: Array) -> Iterator[tuple[slice, int, Any, Any]]:
    """With the fitted values and xᵀ(XᵀWX + αI)⁻¹x for each row x. One product with V serves all the alphas."""
    targets = data.cross.shape[1]
    coefs = np.hstack([spectrum.rotated_coef(alpha) for alpha in alphas])
    inverses = 1 / (spectrum.values[:, None] + alphas)
    for rows, rotated in data.times(spectrum.vectors, coefs.shape[1]):
        fitted, distances = rotated @ coefs, np.square(rotated) @ inverses
        for position in range(len(alphas)):
            yield rows, position, fitted[:, position * targets : (position + 1) * targets], distances[:, position]


def _sparse(data: Centred, spectrum: Spectrum, alphas: Array) -> Iterator[tuple[slice, int, Any, Any]]:
    """The same, from the stored entries alone."""
    X, mean = data.X, data.x_mean
    for position, alpha in enumerate(alphas):
        coef = spectrum.coef(alpha)
        inverse = spectrum.vectors / (spectrum.values + alpha) @ spectrum.vectors.T
        distances = gl.quadratic_diag(X, inverse) - gl.matmul(X, 2 * inverse @ mean) + mean @ inverse @ mean
        yield slice(None), position, gl.matmul(X, coef) - mean @ coef, distances
