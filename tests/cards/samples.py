"""Cards, and operands that reach the fused kernel's edges."""

import numpy as np

from gpu_linalg._backends.cuda.posing import POSES
from tests.policy.examples import CONSUMER_CARD
from tests.robustness.helpers import whole

HOPPER_CARD = CONSUMER_CARD._replace(capability=(9, 0), float32_to_float64_ratio=2)
CARDS = {name: pose.of(CONSUMER_CARD) for name, pose in POSES.items()} | {"9.0": HOPPER_CARD}


def laid_out(array, order, aligned):
    """Amid NaN. Its lines start at multiples of 16 bytes, or else 8 bytes past them."""
    lines = array if order == "C" else array.T
    memory = np.full((len(lines) + 1, (lines.shape[1] + 5) // 2 * 2), np.nan)
    first = (memory.ctypes.data // 8 + (not aligned)) % 2
    view = memory[:-1, first : first + lines.shape[1]]
    view[...] = lines
    return view if order == "C" else view.T


def with_special_values(n, p, q):
    """X, Y and weights. Most entries of their product stay finite."""
    x, y, weights = whole(n, p), whole(n, q, seed=1), whole(n, seed=2)
    x[0, 1], x[n - 1, p - 1], x[5, p // 2], y[n - 2, 0], y[7, q - 1] = np.inf, -np.inf, np.nan, np.inf, np.inf
    weights[[0, n - 1, 7]] = -2, 3, 0
    return x, y, weights


def term_by_term(x, y, weights):
    """BLAS may skip a zero, and with it the NaN that it makes of an infinity."""
    with np.errstate(invalid="ignore"):
        return (x[:, :, None] * (y * weights[:, None])[:, None, :]).sum(axis=0)
